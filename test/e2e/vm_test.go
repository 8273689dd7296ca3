//go:build lab && e2e && vm

package e2e

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// startVM returns a machine that has the first of the two packages that 'make e2e-vm' builds.
func startVM(t *testing.T) labtest.VM {
	usualTimeout, usualPause := waitTimeout, pollInterval
	// Under emulation, each look takes CPU time that the node needs.
	waitTimeout, pollInterval = 10*time.Minute, 3*time.Second
	t.Cleanup(func() { waitTimeout, pollInterval = usualTimeout, usualPause })

	vm := labtest.StartVM(t)
	hostOf(t, vm.Lab, 1).installPackage("0.0.1")
	return vm
}

func (h host) installPackage(version string) {
	h.t.Helper()
	deb, err := os.ReadFile("../../bin/dist/kubetend_" + version + "_linux_amd64.deb")
	if err != nil {
		h.t.Fatal(err)
	}
	h.WriteFile("/root/kubetend.deb", string(deb), 0o644)
	h.sh("dpkg -i /root/kubetend.deb; sync")
	h.want(h.Run("kubetend", "version"), 0, version)
}

// unit returns whether a unit is enabled, and whether it is active.
func (h host) unit(name string) string {
	h.t.Helper()
	return h.sh(fmt.Sprintf("echo $(systemctl is-enabled %[1]s) $(systemctl is-active %[1]s)", name))
}

func TestVMWithItsOwnContainerd(t *testing.T) {
	story(t, startVM(t).Lab,
		chapter{"up enables the package's unit", upUnderSystemd},
		chapter{"a restart of the unit restarts nothing else", func(h host) {
			h.replacesDaemon(func() { h.Must("systemctl", "restart", "kubetend") })
		}},
		chapter{"nor does an upgrade of the package", func(h host) {
			h.replacesDaemon(func() { h.installPackage("0.0.2") })
			h.want(h.Run(fmt.Sprintf("/proc/%d/exe", h.status().Daemon.PID), "version"), 0, "0.0.2")
		}},
		chapter{"the watchdog replaces a daemon that hangs", func(h host) {
			h.replacesDaemon(func() {
				h.signal("STOP", h.status().Daemon.PID)
				h.await("Watchdog timeout", "journalctl", "_PID=1", "UNIT=kubetend.service")
			})
			h.want(h.Run("cat", "/var/log/kubetend/crash.log"), 0, "SIGABRT", "goroutine ")
		}},
		chapter{"a hard power-off", powerCutAfterPodStart},
		chapter{"a shutdown, and swap is on at the next boot", swapReturns},
		chapter{"reset leaves the host its containerd", resetUnderSystemd},
	)
}

func upUnderSystemd(h host) {
	h.equal("the cgroups", h.sh("stat -fc %T /sys/fs/cgroup"), "cgroup2fs")
	h.equal("the unit", h.unit("kubetend"), "disabled inactive")
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "The node is ready")
	h.equal("the unit", h.unit("kubetend"), "enabled active")
	h.await("StatusText=ready", "systemctl", "show", "kubetend")
	h.equal("the only containerd", h.sh("pgrep -x containerd"), h.sh("systemctl show containerd -P MainPID"))
	h.startWeb()
	h.awaitWeb()
	h.awaitPods()
	h.await("", "kubetend", "doctor")
}

// replacesDaemon wants action to bring a new daemon, and to leave its children and the pods alone.
func (h host) replacesDaemon(action func()) {
	h.t.Helper()
	before, processes := h.status(), h.processes()
	action()
	after := h.awaitStatus("a new daemon", func(s status) bool { return s.Ready && s.Daemon.PID != before.Daemon.PID })
	h.equal("the unit's process", h.sh("systemctl show kubetend -P MainPID"), strconv.Itoa(after.Daemon.PID))
	h.equal("children", after.children(), before.children())
	h.equal("the pods' processes", h.processes(), processes)
}

func swapReturns(h host) {
	h.sh("fallocate -l 256M /swap; chmod 600 /swap; mkswap /swap; echo '/swap none swap sw 0 0' >>/etc/fstab")
	h.ShutDown()
	h.Boot()
	h.awaitReady()
	h.awaitProblem("swap")
	h.want(h.Run("swapon", "--show"), 0, "/swap")
	h.awaitWeb()
}

func resetUnderSystemd(h host) {
	h.Must("kubetend", "reset", "--yes")
	h.await("inactive", "systemctl", "show", "kubetend", "-P", "ActiveState")
	h.equal("kubetend's unit", h.unit("kubetend"), "disabled inactive")
	h.equal("containerd's unit", h.unit("containerd"), "enabled active")
	h.empty("containers", h.sh("ctr -n k8s.io containers list -q"))
	// What remains is the host's own.
	h.sh("dpkg --purge kubetend; systemctl stop containerd; rm -r /var/lib/containerd")
	h.wantGone()
}

func TestVMWithNoRuntime(t *testing.T) {
	vm := startVM(t)
	later := time.Now().Add(400 * day)
	story(t, vm.Lab,
		chapter{"up brings containerd 2", func(h host) {
			h.sh("dpkg --purge containerd runc containernetworking-plugins; rm -rf /var/lib/containerd /run/containerd; sync")
			h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "The node is ready")
			h.want(h.Run("kubectl", "get", "nodes", "-o", "jsonpath={..containerRuntimeVersion}"), 0, "containerd://2.")
			h.startWeb()
			h.awaitWeb()
			h.awaitPods()
			h.want(h.Run("cat", "/var/lib/kubelet/config.yaml"), 0, "cgroupDriver: systemd")
			h.equal("its OOM score", h.sh("cat /proc/$(pgrep -x containerd)/oom_score_adj"), "-999")
		}},
		chapter{"a restart of the unit restarts nothing else", func(h host) {
			h.replacesDaemon(func() { h.Must("systemctl", "restart", "kubetend") })
		}},
		chapter{"a boot 400 days later", func(h host) {
			vm.SetClock(later)
			h.reboot()
			h.awaitReady()
			h.wantFresh()
			h.awaitWeb()
		}},
		chapter{"a boot in 1970 waits for the time", func(h host) {
			const certificates = "cat " + pki + "/*.crt /etc/kubernetes/*.conf | sha256sum"
			// systemd moves the clock on to this file's date, or else to that of its own build.
			h.sh("touch -d @0 /usr/lib/clock-epoch; sync")
			before, left := h.sh(certificates), h.sh("date +%s")
			vm.SetClock(time.Unix(0, 0).Add(day))
			h.reboot()
			h.equal("the year", h.sh("rm /usr/lib/clock-epoch; date +%Y"), "1970")
			h.awaitProblem("clock-behind")
			h.equal("the certificates", h.sh(certificates), before)
			h.Must("date", "-s", "@"+left)
			h.awaitReady()
			h.awaitWeb()
		}},
		chapter{"or takes the last that it saw", func(h host) {
			h.apply("host: {advanceClock: true}")
			h.sh("sync")
			h.reboot()
			h.awaitReady()
			h.want(h.Run("kubetend", "events"), 0, "is set to the last time seen", "dated later than the clock")
			h.awaitWeb()
		}},
		chapter{"reset", func(h host) {
			h.Must("kubetend", "reset", "--yes")
			h.wantGone()
			h.equal("the unit", h.unit("kubetend"), "disabled inactive")
		}},
	)
}
