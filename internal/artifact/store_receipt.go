package artifact

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
)

// receipt records an installed component: the published file that it came from, and each of its programs.
type receipt struct {
	Version string           `json:"version,omitempty"`
	Name    string           `json:"name"`
	SHA256  string           `json:"sha256"`
	Sizes   map[string]int64 `json:"sizes"`
	// Sums has the programs' digests. Changed has their times of change as of the last comparison,
	// so that a program is read only if something has touched it.
	Sums    map[string]string `json:"sums,omitempty"`
	Changed map[string]int64  `json:"changed,omitempty"`
}

// damaged lists the programs that are not as they were installed. With thorough, it reads even those that nothing has touched.
func (s slot) damaged(thorough bool) (paths []string) {
	r := readRecord[receipt](s.receiptPath())
	if len(r.Sizes) == 0 {
		return []string{filepath.Join(s.bin(), s.programs[0])}
	}
	sums, changed := map[string]string{}, map[string]int64{}
	for _, name := range slices.Sorted(maps.Keys(r.Sizes)) {
		path := filepath.Join(s.bin(), name)
		if sums[name] = r.Sums[name]; s.archiveDir == "" {
			sums[name] = cmp.Or(sums[name], r.SHA256)
		}
		info, err := os.Stat(path)
		whole, at := err == nil && info.Mode().IsRegular() && info.Mode()&0o100 != 0 && info.Size() == r.Sizes[name], durable.Changed(path)
		if whole && (thorough || at != r.Changed[name]) {
			sum, _, err := download.Measure(path)
			// A receipt without a digest gets that of the program as it is.
			sums[name] = cmp.Or(sums[name], sum)
			whole = err == nil && sum == sums[name]
		}
		if whole {
			changed[name] = at
		} else {
			paths = append(paths, path)
		}
	}
	if !maps.Equal(changed, r.Changed) {
		r.Sums, r.Changed = sums, changed
		_ = writeRecord(s.receiptPath(), r) // On a full disk, the programs are read again next time.
	}
	return paths
}

// Damaged lists the files of a version, and of the runtime in use, that are gone or not as they were
// installed. ownRuntime means that containerd has to be the store's.
func (s *Store) Damaged(version string, ownRuntime, thorough bool) (paths []string) {
	// A file that is being installed is not damaged.
	if !s.installing.TryLock() {
		return nil
	}
	defer s.installing.Unlock()
	for _, c := range kitOf(config.DistributionOf(version)).programs(version) {
		paths = append(paths, slot{c, filepath.Join(s.dir, version)}.damaged(thorough)...)
	}
	for _, component := range []string{Containerd, Runc, CNIPlugins} {
		if release, found := s.inUse(component); found {
			paths = append(paths, s.slotOf(release).damaged(thorough)...)
		} else if ownRuntime && component != CNIPlugins {
			paths = append(paths, s.link(component))
		}
	}
	return append(paths, s.bundleCopy(version).missing()...)
}
