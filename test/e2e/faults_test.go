//go:build lab && e2e

package e2e

import (
	"fmt"
	"testing"
)

const (
	pki       = "/etc/kubernetes/pki"
	manifests = "/etc/kubernetes/manifests"
)

// faults runs chapters that each begin and end with ready nodes, so that one
// that fails need not end the rest.
func (d driver) faults(t *testing.T, nodes int, first chapter, rest ...chapter) {
	d.story(t, nodes, first, chapter{"then", func(h host) {
		for _, c := range rest {
			passed := h.t.Run(c.name, func(t *testing.T) {
				h := hostOf(t, h.lab, 1)
				h.d = d
				c.run(h)
			})
			if !passed {
				h.want(h.Run("kubetend", "wait", "--timeout", "45s"), 0)
			}
		}
	}})
}

func TestFaultsOfTheHost(t *testing.T) {
	kubeadm.faults(t, 1,
		chapter{"a host with no network, a local resolver, an odd name, a proxy and leftovers", awkwardHost},
		chapter{"the link comes up late", lateLink},
		chapter{"the proxy gets only the pulls", proxyGetsPulls},
		chapter{"a new address, while running and across a boot", newAddress},
		chapter{"the lease is lost, and comes back", lostLease},
		chapter{"swap, a port and a firewall", hostGuards},
		chapter{"a repair that does not help stops at its budget", budget},
		chapter{"the clock steps back", clockStepsBack},
		chapter{"the disk fills up", diskFills},
	)
}

const awkward = `proxy: {https: "http://127.0.0.1:3128"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
evictionPressureTransitionPeriod: 5s
`

func awkwardHost(h host) {
	h.sh(`hostname Edge-01; ip address flush dev eth0; echo nameserver 127.0.0.1 >/etc/resolv.conf
		mkdir -p /data /var/lib/kubelet/pods/old/volumes/csi/mount; echo precious >/data/file; mount --bind /data /var/lib/kubelet/pods/old/volumes/csi/mount
		echo '{"policyName":"static"}' >/var/lib/kubelet/cpu_manager_state; echo scratch >/var/lib/kubelet/pods/old/notes`)
	h.want(h.withConfig(awkward, "up", "--bundle", bundle), 0, "leftovers")
	h.want(h.Run("kubectl", "get", "nodes", "-o", "wide"), 0, "edge-01", "192.0.0.8")
	h.equal("the leftovers", h.sh("cat /data/file /var/lib/kubetend-aside/*/var/lib/kubelet/pods/old/notes"), "precious\nscratch")
	h.empty("their mounts", h.grep("/pods/old/", "cat /proc/mounts"))
	h.startWeb()
	h.awaitWeb()
	h.await("greetings", "timeout", "5", "busybox", "wget", "-qO-", "http://"+h.kubectl("get", "service", "web", "-o", "jsonpath={.spec.clusterIP}"))
}

// awaitNoProcess waits until no process has a name that the pattern matches in full.
func (h host) awaitNoProcess(pattern string) {
	h.t.Helper()
	h.eventually("the end of "+pattern, func() error {
		if running := h.pgrep("-ax", pattern); running != "" {
			return fmt.Errorf("these still run: %s", running)
		}
		return nil
	})
}

func (h host) awaitAddress(address string) {
	h.t.Helper()
	h.awaitStatus("the address "+address, func(s status) bool { return s.Ready && s.Address == address })
	h.await(address+" ", "kubectl", "--request-timeout=5s", "get", "node", h.status().Name, "-o", "wide")
}

const linkUp = "ip address add 10.77.0.11/24 dev eth0; ip route add default via 10.77.0.1"

func lateLink(h host) {
	objects := h.objects()
	h.heals("address", h.script(linkUp), "10.77.0.11")
	h.awaitAddress("10.77.0.11")
	h.heals("host-fit", h.script("hostname renamed; echo nameserver 10.77.0.1 >/etc/resolv.conf; sync /etc/resolv.conf"), "/etc/resolv.conf")
	h.awaitNoProblem("resolver")
	h.empty("what is left", h.grep("192.0.0.8", "ip address"))
	h.equal("the Nodes", h.kubectl("get", "nodes", "-o", "name"), "node/edge-01")
	h.equal("objects", h.objects(), objects)
	h.awaitWeb()
}

func proxyGetsPulls(h host) {
	h.WriteFile("/root/stub", "#!/bin/sh\nread -r request\necho \"$request\" >>/root/asked\nprintf 'HTTP/1.1 403 Forbidden\\r\\n\\r\\n'\n", 0o755)
	stub := h.sh("setsid busybox nc -ll -p 3128 -e /root/stub >/dev/null 2>&1 & echo $!")
	h.kubectl("run", "pulled", "--image", "images.lab.test/none")
	h.await("CONNECT images.lab.test", "cat", "/root/asked")
	h.awaitWeb()
	h.kubectl("logs", "deployment/web")
	h.empty("other requests", h.sh("sed /images.lab.test/d /root/asked"))
	h.kubectl("delete", "pod", "pulled", "--now")
	h.Must("kill", stub)
}

func newAddress(h host) {
	objects := h.objects()
	h.heals("address", func() { h.SetAddress("10.77.0.61") }, "10.77.0.61")
	h.awaitAddress("10.77.0.61")
	h.awaitWeb()
	h.PowerCut()
	h.SetAddress("10.77.0.11")
	h.Boot()
	h.awaitAddress("10.77.0.11")
	h.awaitAPIServers("10.77.0.11")
	h.equal("objects", h.objects(), objects)
	h.awaitWeb()
}

func lostLease(h host) {
	h.heals("own-routes", h.script("ip address flush dev eth0"), "no link")
	h.awaitWeb()
	h.heals("own-routes", h.script(linkUp), "again")
	h.equal("the address's link", h.sh("ip -o address | grep 10.77.0.11/ | cut -d' ' -f2"), "eth0")
}

func hostGuards(h host) {
	h.Must("kubetend", "stop")
	squatter := h.sh("setsid busybox httpd -f -p 10250 >/dev/null 2>&1 & echo $!")
	h.await(":10250", "ss", "-ltn")
	h.want(h.Run("kubetend", "start"), 1, "10250", "busybox")
	h.Must("kill", squatter)
	h.awaitReady()

	// In the lab, this is an ordinary file.
	h.sh(`echo /swapfile file 1024 0 -2 >>/proc/swaps; mkdir -p /etc/ufw; echo ENABLED=yes >/etc/ufw/ufw.conf`)
	h.awaitProblem("swap")
	h.want(h.Run("kubetend", "doctor"), 0, "swapoff -a", "ufw route allow from 10.244.0.0/16")
	h.sh("head -1 /proc/swaps >/tmp/swaps; cat /tmp/swaps >/proc/swaps; rm -r /etc/ufw")
	h.heals("pod-network", h.script("nft flush ruleset"))
	h.sh("nft list table ip kubetend | grep masquerade")
	h.awaitNoProblem("swap")
	h.awaitNoProblem("firewall")
	h.awaitWeb()
}

func budget(h host) {
	vandal := h.sh("setsid sh -c 'for i in $(seq 600); do nft delete table ip kubetend; sleep 0.5; done' >/dev/null 2>&1 & echo $!")
	h.awaitProblem("repair-budget-spent")
	h.want(h.Run("kubetend", "doctor"), 0, "pod-network-rules-lost", "tried 5 times")
	h.Must("kill", vandal)
	h.want(h.Run("nft", "list", "table", "ip", "kubetend"), 1)
	h.Must("kubetend", "up")
	h.await("masquerade", "nft", "list", "table", "ip", "kubetend")
	h.awaitNoProblem("repair-budget-spent")

	h.apply("repairs: {disabled: [pod-network]}\n" + awkward)
	h.sh("nft delete table ip kubetend")
	h.await("repairs.disabled has pod-network", "kubetend", "status")
	h.apply("repairs: {disabled: []}\n" + awkward)
	h.await("masquerade", "nft", "list", "table", "ip", "kubetend")
}

// clockStepsBack moves the record on, which is the same to the node.
func clockStepsBack(h host) {
	const leaf = pki + "/front-proxy-client.crt"
	h.sh("date -u -d '+10 hours' +%FT%TZ >/var/lib/kubetend/last-time")
	h.awaitProblem("clock-behind")
	before := h.sh("cat " + leaf)
	h.want(h.Run("kubetend", "certs", "renew"), 1, "clock-behind")
	h.equal("the certificate", h.sh("cat "+leaf), before)
	if !h.changed("clock", "forget") || h.changed("clock", "forget") {
		h.t.Error("only the first 'clock forget' is a change")
	}
	h.awaitNoProblem("clock-behind")
	h.Must("kubetend", "certs", "renew")
	if h.sh("cat "+leaf) == before {
		h.t.Error("the certificate is still the old one")
	}
	h.wantFresh()
}

func diskFills(h host) {
	h.kubectl("create", "configmap", "before-full")
	// The space is only reserved, so the machine's own disk does not fill.
	h.sh(`for size in 8G 1G 64M 1M 4K; do while fallocate -l $size /filler-$((n=n+1)) 2>/dev/null; do :; done; done`)
	h.awaitProblem("disk-full")
	h.Run("kubetend", "backup", "create")
	kubelet := h.childPID("kubelet")
	h.signal("KILL", h.status().Daemon.PID)
	h.awaitProblem("disk-full")
	h.await("True", "kubectl", "get", "nodes", "-o", `jsonpath={..conditions[?(@.type=="DiskPressure")].status}`)
	h.equal("kubelet", fmt.Sprint(h.status().pid("kubelet")), fmt.Sprint(kubelet))

	h.sh("rm /filler-*")
	h.awaitNoProblem("disk-full")
	h.awaitReady()
	h.kubectl("get", "configmap", "before-full")
	h.want(h.Run("kubetend", "backup", "verify", h.backUp()), 0)
	h.awaitWeb()
}
