//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// TestFaultsOfOtherHosts has those that need a node set up in a way of its own.
func TestFaultsOfOtherHosts(t *testing.T) {
	sideBySide(t, 1,
		chapter{"the host's own runtime", faultsOfTheHostsRuntime},
		chapter{"certificates that last for minutes", shortLivedCertificates},
		chapter{"power cuts during repairs", cutRepairs},
		chapter{"only IPv6", onlyIPv6},
		chapter{"crashes, guards, a crowd and a lost state", func(h host) {
			repeatedCrashes(h)
			namedGuards(h)
			crowd(h)
			lostStateWhileRunning(h)
		}},
	)
}

// runOwnContainerd starts one as the host's init would, in the place of any that runs.
// It has Debian's folders, and what a lab host needs besides.
func (h host) runOwnContainerd(systemdCgroup bool) {
	h.t.Helper()
	h.WriteFile("/etc/containerd/config.toml", fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = %t}
`, systemdCgroup), 0o644)
	h.Run("pkill", "-x", "containerd")
	h.awaitNoProcess("containerd")
	h.sh("setsid containerd >>/var/log/containerd.log 2>&1 &")
	h.await("Server", "ctr", "version")
}

func faultsOfTheHostsRuntime(h host) {
	h.runOwnContainerd(true)
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 1, "cgroup-driver", "SystemdCgroup = false")
	h.runOwnContainerd(false)
	h.Must("kubetend", "up", "--bundle", bundle)
	h.startWeb()

	containerd := h.pidOfProgram("containerd")
	h.heals("hung", func() { h.signal("STOP", containerd) }, "containerd hangs", "go on")
	h.equal("the host's containerd", fmt.Sprint(h.pidOfProgram("containerd")), fmt.Sprint(containerd))

	h.runOwnContainerd(true)
	h.awaitProblem("cgroup-driver")

	// The lab has no systemd, so this makes a node that was set up under one.
	h.signal("STOP", h.status().Daemon.PID)
	h.sh(`sed -i 's/"cgroupDriver": "cgroupfs"/"cgroupDriver": "systemd"/' /var/lib/kubetend/state.json
		sed -i 's/^cgroupDriver: cgroupfs/cgroupDriver: systemd/' /var/lib/kubelet/config.yaml; sync -f /`)
	h.reboot()
	h.heals("host-fit", func() { h.runOwnContainerd(false) }, "the cgroup driver is cgroupfs, and kubelet has systemd")
	h.awaitWeb()
}

func shortLivedCertificates(h host) {
	const config = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncertificateValidityPeriod: 4m\n"
	h.want(h.withConfig(config, "up", "--bundle", bundle), 0)
	h.startWeb()
	web := h.sh(webServer)
	served := func() (ends time.Time) {
		for _, c := range decode[struct{ Certificates []certificate }](h, h.Run("kubetend", "certs", "-o", "json")).Certificates {
			if c.Path == pki+"/apiserver.crt" && c.Served == "same" {
				ends = c.NotAfter
			}
		}
		return ends
	}
	for range 2 {
		last := served()
		if time.Until(last) > 4*time.Minute || last.IsZero() {
			h.t.Fatalf("the served certificate ends at %s", last)
		}
		h.within(time.Until(last), "the next certificate to be served in time", func() error {
			if now := served(); !now.After(last) {
				return fmt.Errorf("it ends at %s", now)
			}
			return nil
		})
	}
	h.awaitReady()
	h.equal("repairs of expired files", fmt.Sprint(h.mustListRepairs("files")), "[]")
	h.equal("the web server's process", h.sh(webServer), web)
	h.awaitWeb()
}

func onlyIPv6(h host) {
	h.sh("ip address flush dev eth0 scope global; ip address add fd77::11/64 dev eth0 nodad; ip -6 route add default via fd77::1")
	h.want(h.withConfig("network: {podCIDRs: ['fd44::/56'], serviceCIDRs: ['fd96::/112']}", "up", "--bundle", bundle), 0)
	h.awaitAddress("fd77::11")
	h.startWeb()
	h.awaitWeb()
	h.heals("address", h.script("ip address add fd77::21/64 dev eth0 nodad; ip address delete fd77::11/64 dev eth0"), "fd77::21")
	h.awaitAddress("fd77::21")
	h.awaitWeb()
}

func repeatedCrashes(h host) {
	h.Must("kubetend", "up", "--bundle", bundle)
	for range 4 {
		pid := h.pidOfProgram("kube-apiserver")
		h.signal("KILL", pid)
		h.eventually("the next API server", func() error {
			if now := h.pidOfProgram("kube-apiserver"); now == pid || now == 0 {
				return fmt.Errorf("the process is %d", now)
			}
			return nil
		})
		h.awaitReady()
	}
	// kubelet may be quicker with the first, from which it does not back off.
	if crashes := h.repairs("crash"); strings.Count(fmt.Sprint(crashes), "kube-apiserver has exited (exit status 137)") < 3 {
		h.t.Errorf("the repairs: %v", crashes)
	}
	h.equal("the API server's logs", h.sh("ls /var/log/pods/*/kube-apiserver | wc -l"), "2")

	containerd := h.status().pid("containerd")
	h.sh("truncate -s 99 $(tr '\\0' '\\n' </proc/" + fmt.Sprint(containerd) + "/cmdline | grep -o '/.*toml')")
	h.signal("KILL", containerd)
	h.awaitStatus("another containerd", func(s status) bool { return s.Ready && s.pid("containerd") != containerd && s.pid("containerd") != 0 })
}

func namedGuards(h host) {
	h.create("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}")
	manager := h.sh("cp /bin/sleep /root/NetworkManager; setsid /root/NetworkManager 600 >/dev/null 2>&1 & echo $!")
	h.awaitProblem("network-policy-unenforced")
	h.awaitProblem("network-manager")
	h.want(h.Run("kubetend", "doctor"), 0, "default/closed", "unmanaged-devices")
	h.kubectl("delete", "networkpolicy", "closed")
	h.Must("kill", manager)
	h.awaitNoProblem("network-policy-unenforced")
	h.awaitNoProblem("network-manager")
}

// crowd asks the daemon for work from 200 clients at once, beside watchers that never read.
func crowd(h host) {
	h.equal("the clients that got an answer", h.sh(`
		for i in $(seq 5); do kubetend events --follow >/dev/null 2>&1 & watchers="$watchers $!"; done
		until [ "$(ss -xH | grep -c kubetend/control.sock)" -ge 5 ]; do kubetend status >/dev/null || true; done
		kill -STOP $watchers
		seq 200 | xargs -P200 -n1 sh -c 'kubetend start >/dev/null && echo answered' | wc -l
		kill -KILL $watchers`), "200")
	h.awaitReady()
}

// lostStateWhileRunning takes both copies away from a node whose processes go on.
func lostStateWhileRunning(h host) {
	const files = "cat " + pki + "/ca.key " + manifests + "/*.yaml | sha256sum; pgrep -x 'etcd|kube-apiserver|kubelet'"
	before, daemon, id := h.sh(files), h.status().Daemon.PID, h.clusterID()
	h.sh(fmt.Sprintf("kill -STOP %[1]d; rm /var/lib/kubetend/state.json /var/lib/kubelet/*kubetend*; kill -KILL %[1]d", daemon))
	h.awaitStatus("the same cluster", func(now status) bool { return now.Ready && now.Daemon.PID != daemon && now.Cluster.ID == id })
	h.equal("the cluster's files and processes", h.sh(files), before)
}
