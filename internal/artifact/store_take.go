package artifact

import (
	"path/filepath"
	"runtime"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/config"
)

// Take copies in those of a version's programs that the host has already. They are given by name.
func (s *Store) Take(version string, paths map[string]string) error {
	for _, c := range kitOf(config.DistributionOf(version)).programs(version) {
		path, has := paths[c.name]
		if !has {
			continue
		}
		sum, _, err := download.Measure(path)
		if err != nil {
			return err
		}
		if err := (slot{c, filepath.Join(s.dir, version)}).install(path, receipt{Version: version, Name: c.fileName(runtime.GOARCH), SHA256: sum}); err != nil {
			return err
		}
	}
	return nil
}
