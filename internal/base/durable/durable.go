// Package durable changes files so that a power cut leaves either the old state
// or the new one, and the new one once the call has returned.
package durable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Disk makes such changes on a file system.
type Disk struct{ FS }

// ReadFile returns a file's content.
func (d Disk) ReadFile(path string) ([]byte, error) {
	file, err := d.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// Exists reports whether a path leads to anything.
func (d Disk) Exists(path string) bool {
	_, err := d.Stat(path)
	return err == nil
}

// WriteFile makes path hold data with the given mode, creating missing folders.
// It only syncs a file that is already right, which a call that was cut may not have done.
func (d Disk) WriteFile(path string, data []byte, mode fs.FileMode) error {
	if d.Holds(path, data, mode) {
		return d.syncName(path)
	}
	return d.WriteFrom(path, bytes.NewReader(data), mode)
}

// Holds reports whether path is a file with exactly this content and mode.
func (d Disk) Holds(path string, data []byte, mode fs.FileMode) bool {
	info, err := d.Stat(path)
	if err != nil || info.Mode() != mode || info.Size() != int64(len(data)) {
		return false
	}
	current, err := d.ReadFile(path)
	return err == nil && bytes.Equal(current, data)
}

// WriteFrom replaces path with what r yields. If r fails, path is unchanged.
func (d Disk) WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := d.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := d.Replace(path, r, mode); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return d.SyncDir(dir)
}

// MkdirAll creates dir with the given mode, and its missing parents with 0755.
func (d Disk) MkdirAll(dir string, mode fs.FileMode) error {
	if info, err := d.Stat(dir); err == nil && info.IsDir() {
		return d.syncName(dir)
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := d.MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := d.Mkdir(dir, mode); err != nil {
		return err
	}
	return d.SyncDir(parent)
}

// Move renames a file or folder within one file system. Its content must already be on disk.
func (d Disk) Move(from, to string) error {
	if err := d.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(d.SyncDir(filepath.Dir(to)), d.SyncDir(filepath.Dir(from)))
}

// Remove deletes a file or an empty folder. One that is already gone is no error.
func (d Disk) Remove(path string) error {
	switch err := d.Unlink(path); {
	case errors.Is(err, fs.ErrNotExist):
		return d.syncName(path)
	case err != nil:
		return err
	}
	return d.SyncDir(filepath.Dir(path))
}

// RemoveDrafts deletes what interrupted writes of a file have left in its folder:
// regular files that are named with a dot, its name and a number.
func (d Disk) RemoveDrafts(dir, name string) error {
	entries, err := d.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), "."+name)
		if _, unnumbered := strconv.ParseUint(number, 10, 64); ok && unnumbered == nil && entry.Type().IsRegular() {
			err = errors.Join(err, d.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// RemoveIfEmpty deletes a folder unless it holds something, is a mount point,
// or is not a folder at all.
func (d Disk) RemoveIfEmpty(dir string) error {
	switch err := d.Rmdir(dir); {
	case err == nil:
		return d.SyncDir(filepath.Dir(dir))
	case isAny(err, fs.ErrNotExist, unix.ENOTEMPTY, unix.EBUSY, unix.ENOTDIR, unix.EROFS):
		return nil
	default:
		return err
	}
}

// syncName puts on disk whether a name is in its folder. A file system that is gone or takes no writes has nothing to put there.
func (d Disk) syncName(path string) error {
	if err := d.SyncDir(filepath.Dir(path)); !isAny(err, fs.ErrNotExist, unix.EROFS, unix.EINVAL) {
		return err
	}
	return nil
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
