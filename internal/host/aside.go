package host

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// MoveAside moves a file or folder to destination, or to destination.1 and so
// on if that is taken. Of a mount point or a link to a folder, only the content
// moves. A mount below path is an error, and a missing path is not.
//
// Nothing is removed before its copy is on disk. If power fails during the
// removal, the next call moves what is left to the next free name.
func MoveAside(path, destination string) error {
	if _, err := os.Lstat(path); absent(err) {
		return nil
	}
	if err := moveAside(filepath.Clean(path), filepath.Clean(destination)); err != nil {
		return fmt.Errorf("move %s aside to %s: %w", path, destination, err)
	}
	return nil
}

func moveAside(path, destination string) error {
	source, stays, err := movable(path)
	if err != nil {
		return err
	}
	if below(destination, path) || below(destination, source) {
		return errors.New("the destination lies inside it")
	}
	if stays {
		if entries, err := os.ReadDir(source); err != nil || len(entries) == 0 {
			return err
		}
	}
	if err := mkdirPrivate(filepath.Dir(destination)); err != nil {
		return err
	}
	if !stays {
		if err := durable.Rename(path, freeName(destination)); !errors.Is(err, unix.EXDEV) {
			return err
		}
	}

	partial := filepath.Join(filepath.Dir(destination), "."+filepath.Base(destination)+".partial")
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := copyTree(source, partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	if err := durable.SyncFS(filepath.Dir(partial)); err != nil {
		return err
	}
	if err := durable.Rename(partial, freeName(destination)); err != nil {
		return err
	}
	return RemoveTree(path)
}

// movable returns what is to be moved, and whether the folder itself stays.
func movable(path string) (source string, stays bool, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, false, nil //nolint:nilerr // a dangling link moves like a file
	}
	_, mounts, err := mountsBelow(path)
	if err != nil {
		return "", false, err
	}
	if len(mounts) > 0 {
		return "", false, stillMounted(mounts[0].Mountpoint)
	}
	if source, err = resolve(path); err != nil {
		return "", false, err
	}
	mounted, err := mountinfo.Mounted(source)
	return source, mounted || isLink(path), err
}

func freeName(path string) string {
	name := path
	for n := 1; Exists(name); n++ {
		name = fmt.Sprintf("%s.%d", path, n)
	}
	return name
}

// mkdirPrivate gives every folder that it creates the mode 0700.
func mkdirPrivate(dir string) error {
	if parent := filepath.Dir(dir); !Exists(parent) {
		if err := mkdirPrivate(parent); err != nil {
			return err
		}
	}
	return durable.MkdirAll(dir, 0o700)
}

// copyTree keeps types, owners, modes and times.
func copyTree(from, to string) error {
	var st unix.Stat_t
	if err := unix.Lstat(from, &st); err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	var err error
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = copyFolder(from, to)
	case unix.S_IFREG:
		err = copyFile(from, to)
	case unix.S_IFLNK:
		err = copyLink(from, to)
	default:
		err = unix.Mknod(to, st.Mode, int(st.Rdev))
	}
	if err == nil {
		err = os.Lchown(to, int(st.Uid), int(st.Gid))
	}
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = unix.Chmod(to, st.Mode&^unix.S_IFMT)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{st.Atim, st.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyFolder(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := copyTree(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return errors.Join(err, in.Close())
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close(), in.Close())
}

func copyLink(from, to string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}
