package artifact

import (
	"os"
	"path/filepath"
	"sort"

	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/release"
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

// AddonPacks lists the files with add-ons' sources that bundles have brought, the newest version's first.
func (s *Store) AddonPacks() (paths []string) {
	entries, _ := os.ReadDir(s.dir) // A store that is not there has none.
	var versions []string
	for _, entry := range entries {
		if fullVersion.MatchString(entry.Name()) {
			versions = append(versions, entry.Name())
		}
	}
	sort.Slice(versions, func(i, j int) bool { return release.Older(versions[j], versions[i]) })
	for _, version := range versions {
		copied := s.bundleCopy(version)
		if file, ok := copied.Manifest.File(bundle.AddonsComponent); ok {
			paths = append(paths, copied.path(file))
		}
	}
	return paths
}
