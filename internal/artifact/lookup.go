package artifact

import (
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
)

// Lookup returns what the store has of a version's kubeadm and images, and of the CNI plugins. Unlike
// Ensure it fetches and changes nothing, so checks can use it.
func (s *Store) Lookup(version string) Set {
	var set Set
	program := filepath.Join(s.dir, version, "bin", kubeadm)
	if info, err := os.Stat(program); err == nil && info.Size() > 0 {
		set.Kubeadm = program
	}
	if _, found := s.inUse(CNIPlugins); found {
		set.CNIDir = filepath.Join(s.link(CNIPlugins), "bin")
	}
	set.Images, set.ImageNames, set.Bridge = s.bundleCopy(version).images()
	return set
}

// AddonPacks lists the files with add-ons' sources that bundles have brought, the newest version's first.
func (s *Store) AddonPacks() (paths []string) {
	for _, version := range s.Versions() {
		copied := s.bundleCopy(version)
		if file, ok := copied.Manifest.File(bundle.AddonsComponent); ok {
			paths = append(paths, copied.path(file))
		}
	}
	return paths
}
