package sim

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
)

// files is a process's way to its host's disk. It implements [durable.FS].
type files struct{ *process }

func (p *process) files() durable.Disk { return durable.Disk{FS: files{p}} }

func (f files) lookUp(name string, use func(*inode)) error {
	return f.observe(func() error {
		n := f.host.disk.find(name)
		if n == nil {
			return pathError(name, syscall.ENOENT)
		}
		use(n)
		return nil
	})
}

func (f files) Open(name string) (opened durable.File, err error) {
	err = f.lookUp(name, func(n *inode) { opened = &file{Reader: bytes.NewReader(n.data)} })
	return opened, err
}

func (f files) Stat(name string) (info fs.FileInfo, err error) {
	err = f.lookUp(name, func(n *inode) { info = fileInfo{path.Base(name), n.mode, len(n.data)} })
	return info, err
}

func (f files) ReadDir(dir string) (entries []fs.DirEntry, err error) {
	err = f.lookUp(dir, func(n *inode) {
		for _, name := range slices.Sorted(maps.Keys(n.names)) {
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{name, n.names[name].mode, len(n.names[name].data)}))
		}
	})
	return entries, err
}

func (f files) Create(name string, mode fs.FileMode) (durable.File, error) {
	n := &inode{mode: mode}
	return &file{bytes.NewReader(nil), f.process, name, n}, f.unsyncedEffect("create "+label(name), func() error {
		if f.host.disk.exists(name) {
			return pathError(name, syscall.EEXIST)
		}
		return f.host.disk.set(name, n)
	})
}

func (f files) Replace(name string, content io.Reader, mode fs.FileMode) error {
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return f.unsyncedEffect("write "+label(name), func() error { return f.host.disk.set(name, &inode{mode: mode, data: data, syncedData: data}) })
}

func (f files) Mkdir(dir string, mode fs.FileMode) error {
	return f.unsyncedEffect("mkdir "+label(dir), func() error { f.host.disk.mkdirAll(dir, mode); return nil })
}

func (f files) Rename(from, to string) error {
	return f.unsyncedEffect("rename "+label(from), func() error { return f.host.disk.rename(from, to) })
}

func (f files) Rmdir(dir string) error { return f.Unlink(dir) }

func (f files) Unlink(name string) error {
	var full bool
	if err := f.lookUp(name, func(n *inode) { full = len(n.names) > 0 }); err != nil {
		return err
	} else if full {
		return pathError(name, syscall.ENOTEMPTY)
	}
	return f.RemoveAll(name)
}

func (f files) RemoveAll(name string) error {
	if _, err := f.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return f.unsyncedEffect("remove "+label(name), func() error { return f.host.disk.set(name, nil) })
}

func (f files) SyncDir(dir string) error {
	var dirty *inode
	if err := f.lookUp(dir, func(n *inode) {
		if f.host.disk.dirty(n) {
			dirty = n
		}
	}); dirty == nil {
		return err
	}
	return f.effect("sync "+label(dir), func() error { f.host.disk.sync(dirty); return nil })
}

// label names a path by what stays the same from one history to the next.
func label(name string) string {
	for _, dir := range []string{layout.AsideDir, layout.BackupDir, layout.RestoreDir} {
		if strings.HasPrefix(name, dir+"/") {
			return dir + "/*"
		}
	}
	return name
}

// file is open for reading, or else has been created and is only appended to.
type file struct {
	*bytes.Reader
	writer *process
	name   string
	inode  *inode
}

func (f *file) Write(data []byte) (int, error) {
	return len(data), f.writer.observe(func() error {
		f.inode.data = slices.Concat(f.inode.data, data)
		f.Reset(f.inode.data)
		_, err := f.Seek(0, io.SeekEnd)
		return err
	})
}

func (f *file) Sync() error {
	return f.writer.effect("sync "+label(f.name), func() error { f.inode.syncedData = f.inode.data; return nil })
}

func (f *file) Close() error { return nil }

type fileInfo struct {
	name string
	mode fs.FileMode
	size int
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return int64(i.size) }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return time.Time{} }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
