package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// RemoveTree removes dir and what it holds, without following a link or
// entering a mount below it. Each such mount is an error; the rest still goes.
// A dir that is itself a mount point or a link to a folder is emptied and kept.
// A missing dir is no error.
func RemoveTree(dir string) error {
	resolved, err := resolve(dir)
	if err != nil && !absent(err) {
		return err
	}
	f, err := os.OpenFile(resolved, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if absent(err) { // nothing, a file, or a link to no folder
		return durable.Remove(dir)
	} else if err != nil {
		return err
	}
	mount, err := mountID(f)
	if err == nil {
		err = errors.Join(empty(f, mount), f.Sync())
	}
	if err = errors.Join(err, f.Close()); err != nil || isLink(dir) {
		return err
	}
	if err := durable.Remove(dir); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// empty removes what dir holds, provided that it lies on the given mount.
func empty(dir *os.File, mount int) error {
	if id, err := mountID(dir); err != nil {
		return err
	} else if id != mount {
		return stillMounted(dir.Name())
	}
	names, err := dir.Readdirnames(-1)
	errs := []error{err}
	for _, name := range names {
		errs = append(errs, removeEntry(dir, name, mount))
	}
	return errors.Join(errs...)
}

// removeEntry tries to remove a name before it looks inside: the kernel refuses
// a mount point without asking the mounted file system, which may be dead.
func removeEntry(parent *os.File, name string, mount int) error {
	at, path := int(parent.Fd()), filepath.Join(parent.Name(), name)
	err := unix.Unlinkat(at, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		fd, openErr := unix.Openat(at, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if openErr != nil {
			return &fs.PathError{Op: "open", Path: path, Err: openErr}
		}
		dir := os.NewFile(uintptr(fd), path)
		if err := errors.Join(empty(dir, mount), dir.Close()); err != nil {
			return err
		}
		err = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	}
	switch {
	case err == nil, errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EBUSY):
		return stillMounted(path)
	}
	return &fs.PathError{Op: "remove", Path: path, Err: err}
}

func isLink(path string) bool {
	info, err := os.Lstat(filepath.Clean(path))
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// RemoveEmptyTree removes the folders at and below dir that hold no file.
func RemoveEmptyTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !absent(err) {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := RemoveEmptyTree(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return durable.RemoveIfEmpty(dir)
}
