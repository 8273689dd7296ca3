package sim

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
)

// disk is a file system that loses what has not been synced when the power goes. As on
// ext4, a rename is kept whole or not at all.
type disk struct {
	root *inode
	// unsynced has the changes of names that are not on disk yet, the oldest first.
	unsynced [][]link
}

// inode is a file or a folder, as it is now and as it is on disk.
type inode struct {
	mode               fs.FileMode
	data, syncedData   []byte
	names, syncedNames map[string]*inode
}

// link gives a name in a folder to an inode, or to none.
type link struct {
	dir  *inode
	name string
	to   *inode
}

func newDisk() *disk { return &disk{root: newFolder(0o755)} }

func newFolder(mode fs.FileMode) *inode {
	return &inode{mode: mode | fs.ModeDir, names: map[string]*inode{}, syncedNames: map[string]*inode{}}
}

// afterPowerCut returns the disk as the next boot finds it.
func (d *disk) afterPowerCut() *disk { return &disk{root: d.root.synced()} }

func (n *inode) synced() *inode {
	if !n.mode.IsDir() {
		return &inode{mode: n.mode, data: n.syncedData, syncedData: n.syncedData}
	}
	folder := newFolder(n.mode)
	for name, child := range n.syncedNames {
		folder.names[name] = child.synced()
	}
	folder.syncedNames = maps.Clone(folder.names)
	return folder
}

func (d *disk) find(name string) *inode {
	n := d.root
	for part := range strings.SplitSeq(name, "/") {
		if n != nil && part != "" {
			n = n.names[part]
		}
	}
	return n
}

func (d *disk) exists(name string) bool { return d.find(name) != nil }

// read returns nothing for a file that is not there.
func (d *disk) read(name string) []byte {
	if n := d.find(name); n != nil {
		return n.data
	}
	return nil
}

func (d *disk) linkTo(name string, to *inode) (link, error) {
	dir := d.find(path.Dir(name))
	if dir == nil || !dir.mode.IsDir() {
		return link{}, pathError(name, syscall.ENOENT)
	}
	return link{dir, path.Base(name), to}, nil
}

func pathError(name string, cause error) error {
	return &fs.PathError{Op: "use", Path: name, Err: cause}
}

func (l link) applyTo(names map[string]*inode) {
	if delete(names, l.name); l.to != nil {
		names[l.name] = l.to
	}
}

func (d *disk) change(links ...link) {
	for _, l := range links {
		l.applyTo(l.dir.names)
	}
	d.unsynced = append(d.unsynced, links)
}

// set gives a name to an inode, or takes it away.
func (d *disk) set(name string, to *inode) error {
	l, err := d.linkTo(name, to)
	if err == nil {
		d.change(l)
	}
	return err
}

func (d *disk) rename(from, to string) error {
	moved := d.find(from)
	if old := d.find(to); moved == nil {
		return pathError(from, syscall.ENOENT)
	} else if old != nil && len(old.names) > 0 {
		return pathError(to, syscall.ENOTEMPTY)
	}
	gone, _ := d.linkTo(from, nil)
	added, err := d.linkTo(to, moved)
	if err == nil {
		d.change(gone, added)
	}
	return err
}

func (d *disk) mkdirAll(dir string, mode fs.FileMode) {
	if !d.exists(dir) {
		d.mkdirAll(path.Dir(dir), mode)
		_ = d.set(dir, newFolder(mode)) // Its parent has just been made.
	}
}

// put writes a file as a program does that syncs it, such as etcd.
func (d *disk) put(name string, data []byte) {
	d.mkdirAll(path.Dir(name), 0o755)
	_ = d.set(name, &inode{mode: 0o600, data: data, syncedData: data}) // Its folder has just been made.
	for dir := name; dir != "/"; {
		dir = path.Dir(dir)
		d.sync(d.find(dir))
	}
}

func touches(links []link, dirs ...*inode) bool {
	return slices.ContainsFunc(links, func(l link) bool { return slices.Contains(dirs, l.dir) })
}

func (d *disk) dirty(dir *inode) bool {
	return slices.ContainsFunc(d.unsynced, func(links []link) bool { return touches(links, dir) })
}

// sync puts a folder's names on disk, with the earlier changes of any folder with which a rename ties it.
func (d *disk) sync(dir *inode) {
	dirs := []*inode{dir}
	var now, later [][]link
	for _, links := range slices.Backward(d.unsynced) {
		if !touches(links, dirs...) {
			later = append(later, links)
			continue
		}
		now = append(now, links)
		for _, l := range links {
			dirs = append(dirs, l.dir)
		}
	}
	slices.Reverse(now)
	slices.Reverse(later)
	commit(now)
	d.unsynced = later
}

// flush puts everything on disk, as the kernel does now and then.
func (d *disk) flush() {
	commit(d.unsynced)
	d.unsynced = nil
	d.root.walk("/", func(_ string, n *inode) { n.syncedData = n.data })
}

func commit(changes [][]link) {
	for _, l := range slices.Concat(changes...) {
		l.applyTo(l.dir.syncedNames)
	}
}

func (n *inode) walk(name string, visit func(name string, n *inode)) {
	visit(name, n)
	for base, child := range n.names {
		child.walk(path.Join(name, base), visit)
	}
}
