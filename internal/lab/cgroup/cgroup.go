// Package cgroup gives a lab host a cgroup of its own in every hierarchy of the
// machine, whether that has cgroup v1, v2 or both.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Root is where hierarchies are mounted, on the machine and on a host.
const Root = "/sys/fs/cgroup"

// Hierarchy is one tree of cgroups.
type Hierarchy struct {
	// Dir is its mount point: Root itself where there is only cgroup v2.
	Dir string
	// Controllers are the mount options of a v1 hierarchy, and empty for v2.
	Controllers string
	// Parent is the cgroup, relative to Dir, below which hosts go.
	Parent string
}

// Hierarchies lists the mounted hierarchies that this process is in.
func Hierarchies() ([]Hierarchy, error) {
	if isMount(Root) {
		// A v2 cgroup that holds processes cannot pass controllers down, so hosts
		// cannot nest under the caller's.
		return []Hierarchy{{Dir: Root}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(parse(string(own)), func(h Hierarchy) bool { return !isMount(h.Dir) }), nil
}

func parse(own string) []Hierarchy {
	var all []Hierarchy
	for line := range strings.Lines(own) {
		_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		name := strings.TrimPrefix(controllers, "name=")
		if name == "" {
			name = "unified"
		}
		all = append(all, Hierarchy{Dir: filepath.Join(Root, name), Controllers: controllers, Parent: path})
	}
	return all
}

func isMount(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && (st.Type == unix.CGROUP_SUPER_MAGIC || st.Type == unix.CGROUP2_SUPER_MAGIC)
}

// Group is the folder of one cgroup in each hierarchy.
type Group []string

// Plan says where a group of this name goes. It creates nothing, so that the
// caller can first write down what it will have to remove.
func Plan(name string) (Group, error) {
	all, err := Hierarchies()
	if err != nil {
		return nil, err
	}
	var g Group
	for _, h := range all {
		g = append(g, filepath.Join(h.Dir, h.Parent, name))
	}
	return g, nil
}

// Enter creates the group and moves a process into it.
func (g Group) Enter(pid int) error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if err := inheritCPUSet(dir); err != nil {
			return err
		}
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
		if filepath.Dir(dir) == Root {
			if err := passControllersDown(); err != nil {
				return err
			}
		}
	}
	return nil
}

// inheritCPUSet is for v1, where a new cpuset is empty and takes no process.
func inheritCPUSet(dir string) error {
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(dir, "..", name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := write(dir, name, string(value)); err != nil {
			return err
		}
	}
	return nil
}

// passControllersDown offers the controllers that Kubernetes uses to the
// children of a v2 root.
func passControllersDown() error {
	available, err := os.ReadFile(filepath.Join(Root, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for name := range strings.FieldsSeq(string(available)) {
		if slices.Contains([]string{"cpu", "cpuset", "io", "memory", "pids"}, name) {
			if err := write(Root, "cgroup.subtree_control", "+"+name); err != nil {
				return fmt.Errorf("enable the %s controller: %w", name, err)
			}
		}
	}
	return nil
}

// Remove deletes the group and all cgroups below it. It fails with EBUSY while
// they hold a process.
func (g Group) Remove() error {
	var errs []error
	for _, dir := range g {
		errs = append(errs, remove(dir))
	}
	return errors.Join(errs...)
}

func remove(dir string) error {
	// A process that runc had frozen under v1 ignores even SIGKILL until thawed.
	if err := write(dir, "freezer.state", "THAWED"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var children Group
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, filepath.Join(dir, entry.Name()))
		}
	}
	if err := children.Remove(); err != nil {
		return err
	}
	return os.Remove(dir)
}

func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
