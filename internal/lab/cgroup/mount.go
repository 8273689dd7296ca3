package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount does for a host what systemd does at boot: it mounts the hierarchies,
// which the caller's cgroup namespace narrows to the host's own part.
func Mount(all []Hierarchy) error {
	if len(all) == 1 && all[0].Dir == Root {
		if err := all[0].mount(); err != nil {
			return err
		}
		return Group{filepath.Join(Root, "init.scope")}.Enter(os.Getpid())
	}
	if err := unix.Mount("tmpfs", Root, "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount %s: %w", Root, err)
	}
	for _, h := range all {
		if err := os.Mkdir(h.Dir, 0o755); err != nil {
			return err
		}
		if err := h.mount(); err != nil {
			return err
		}
		if !strings.Contains(h.Controllers, ",") {
			continue
		}
		for controller := range strings.SplitSeq(h.Controllers, ",") {
			if err := os.Symlink(h.Controllers, filepath.Join(Root, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h Hierarchy) mount() error {
	kind, options := "cgroup", h.Controllers
	switch {
	case options == "":
		kind = "cgroup2"
	case strings.HasPrefix(options, "name="):
		options = "none," + options
	}
	if err := unix.Mount(kind, h.Dir, kind, 0, options); err != nil {
		return fmt.Errorf("mount %s: %w", h.Dir, err)
	}
	return nil
}
