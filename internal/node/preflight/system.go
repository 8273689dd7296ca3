package preflight

import (
	"context"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	mebibyte = 1 << 20

	// The control plane's figures are kubeadm's.
	controlPlaneCPUs   = 2
	controlPlaneMemory = 1700 * mebibyte
	workerMemory       = 400 * mebibyte
	minFreeSpace       = 1024 * mebibyte

	// earliestYear is the earliest year that a correct clock can show.
	earliestYear = 2026
)

func (n node) checkRoot(context.Context) (problem.List, error) {
	if n.Facts.Root {
		return nil, nil
	}
	return failure("kubetend is not running as root, which a node and some checks need", "", "Run the command with sudo."), nil
}

func (n node) checkKernel(context.Context) (problem.List, error) {
	const remedy = "Boot a kernel of version 5.4 or later."
	evidence := "The kernel is " + n.Facts.Kernel + "."
	switch {
	case !n.Facts.KernelAtLeast(4, 18): // before it, NAT in nftables and in iptables exclude each other
		return failure("the kernel is older than 4.18", evidence, remedy), nil
	case !n.Facts.KernelAtLeast(5, 4):
		return warning("the kernel is older than 5.4, the oldest that Kubernetes supports", evidence, remedy), nil
	}
	return nil, nil
}

func (n node) checkCgroups(context.Context) (problem.List, error) {
	missing, kind := []string{"cpu", "cpuset", "memory", "pids"}, "v2"
	if !n.Facts.CgroupV2 {
		missing, kind = append(missing, "cpuacct", "devices", "freezer"), "v1"
	}
	missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(n.Facts.Controllers, name) })
	if len(missing) == 0 {
		return nil, nil
	}
	return failure("kubelet needs cgroup controllers that the host lacks: "+strings.Join(missing, ", "),
		fmt.Sprintf("cgroup %s at /sys/fs/cgroup offers %v.", kind, n.Facts.Controllers),
		"Add cgroup_enable="+strings.Join(missing, " cgroup_enable=")+" to the end of the kernel's command line, and reboot. "+
			"On a Raspberry Pi, that is the one line of /boot/firmware/cmdline.txt. In a container, delegate the controllers to it."), nil
}

func (n node) checkCPU(context.Context) (problem.List, error) {
	if n.Facts.CPUs >= controlPlaneCPUs || !n.Config.Role.Votes() {
		return nil, nil
	}
	return n.unsuitable(fmt.Sprintf("a control plane needs %d CPUs", controlPlaneCPUs),
		fmt.Sprintf("The host has %d.", n.Facts.CPUs),
		"Give the host more CPUs, or add cpu to preflight.waive."), nil
}

func (n node) checkMemory(context.Context) (problem.List, error) {
	var need uint64 = workerMemory
	if n.Config.Role.Votes() {
		need = controlPlaneMemory
	}
	if n.Facts.Memory >= need {
		return nil, nil
	}
	return n.unsuitable(fmt.Sprintf("a %s node needs %d MiB of memory", n.Config.Role, need/mebibyte),
		fmt.Sprintf("The host has %d MiB.", n.Facts.Memory/mebibyte),
		"Give the host more memory, or add memory to preflight.waive."), nil
}

func (n node) checkDisk(context.Context) (problem.List, error) {
	var findings problem.List
	seen := map[uint64]bool{}
	for _, path := range append([]string{layout.StateDir, "/var/lib/kubelet"}, n.Folders...) {
		d, err := n.freeSpace(path)
		if err != nil {
			return findings, err
		}
		if d.Free < minFreeSpace && !seen[d.Device] {
			findings = append(findings, n.unsuitable(
				fmt.Sprintf("the disk for %s has less than %d MiB free", path, minFreeSpace/mebibyte),
				fmt.Sprintf("%d MiB are free.", d.Free/mebibyte),
				"Free some space, or mount a larger disk there. To see what uses it, run: du -xhd2 /var")...)
		}
		seen[d.Device] = true
	}
	return findings, nil
}

// checkExec finds a mount that would refuse the node's programs. Pods are not affected, as each has a mount of its own.
func (n node) checkExec(context.Context) (problem.List, error) {
	paths := []string{layout.StateDir, "/opt/cni/bin"}
	if n.Config.Distribution == config.K3s {
		paths = []string{layout.StateDir, "/var/lib/rancher"}
	}
	var findings problem.List
	for _, path := range paths {
		// The check of the disk reports a folder that cannot be measured.
		if d, _ := n.freeSpace(path); d.NoExec {
			findings = append(findings, failure("the node's programs in "+path+" cannot run", "That folder is on a file system that is mounted noexec.",
				fmt.Sprintf("Give it a mount of its own that allows programs. Run: mkdir -p %[1]s && mount --bind %[1]s %[1]s && mount -o remount,bind,exec %[1]s\n"+
					"To keep that across boots, add this line to /etc/fstab: %[1]s %[1]s none bind,exec", path))...)
		}
	}
	return findings, nil
}

func (n node) checkSwap(context.Context) (problem.List, error) {
	table := strings.TrimSpace(n.text("proc/swaps"))
	if !strings.Contains(table, "\n") { // only the heading
		return nil, nil
	}
	return warning("swap is on: the node runs, but its components can stall while they are swapped out", table,
		"Take swap out of /etc/fstab and run: swapoff -a"), nil
}

func (n node) checkOverlay(context.Context) (problem.List, error) {
	return n.needModule(host.Overlay, "the container runtime needs overlayfs"), nil
}

func (n node) needModule(name, why string) problem.List {
	switch n.module(name) {
	case host.ModuleAbsent:
		return failure(why+", which the kernel lacks",
			fmt.Sprintf("The module %s is neither built in nor in /lib/modules/%s.", name, n.Facts.Kernel),
			"Install the running kernel's modules, or reboot if the kernel was just upgraded. Then run: modprobe "+name)
	case host.ModuleLoadable:
		if n.Prepared {
			return failure(why+", which is not loaded", "The module "+name+" is installed.", "Run: modprobe "+name)
		}
	case host.ModuleActive:
	}
	return nil
}

func (n node) checkPrograms(context.Context) (problem.List, error) {
	var findings problem.List
	need := func(name, purpose string, report func(message, evidence, remedy string) problem.List) {
		if _, ok := n.program(name); !ok {
			findings = append(findings, report("kubelet needs "+name+" "+purpose, "It is neither on PATH nor in an sbin folder.",
				"Install util-linux. On Debian and Ubuntu, run: apt-get install mount")...)
		}
	}
	need("mount", "for every pod's volumes", failure)
	need("umount", "for every pod's volumes", failure)
	need("losetup", "for raw block volumes", warning)
	return findings, nil
}

// checkLibc finds a missing dynamic loader, which would otherwise show up as
// "not found" for a kubelet that exists.
func (n node) checkLibc(context.Context) (problem.List, error) {
	loader := map[string]string{"amd64": "lib64/ld-linux-x86-64.so.2", "arm64": "lib/ld-linux-aarch64.so.1"}[runtime.GOARCH]
	if _, err := fs.Stat(n.files, loader); err == nil || loader == "" || n.Founded || n.Config.Distribution == config.K3s {
		return nil, nil
	}
	return failure("the official kubelet needs the loader of the GNU C library", "The host has no /"+loader+".",
		"On Alpine, run: apk add gcompat. With a bundle whose kubelet is static, add libc to preflight.waive."), nil
}

func (n node) checkClock(context.Context) (problem.List, error) {
	now := n.now().UTC()
	if now.Year() >= earliestYear {
		return nil, nil
	}
	return failure("the clock is in the past, so certificates would not be valid",
		fmt.Sprintf("It reads %s, and this kubetend dates from %d or later.", now.Format(time.RFC3339), earliestYear),
		"Set the clock with `date --set`, or run: timedatectl set-ntp true"), nil
}

func (n node) checkName(context.Context) (problem.List, error) {
	if n.Config.Name != "" || n.Founded { // a node keeps its first name
		return nil, nil
	}
	hostname := n.Facts.Hostname
	if n.Config.Host.Hostname != "" {
		hostname = n.Config.Host.Hostname
	}
	name, err := host.NodeName(hostname)
	if first, _, _ := strings.Cut(name, "."); first == "localhost" || first == "none" {
		return warning("the Node would be named "+name+" for good, like that of any other unnamed host",
			fmt.Sprintf("The host name is %q.", hostname), "Set name in the config."), nil
	}
	return findingsOf(err, ""), nil
}

func (n node) checkVersion(context.Context) (problem.List, error) {
	if release.MinorsAhead(n.Config.Version, release.NewestKubernetes) <= 0 {
		return nil, nil
	}
	return warning("Kubernetes "+n.Config.Version+" is newer than those that this kubetend was tested on",
		"The newest tested is "+release.NewestKubernetes+".", "Upgrade kubetend if you can."), nil
}
