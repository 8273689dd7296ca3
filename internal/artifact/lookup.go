package artifact

import (
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/bundle"
)

// Lookup returns what the store has of a version's kubeadm and images. Unlike
// Ensure it fetches and changes nothing, so checks can use it.
func (s *Store) Lookup(version string) Set {
	var set Set
	program := filepath.Join(s.dir, version, "bin", kubeadm)
	if info, err := os.Stat(program); err == nil && info.Size() > 0 {
		set.Kubeadm = program
	}
	copied := s.bundleCopy(version)
	if images, ok := copied.Manifest.File(bundle.ImagesComponent); ok && copied.has(images) {
		set.Images = copied.path(images)
		for _, image := range copied.Manifest.Images {
			set.ImageNames = append(set.ImageNames, image.Name)
		}
	}
	return set
}
