// Package host inspects the machine that kubetend runs on, prepares it to be a
// node, and clears folders on it without harming what is mounted in them.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/moby/sys/mountinfo"
	"github.com/moby/sys/userns"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/base/command"
)

const cgroupRoot = "/sys/fs/cgroup"

// Facts is what a host is and can do. [Prepare] can change Hostname and
// ResolvConf, so inspect after it.
type Facts struct {
	Hostname string
	BootID   string
	Kernel   string
	// Root says that this process runs as root.
	Root bool
	CPUs int
	// Memory is in bytes.
	Memory uint64
	// MemoryLimit is what the host's own cgroup allows of that.
	MemoryLimit uint64
	// PodMemory is how much of it the pods hold that the kernel cannot take back.
	PodMemory uint64
	PIDs      Capacity
	// Systemd says that systemd is the running init.
	Systemd  bool
	CgroupV2 bool
	// CgroupDriver is what kubelet and the runtime must agree on: systemd or cgroupfs.
	CgroupDriver string
	// Controllers are the usable cgroup controllers.
	Controllers []string
	Hugetlb     bool
	// CanLowerOOMScore is false in most containers, even for root.
	CanLowerOOMScore bool
	// NFTables says that kube-proxy can run in nftables mode.
	NFTables bool
	// ResolvConf is the file that kubelet should hand to pods.
	ResolvConf string
}

// Inspect gathers the facts. It changes nothing and needs no privileges.
func Inspect() (Facts, error) {
	var (
		uts unix.Utsname
		sys unix.Sysinfo_t
	)
	if err := errors.Join(unix.Uname(&uts), unix.Sysinfo(&sys)); err != nil {
		return Facts{}, fmt.Errorf("ask the kernel about itself: %w", err)
	}
	bootID, err := Sysctl("kernel.random.boot_id")
	if err != nil {
		return Facts{}, err
	}
	f := Facts{
		Hostname:         unix.ByteSliceToString(uts.Nodename[:]),
		BootID:           bootID,
		Kernel:           unix.ByteSliceToString(uts.Release[:]),
		Root:             os.Geteuid() == 0,
		CPUs:             runtime.NumCPU(),
		Memory:           sys.Totalram * uint64(sys.Unit),
		Systemd:          Exists("/run/systemd/system"), // as sd_booted(3) decides
		CgroupDriver:     "cgroupfs",
		CanLowerOOMScore: capable(unix.CAP_SYS_RESOURCE) && !userns.RunningInUserNS(),
		ResolvConf:       podResolvConf(),
	}
	f.MemoryLimit, f.PIDs = capacity(f.Memory, "memory.max", "memory/memory.limit_in_bytes").Host, pidCapacity()
	f.PodMemory = podMemory()
	if f.Systemd {
		f.CgroupDriver = "systemd"
	}
	if f.CgroupV2, f.Controllers, err = cgroups(); err != nil {
		return Facts{}, fmt.Errorf("list the cgroup controllers: %w", err)
	}
	f.Hugetlb = slices.Contains(f.Controllers, "hugetlb")
	f.NFTables = f.KernelAtLeast(5, 13) && ProbeNFTables() == nil
	return f, nil
}

// KernelAtLeast reports whether the kernel is the given release or a later one.
func (f Facts) KernelAtLeast(major, minor uint) bool {
	v, err := version.ParseGeneric(f.Kernel)
	return err == nil && v.AtLeast(version.MajorMinor(major, minor))
}

// ProbeNFTables says why nf_tables cannot be used. The kernel tells only root,
// so for others it is taken to work.
func ProbeNFTables() error {
	_, err := new(nftables.Conn).ListTables()
	if errors.Is(err, unix.EPERM) && os.Geteuid() != 0 {
		return nil
	}
	return err
}

// Program finds a host program, also in the system folders that cron and su
// leave out of PATH.
func Program(name string) (path string, ok bool) {
	for _, dir := range []string{"", "/usr/local/sbin", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, true
		}
	}
	return "", false
}

// ProgramVersion returns the first version that a host program prints for --version, or "".
func ProgramVersion(ctx context.Context, name string) string {
	path, found := Program(name)
	if !found {
		return ""
	}
	out, _ := command.New(ctx, path, "--version").CombinedOutput() // A program that fails prints no version.
	return string(regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out))
}

func cgroups() (v2 bool, controllers []string, err error) {
	if list, err := os.ReadFile(cgroupRoot + "/cgroup.controllers"); err == nil {
		return true, strings.Fields(string(list)), nil
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if err != nil {
		return false, nil, err
	}
	known := []string{"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "hugetlb", "memory", "pids"}
	return false, slices.DeleteFunc(known, func(controller string) bool {
		return !slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool {
			return below(m.Mountpoint, cgroupRoot) && slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		})
	}), nil
}

func capable(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// Exists reports whether anything is at the path, even a link that leads nowhere.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// HasSRIOV reports whether any PCI device can have virtual functions.
func HasSRIOV() bool {
	devices, _ := filepath.Glob("/sys/bus/pci/devices/*/sriov_numvfs") // The pattern is sound.
	return len(devices) > 0
}
