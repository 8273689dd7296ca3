package host

import (
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk is a file system, as it is mounted at some path.
type Disk struct {
	Device uint64
	// Size and Free are in bytes.
	Size, Free       uint64
	ReadOnly, NoExec bool
}

// DiskOf measures the file system that holds path, or that will once it is made.
func DiskOf(path string) (Disk, error) {
	var (
		file  unix.Stat_t
		usage unix.Statfs_t
	)
	switch err := errors.Join(unix.Stat(path, &file), unix.Statfs(path, &usage)); {
	case errors.Is(err, fs.ErrNotExist):
		return DiskOf(filepath.Dir(path))
	case err != nil:
		return Disk{}, &fs.PathError{Op: "measure", Path: path, Err: err}
	}
	return Disk{
		Device: file.Dev, Size: usage.Blocks * uint64(usage.Frsize), Free: usage.Bavail * uint64(usage.Frsize),
		ReadOnly: usage.Flags&unix.ST_RDONLY != 0, NoExec: usage.Flags&unix.ST_NOEXEC != 0,
	}, nil
}

// Resolve returns where a folder would lie once its links are followed, and
// whether that is in memory. The folder need not exist.
func Resolve(dir string) (resolved string, inMemory bool) {
	resolved, err := filepath.EvalSymlinks(dir)
	if parent := filepath.Dir(dir); err != nil && parent != dir {
		resolved, inMemory = Resolve(parent)
		return filepath.Join(resolved, filepath.Base(dir)), inMemory
	}
	var stat unix.Statfs_t
	return resolved, unix.Statfs(resolved, &stat) == nil && (stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC)
}
