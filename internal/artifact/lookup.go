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
	set.Images, set.ImageNames = s.bundleCopy(version).images()
	return set
}

// images returns the path of the image archive and the names in it, if it is whole.
func (b *bundleCopy) images() (archive string, names []string) {
	file, ok := b.Manifest.File(bundle.ImagesComponent)
	if !ok || !b.has(file) {
		return "", nil
	}
	for _, image := range b.Manifest.Images {
		names = append(names, image.Name)
	}
	return b.path(file), names
}
