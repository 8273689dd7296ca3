package durable

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// FS is the calls of a file system from which a [Disk] makes its changes. None
// of them puts a name on disk: that takes SyncDir. The simulation has its own.
type FS interface {
	Open(path string) (File, error)
	// Create fails if the file exists.
	Create(path string, mode fs.FileMode) (File, error)
	// Replace syncs the content under another name, and then renames that to path.
	Replace(path string, content io.Reader, mode fs.FileMode) error
	Stat(path string) (fs.FileInfo, error)
	ReadDir(dir string) ([]fs.DirEntry, error)
	Mkdir(dir string, mode fs.FileMode) error
	Rename(from, to string) error
	// Unlink deletes a file or an empty folder, and Rmdir only the latter.
	Unlink(path string) error
	Rmdir(dir string) error
	RemoveAll(path string) error
	SyncDir(dir string) error
}

// File is an open file.
type File interface {
	io.ReadWriteSeeker
	io.ReaderAt
	io.Closer
	Sync() error
}

// hostFS is the file system of this host.
type hostFS struct{}

func (hostFS) Open(path string) (File, error) { return os.Open(path) }

func (hostFS) Create(path string, mode fs.FileMode) (File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

func (hostFS) Replace(path string, content io.Reader, mode fs.FileMode) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	if _, err = io.Copy(&eagerWriter{file: pending.File}, content); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	if err != nil {
		return errors.Join(err, pending.Cleanup())
	}
	return nil
}

func (hostFS) Rmdir(dir string) error {
	if err := unix.Rmdir(dir); err != nil {
		return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
	}
	return nil
}

func (hostFS) Stat(path string) (fs.FileInfo, error)     { return os.Stat(path) }
func (hostFS) ReadDir(dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir) }
func (hostFS) Mkdir(dir string, mode fs.FileMode) error  { return os.MkdirAll(dir, mode) }
func (hostFS) Rename(from, to string) error              { return os.Rename(from, to) }
func (hostFS) Unlink(path string) error                  { return os.Remove(path) }
func (hostFS) RemoveAll(path string) error               { return os.RemoveAll(path) }
func (hostFS) SyncDir(dir string) error                  { return SyncFile(dir) }
