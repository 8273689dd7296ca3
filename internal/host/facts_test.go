package host

import (
	"slices"
	"syscall"
	"testing"
)

func TestInspect(t *testing.T) {
	if !isolated(t) {
		return
	}
	inspect := func() Facts {
		t.Helper()
		f, err := Inspect()
		must(t, err)
		return f
	}
	sh(t, `mount -t tmpfs tmpfs /sys/fs/cgroup; echo cpu memory >/sys/fs/cgroup/cgroup.controllers
		echo nameserver 127.0.0.53 >/etc/resolv.conf`)
	f := inspect()
	expect(t, "uname -nr; cat /proc/sys/kernel/random/boot_id", f.Hostname+" "+f.Kernel+"\n"+f.BootID)
	if f.Systemd || f.CgroupDriver != "cgroupfs" || !f.CgroupV2 || f.Hugetlb || !f.Root ||
		!slices.Equal(f.Controllers, []string{"cpu", "memory"}) || f.ResolvConf != NoResolver {
		t.Errorf("without systemd: %+v", f)
	}

	sh(t, `mkdir -p /run/systemd/system /run/systemd/resolve; echo hugetlb >>/sys/fs/cgroup/cgroup.controllers
		echo nameserver 192.0.2.53 >/run/systemd/resolve/resolv.conf`)
	if f = inspect(); !f.Systemd || f.CgroupDriver != "systemd" || !f.Hugetlb || f.ResolvConf != "/run/systemd/resolve/resolv.conf" {
		t.Errorf("with systemd: %+v", f)
	}

	sh(t, "echo nameserver 192.0.2.1 >/etc/resolv.conf")
	must(t, syscall.Setuid(65534))
	if user := inspect(); user.Root || user.CanLowerOOMScore || user.NFTables != f.NFTables || user.ResolvConf != "/etc/resolv.conf" {
		t.Errorf("as an ordinary user: %+v", user)
	}
}

func TestKernelAtLeast(t *testing.T) {
	for kernel, want := range map[string]bool{
		"5.13.0": true, "6.1.0-28-cloud-amd64": true, "6.6.51+rpt-rpi-v8": true, "5.15.153.1-microsoft-standard-WSL2": true,
		"5.4.0-200-generic": false, "4.18.0-553.el8_10.x86_64": false, "": false,
	} {
		if got := (Facts{Kernel: kernel}).KernelAtLeast(5, 13); got != want {
			t.Errorf("%q: got %v", kernel, got)
		}
	}
}

func TestModuleLists(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `mkdir /run/lib /run/lib-work; lib=$(readlink -f /lib)
		[ -d /lib/modules ] || mount -t overlay -o lowerdir=$lib,upperdir=/run/lib,workdir=/run/lib-work overlay $lib
		mkdir -p /lib/modules/$(uname -r); cd /lib/modules/$(uname -r)
		echo kernel/a/test-built.ko >modules.builtin
		echo kernel/b/test_loose.ko.xz: kernel/c/test_needed.ko.xz >modules.dep`)
	for name, want := range map[string]ModuleState{
		"test_built": ModuleActive, "test-loose": ModuleLoadable, "test_needed": ModuleAbsent, "test": ModuleAbsent, Overlay: ModuleActive,
	} {
		if got := Module(name); got != want {
			t.Errorf("Module(%q) = %v, want %v", name, got, want)
		}
	}
}
