package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/lab/cgroup"
)

// mountKernel mounts the file systems that last for one boot.
func mountKernel(hierarchies []cgroup.Hierarchy) error {
	for _, m := range []struct {
		kind, dir, options string
		flags              uintptr
	}{
		{kind: "proc", dir: "/proc"},
		{kind: "sysfs", dir: "/sys", flags: unix.MS_RDONLY},
		{kind: "tmpfs", dir: "/run", options: "mode=755"},
		{kind: "tmpfs", dir: "/tmp"},
		{kind: "tmpfs", dir: "/dev", options: "mode=755"},
		{kind: "tmpfs", dir: "/dev/shm"},
		{kind: "devpts", dir: "/dev/pts", options: "newinstance,ptmxmode=666"},
	} {
		if err := mountNew(m.kind, m.dir, m.flags, m.options); err != nil {
			return err
		}
	}
	if err := makeDevices(); err != nil {
		return err
	}
	if err := cgroup.Mount(hierarchies); err != nil {
		return err
	}
	// A new network namespace starts with the machine's setting.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0); err != nil {
		return err
	}
	return shieldMachine()
}

// makeDevices leaves out the machine's disks, clocks and watchdog.
func makeDevices() error {
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "kmsg": unix.Mkdev(1, 11),
		"tty": unix.Mkdev(5, 0),
	} {
		path := "/dev/" + name
		if err := unix.Mknod(path, unix.S_IFCHR, int(number)); err != nil {
			return fmt.Errorf("create %s: %w", path, err)
		}
		mode := fs.FileMode(0o666)
		if name == "kmsg" {
			mode = 0o600
		}
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		if err := os.Symlink(target, "/dev/"+name); err != nil {
			return err
		}
	}
	return nil
}

// shieldMachine makes the settings that the whole machine shares read-only, and
// covers those that a node has to write with files that have no effect.
func shieldMachine() error {
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"} {
		if err := bindReadOnly(path, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// These belong to the network namespace, but for a few that are covered below.
	if err := bind("/proc/sys/net", "/proc/sys/net"); err != nil {
		return err
	}
	if err := remount("/proc/sys/net", 0); err != nil {
		return err
	}
	for _, setting := range []string{
		"vm/overcommit_memory", "vm/panic_on_oom", "vm/max_map_count", "vm/swappiness",
		"kernel/panic", "kernel/panic_on_oops", "kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes",
		"fs/inotify/max_user_instances", "fs/inotify/max_user_watches",
		"net/netfilter/nf_conntrack_max", "net/netfilter/nf_conntrack_buckets",
		"net/netfilter/nf_conntrack_expect_max", "net/netfilter/nf_hooks_lwtunnel",
	} {
		path := "/proc/sys/" + setting
		value, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := cover(path, string(value)); err != nil {
			return err
		}
	}
	return errors.Join(
		cover("/proc/sys/kernel/random/boot_id", uuid.NewString()+"\n"),
		cover("/proc/swaps", "Filename\tType\tSize\tUsed\tPriority\n"),
	)
}

// cover hides a file of the kernel behind an ordinary one.
func cover(path, content string) error {
	const dir = "/run/lab"
	if err := mkdirs(dir); err != nil {
		return err
	}
	private := filepath.Join(dir, strings.ReplaceAll(path[1:], "/", "."))
	if err := os.WriteFile(private, []byte(content), 0o644); err != nil {
		return err
	}
	return bind(private, path)
}
