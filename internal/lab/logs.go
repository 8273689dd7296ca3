package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/lab/guest"
)

// SaveLogs copies each host's /var/log and kubetend's state to dir/HOST, whether
// the host is running or not.
func (l *Lab) SaveLogs(ctx context.Context, dir string) error {
	return l.locked(ctx, func() error {
		var errs []error
		for _, h := range l.Hosts() {
			if err := h.saveLogs(ctx, filepath.Join(dir, h.Name)); err != nil {
				errs = append(errs, fmt.Errorf("save the logs of %s: %w", h.Name, err))
			}
		}
		return errors.Join(errs...)
	})
}

func (h *Host) saveLogs(ctx context.Context, dir string) error {
	pid, err := h.socket().pid(ctx)
	if err == nil {
		return copyLogs(rootOf(pid), dir)
	}
	if !errors.Is(err, errOff) {
		return err
	}
	mount, err := h.disk().Mount()
	if err != nil {
		return err
	}
	defer mount.Close()
	return copyLogs(fmt.Sprintf("/proc/self/fd/%d/%s", mount.Fd(), guest.RootDir), dir)
}

func copyLogs(hostRoot, dir string) error {
	// An os.Root keeps the host's absolute links from leading to the machine's files.
	root, err := os.OpenRoot(hostRoot)
	if err != nil {
		return err
	}
	defer root.Close()
	logs, err := fs.Sub(root.FS(), "var/log")
	if err != nil {
		return err
	}
	err = fs.WalkDir(logs, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = copyFile(logs, name, filepath.Join(dir, name))
		}
		return ignoreMissing(err)
	})
	return errors.Join(err, ignoreMissing(copyFile(root.FS(), layout.StateFile[1:], filepath.Join(dir, "state.json"))))
}

// ignoreMissing is for files that may go at any moment, as a running host's do.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func copyFile(from fs.FS, name, to string) error {
	source, err := from.Open(name)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
