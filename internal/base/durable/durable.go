// Package durable changes files so that a power cut leaves either the old state
// or the new one, and the new one once the call has returned.
package durable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// WriteFile makes path hold data with the given mode, creating missing folders.
// It only syncs a file that is already right, which a call that was cut may not have done.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if Holds(path, data, mode) {
		return syncName(path)
	}
	return WriteFrom(path, bytes.NewReader(data), mode)
}

// Holds reports whether path is a file with exactly this content and mode.
func Holds(path string, data []byte, mode fs.FileMode) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode() != mode || info.Size() != int64(len(data)) {
		return false
	}
	current, err := os.ReadFile(path)
	return err == nil && bytes.Equal(current, data)
}

// WriteFrom replaces path with what r yields. If r fails, path is unchanged.
func WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	if _, err = io.Copy(&eagerWriter{file: pending.File}, r); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Join(err, pending.Cleanup()))
	}
	return SyncDir(dir)
}

// Symlink makes path a link to target, replacing what is there.
func Symlink(target, path string) error {
	if current, err := os.Readlink(path); err == nil && current == target {
		return syncName(path)
	}
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return fmt.Errorf("link %s: %w", path, err)
	}
	return SyncDir(dir)
}

// MkdirAll creates dir with the given mode, and its missing parents with 0755.
func MkdirAll(dir string, mode fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return syncName(dir)
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return SyncDir(parent)
}

// Rename moves a file or folder within one file system. Its content must
// already be on disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(SyncDir(filepath.Dir(to)), SyncDir(filepath.Dir(from)))
}

// Remove deletes a file or an empty folder. One that is already gone is no error.
func Remove(path string) error {
	switch err := os.Remove(path); {
	case errors.Is(err, fs.ErrNotExist):
		return syncName(path)
	case err != nil:
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// RemoveDrafts deletes what interrupted writes of a file have left in its folder:
// regular files that are named with a dot, its name and a number.
func RemoveDrafts(dir, name string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), "."+name)
		if _, unnumbered := strconv.ParseUint(number, 10, 64); ok && unnumbered == nil && entry.Type().IsRegular() {
			err = errors.Join(err, Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// SyncDir puts a folder's list of names on disk.
func SyncDir(dir string) error {
	return withFile(dir, (*os.File).Sync)
}

// SyncFile puts on disk the content of a file that another program has written.
func SyncFile(path string) error { return withFile(path, (*os.File).Sync) }

// SyncFS flushes the whole file system that holds path. It is for files that
// other programs wrote without syncing them.
func SyncFS(path string) error {
	return withFile(path, func(f *os.File) error {
		if err := unix.Syncfs(int(f.Fd())); err != nil {
			return &fs.PathError{Op: "syncfs", Path: path, Err: err}
		}
		return nil
	})
}

func withFile(path string, do func(*os.File) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(do(f), f.Close())
}

// RemoveIfEmpty deletes a folder unless it holds something, is a mount point,
// or is not a folder at all.
func RemoveIfEmpty(dir string) error {
	switch err := unix.Rmdir(dir); err {
	case nil:
		return SyncDir(filepath.Dir(dir))
	case unix.ENOENT, unix.ENOTEMPTY, unix.EBUSY, unix.ENOTDIR, unix.EROFS:
		return nil
	default:
		return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
	}
}

// syncName puts on disk whether a name is in its folder. A file system that is gone or takes no writes has nothing to put there.
func syncName(path string) error {
	err := SyncDir(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}
