package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Host returns the disk of this host, on which the functions in this file work.
func Host() Disk { return Disk{hostFS{}} }

// WriteFile is [Disk.WriteFile].
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	return Host().WriteFile(path, data, mode)
}

// Holds is [Disk.Holds].
func Holds(path string, data []byte, mode fs.FileMode) bool { return Host().Holds(path, data, mode) }

// WriteFrom is [Disk.WriteFrom].
func WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	return Host().WriteFrom(path, r, mode)
}

// MkdirAll is [Disk.MkdirAll].
func MkdirAll(dir string, mode fs.FileMode) error { return Host().MkdirAll(dir, mode) }

// Rename is [Disk.Move].
func Rename(from, to string) error { return Host().Move(from, to) }

// Remove is [Disk.Remove].
func Remove(path string) error { return Host().Remove(path) }

// RemoveDrafts is [Disk.RemoveDrafts].
func RemoveDrafts(dir, name string) error { return Host().RemoveDrafts(dir, name) }

// RemoveIfEmpty is [Disk.RemoveIfEmpty].
func RemoveIfEmpty(dir string) error { return Host().RemoveIfEmpty(dir) }

// Symlink makes path a link to target, replacing what is there.
func Symlink(target, path string) error {
	if current, err := os.Readlink(path); err == nil && current == target {
		return Host().syncName(path)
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

// SyncDir puts a folder's list of names on disk.
func SyncDir(dir string) error { return Host().SyncDir(dir) }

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

// Changed returns when a file's content or mode last changed, in nanoseconds, or 0 if there is no
// such file. Unlike the time of modification, no program can set it.
func Changed(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Ctim.Nano()
}
