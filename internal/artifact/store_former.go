package artifact

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/state"
)

// This file takes over the runtime of a store in which each Kubernetes version had its own.

func (s *Store) formerSlot(version, component string) slot {
	dir := runtimeDir
	if component == CNIPlugins {
		dir = "cni"
	}
	return slot{runtimeComponent(component, ""), filepath.Join(s.dir, version, dir)}
}

// takeFormer leaves the programs where they were as well, since running shims look for them there.
func (s *Store) takeFormer(ctx context.Context, version, component string) (r state.Release, found bool, err error) {
	old := s.formerSlot(version, component)
	have := readRecord[receipt](old.receiptPath())
	if have.SHA256 == "" {
		return r, false, nil
	}
	r = state.Release{Component: component, Version: have.Version, SHA256: have.SHA256}
	if component == Runc && r.Version == "" {
		r.Version = askRunc(ctx, filepath.Join(old.bin(), Runc), old.dir)
	}
	to := s.slotOf(r)
	names := map[string]string{}
	for program := range have.Sizes {
		names[filepath.Join(old.bin(), program)] = filepath.Join(to.bin(), program)
	}
	for _, o := range s.atHand() {
		if o.SHA256 == r.SHA256 {
			names[o.path] = to.file()
		}
	}
	for file, name := range names {
		// One that is gone is installed again, like any other.
		if err := hardLink(file, name); err != nil && !errors.Is(err, os.ErrNotExist) {
			return r, false, err
		}
	}
	return r, true, writeRecord(to.receiptPath(), have)
}
