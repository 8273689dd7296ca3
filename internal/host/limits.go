package host

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// This file has the kernel's limits, whose stock values are meant for a desktop.

const inotifyInstances = "fs.inotify.max_user_instances"

// floors returns the least that a node needs of each limit.
func floors() map[string]uint64 {
	return map[string]uint64{
		// Each container's shim takes an instance, and so does each program that watches its config.
		inotifyInstances:              8192,
		"fs.inotify.max_user_watches": 524288,
		"fs.aio-max-nr":               1048576,
		"fs.file-max":                 1048576,
		"kernel.pid_max":              4194304,
		// Each pod of the node, and each peer, is a neighbour.
		"net.ipv4.neigh.default.gc_thresh2": 4096,
		"net.ipv4.neigh.default.gc_thresh3": 8192,
		"net.ipv6.neigh.default.gc_thresh2": 4096,
		"net.ipv6.neigh.default.gc_thresh3": 8192,
	}
}

// lowLimits returns the limits that are below their floors, with those floors. It leaves out the
// ones that the config sets, and the ones that the host may not change, as in a container.
func lowLimits(configured map[string]string) map[string]string {
	low := map[string]string{}
	for name, floor := range floors() {
		_, overridden := configured[name]
		path, _ := sysctlPath(name) // The names are valid.
		if have, known := numberAt(path); known && have < floor && !overridden && unix.Access(path, unix.W_OK) == nil {
			low[name] = strconv.FormatUint(floor, 10)
		}
	}
	return low
}

// numberAt reads the first number in a file.
func numberAt(path string) (n uint64, known bool) {
	data, _ := os.ReadFile(path) // A file that cannot be read has none.
	if fields := strings.Fields(string(data)); len(fields) > 0 {
		n, err := strconv.ParseUint(fields[0], 10, 64)
		return n, err == nil
	}
	return 0, false
}

// Use is how much of one of the kernel's limits is taken.
type Use struct {
	Sysctl      string
	Used, Limit uint64
}

// Limits measures those limits that the kernel shows.
func Limits() (uses []Use) {
	measure := func(name string, used uint64) {
		path, _ := sysctlPath(name) // The names are valid.
		if limit, _ := numberAt(path); limit > 0 {
			uses = append(uses, Use{name, used, limit})
		}
	}
	for name, counter := range map[string]string{
		"fs.file-max": "fs/file-nr", "fs.aio-max-nr": "fs/aio-nr", "net.netfilter.nf_conntrack_max": "net/netfilter/nf_conntrack_count",
	} {
		used, _ := numberAt("/proc/sys/" + counter)
		measure(name, used)
	}
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		measure("kernel.pid_max", uint64(info.Procs))
	}
	instances, watches := inotifyUse()
	measure(inotifyInstances, instances)
	measure("fs.inotify.max_user_watches", watches)
	slices.SortFunc(uses, func(a, b Use) int { return strings.Compare(a.Sysctl, b.Sysctl) })
	return uses
}

// inotifyUse returns the most that any one user has. The kernel keeps no count that can be read.
func inotifyUse() (instances, watches uint64) {
	instancesOf, watchesOf := map[uint32]uint64{}, map[uint32]uint64{}
	procs, _ := procfs.AllProcs() // What cannot be read has ended.
	for _, proc := range procs {
		dir := fmt.Sprintf("/proc/%d/fd", proc.PID)
		var owner unix.Stat_t
		fds, _ := os.ReadDir(dir)
		// A server with this many sockets would take too long to look through.
		if len(fds) > 10000 || unix.Stat(dir, &owner) != nil {
			continue
		}
		for _, fd := range fds {
			if target, _ := os.Readlink(dir + "/" + fd.Name()); target == "anon_inode:inotify" {
				info, _ := os.ReadFile(dir + "info/" + fd.Name())
				instancesOf[owner.Uid]++
				watchesOf[owner.Uid] += uint64(bytes.Count(info, []byte("inotify wd:")))
				instances, watches = max(instances, instancesOf[owner.Uid]), max(watches, watchesOf[owner.Uid])
			}
		}
	}
	return instances, watches
}

// Capacity is how much the machine has of something, and how much of that this host may use. The
// two differ for a host that is itself a container.
type Capacity struct{ Machine, Host uint64 }

func capacity(machine uint64, limitFiles ...string) Capacity {
	c := Capacity{machine, machine}
	for _, file := range limitFiles {
		if limit, known := numberAt(filepath.Join(cgroupRoot, file)); known {
			c.Host = min(c.Host, limit)
		}
	}
	return c
}

func pidCapacity() Capacity {
	pids, _ := numberAt("/proc/sys/kernel/pid_max")
	threads, _ := numberAt("/proc/sys/kernel/threads-max")
	return capacity(min(pids, threads), "pids.max", "pids/pids.max")
}

func podMemory() (used uint64) {
	for _, group := range []string{"kubepods", "kubepods.slice", "memory/kubepods", "memory/kubepods.slice"} {
		stat, _ := os.ReadFile(filepath.Join(cgroupRoot, group, "memory.stat")) // At most one is there.
		for line := range strings.Lines(string(stat)) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name == "anon" || name == "total_rss" {
				used, _ = strconv.ParseUint(value, 10, 64)
			}
		}
	}
	return used
}
