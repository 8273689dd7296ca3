//go:build lab && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

const hostSettings = `
host:
  hostname: Edge-01
  interface: {name: eth0, address: 10.77.0.50/24, gateway: 10.77.0.1}
  dns: {servers: [10.77.0.1], search: [plant.test]}
  waitFor: {mounts: [/var/lib/kubetend]}
`

func TestHostSettings(t *testing.T) {
	const mount = "mkdir -p /disk /var/lib/kubetend; mount --bind /disk /var/lib/kubetend"
	story(t, labtest.Start(t, 1),
		chapter{"are applied once the storage is there", func(h host) {
			config := hostSettings + "network: {address: 10.77.0.50}\n"
			h.want(h.withConfig(config, "up", "--bundle", bundle, "--timeout", "1s"), 3, "waiting for", "/var/lib/kubetend")
			h.sh(mount)
			// The bundle's medium goes as soon as the node is up.
			h.sh("cp " + bundle + " /root/usb.tar")
			h.want(h.withConfig(config+"artifacts: {bundle: /root/usb.tar}", "up"), 0)
			h.sh("rm /root/usb.tar")
			h.equal("the host name", h.sh("hostname"), "Edge-01")
			h.want(h.Run("cat", "/etc/resolv.conf"), 0, "plant.test")
			h.want(h.Run("kubectl", "get", "node", "edge-01", "-o", "wide"), 0, "10.77.0.50")
			h.startWeb()
		}},
		chapter{"a late disk is waited for", func(h host) {
			h.reboot()
			// The lab's init looks for the state, which is on the missing disk.
			h.sh("setsid kubetend run >/var/log/console.log 2>&1 &")
			h.awaitProblem("storage-awaited")
			h.empty("the mount point", h.sh("ls -A /var/lib/kubetend"))
			h.sh(mount)
			h.awaitReady()
			h.awaitWeb()
		}},
		chapter{"the address can be changed", func(h host) {
			h.apply(strings.Replace(hostSettings, "[plant.test]", "[plant.test, new.test]", 1) + "network: {address: 10.77.0.11}\n")
			h.want(h.Run("cat", "/etc/resolv.conf"), 0, "new.test")
			h.await("10.77.0.11", "kubectl", "get", "node", "edge-01", "-o", "wide")
			h.await("10.77.0.11", "kubectl", "get", "endpointslice", "kubernetes")
			h.awaitWeb()
		}},
		chapter{"reset works without a daemon", func(h host) {
			// Without this file, the lab's init starts no other.
			h.sh("rm /run/kubetend/daemon.pid")
			h.signal("TERM", h.status().Daemon.PID)
			h.awaitProblem("daemon-down")
			h.want(h.Run("kubetend", "doctor"), 0, "daemon-down")
			h.Must("kubetend", "reset", "--yes")
			h.sh("umount /var/lib/kubetend; rmdir /var/lib/kubetend /disk")
			h.wantGone()
			h.want(h.Run("grep", "plant.test", "/etc/resolv.conf"), 1)
		}},
	)
}

func TestHoldingANodeBack(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"up with no config", upWithNoConfig},
		chapter{"crashes are repaired without hooks", crashes},
		chapter{"a required hook blocks the start", requiredHook},
		chapter{"stop holds across a reboot", stopAndStart},
	)
}

func TestTheHostsOwnRuntime(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	// Debian's package of containerd only suggests that of the plugins.
	h.sh("rm -r /usr/lib/cni")
	h.runOwnContainerd(false)
	containerd := h.sh("pgrep -x containerd")
	h.want(h.Run("kubetend", "doctor"), 0, "only the host's runtime may know a way")

	h.Must("kubetend", "up", "--bundle", bundle)
	h.await("containerd 1.6", "kubetend", "status")
	if pid := h.status().pid("containerd"); pid != 0 {
		t.Errorf("kubetend runs a containerd of its own as %d", pid)
	}
	h.startWeb()
	h.awaitWeb()

	h.Must("kubetend", "reset", "--yes")
	h.equal("the host's containerd", h.sh("pgrep -x containerd"), containerd)
	h.empty("its containers and images", h.sh("ctr -n k8s.io containers list -q; ctr -n k8s.io images list -q"))
	h.want(h.Run("ls", "-d", "/usr/lib/cni"), 2)
}

func TestAnotherToolsClusterIsLeftAlone(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	h.WriteFile("/var/lib/etcd/member/snap/db", "theirs", 0o600)
	h.WriteFile("/etc/kubernetes/manifests/etcd.yaml", "theirs", 0o600)
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 1, "foreign-node", "/var/lib/etcd/member")
	h.want(h.Run("test", "-e", "/var/lib/kubetend"), 1)

	h.sh("setsid kubetend run >/var/log/console.log 2>&1 &")
	h.awaitProblem("foreign-node")
	h.Must("kubetend", "reset", "--yes")
	h.equal("their files", h.sh("cat /var/lib/etcd/member/snap/db /etc/kubernetes/manifests/etcd.yaml"), "theirstheirs")
}

func TestDualStack(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	h.sh("ip address add fd77::11/64 dev eth0 nodad; ip -6 route add default via fd77::1")
	h.want(h.withConfig("network: {podCIDRs: [10.244.0.0/16, 'fd44::/56'], serviceCIDRs: [10.96.0.0/12, 'fd96::/112']}", "up", "--bundle", bundle), 0)
	h.startWeb()
	h.kubectl("patch", "service", "web", "-p", `{"spec":{"ipFamilyPolicy":"RequireDualStack"}}`)
	address := h.kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIPs[1]}")
	h.await("greetings", "kubectl", "exec", "deployment/client", "--", "timeout", "5", "wget", "-qO-", "http://["+address+"]")
}
