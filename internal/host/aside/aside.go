// Package aside lists and deletes the data that kubetend has moved out of the way.
package aside

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/host"
)

// Entry is what was set aside at one time, and for one reason.
type Entry struct {
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Reason  string    `json:"reason"`
	// Paths has one folder for each disk.
	Paths []string `json:"paths"`
	Size  int64    `json:"size"`
}

// Total sums up the entries.
type Total struct {
	Entries int   `json:"entries"`
	Size    int64 `json:"size"`
}

// List returns the entries in the folders, the oldest first and without their sizes. It passes over other files.
func List(dirs ...string) (list []Entry) {
	for _, dir := range dirs {
		// A disk on which nothing has been set aside has no such folder.
		found, _ := os.ReadDir(dir)
		for _, f := range found {
			created, reason, ok := layout.ParseAside(f.Name())
			if !ok || !f.IsDir() {
				continue
			}
			at := slices.IndexFunc(list, func(e Entry) bool { return e.Name == f.Name() })
			if at < 0 {
				at, list = len(list), append(list, Entry{Name: f.Name(), Created: created, Reason: reason})
			}
			list[at].Paths = append(list[at].Paths, filepath.Join(dir, f.Name()))
		}
	}
	slices.SortFunc(list, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Measure returns how much of the disk the entry takes. What cannot be read counts as nothing.
func (e Entry) Measure() (size int64) {
	e.walk(func(_ string, info fs.FileInfo) {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			size += stat.Blocks * 512
		}
	})
	return size
}

// Holds reports whether the entry has a file or folder of that name.
func (e Entry) Holds(name string) (found bool) {
	e.walk(func(path string, _ fs.FileInfo) { found = found || filepath.Base(path) == name })
	return found
}

func (e Entry) walk(visit func(path string, info fs.FileInfo)) {
	for _, root := range e.Paths {
		_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				visit(path, info)
			}
			return nil
		})
	}
}

// Delete removes the entry. It enters no mount.
func (e Entry) Delete() (err error) {
	for _, path := range e.Paths {
		err = errors.Join(err, host.RemoveTree(path))
	}
	return err
}

// keptRepairs is how many entries of repairs stay, as evidence.
const keptRepairs = 5

// Expired returns the entries of all but the last repairs. Those hold only what has
// been made again: damaged files, and copies of data that the other voters had too.
func Expired(list []Entry) []Entry {
	repairs := slices.DeleteFunc(slices.Clone(list), func(e Entry) bool {
		// Longhorn's replicas are on their own disks, and are never made again.
		return !slices.Contains([]string{"repair", "start", "restart", "update", "state"}, e.Reason) || !slices.Equal(e.Paths, []string{filepath.Join(layout.AsideDir, e.Name)})
	})
	return repairs[:max(0, len(repairs)-keptRepairs)]
}
