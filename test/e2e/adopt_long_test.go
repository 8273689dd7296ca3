//go:build lab && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestAdoptUpgradeRelease(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a stock node is only looked at", stockNode},
		chapter{"adopt restarts no pod", adoptNode},
		chapter{"its settings outlast an upgrade", upgradeAdopted},
		chapter{"release leaves the new programs", func(h host) { h.release("v1.34.3", "/usr/local/bin/kubelet") }},
	)
}

func upgradeAdopted(h host) {
	web := h.sh("pgrep -x httpd")
	h.Must("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle)
	h.awaitVersions("v1.34.3", newEtcd)
	h.wantCustomSettings()
	if !h.storesInClear("adopted") {
		h.t.Error("the upgrade has encrypted an adopted cluster")
	}
	h.equal("the web server's process", h.sh("pgrep -x httpd"), web)
}

func TestAdoptingACluster(t *testing.T) {
	var before [3]string
	story(t, labtest.Start(t, 3),
		chapter{"two control planes and a worker are adopted in turn", func(h host) {
			for n := 1; n <= 3; n++ {
				h.n(n).asStock("v1.34.3")
			}
			join := h.sh("stock found v1.34.3")
			worker, _, _ := strings.Cut(join, " --control-plane")
			h.n(2).sh("stock load v1.34.3; " + join)
			h.n(3).sh("stock load v1.34.3; " + worker)
			h.await("3/3", "kubectl", "-n", "kube-system", "get", "daemonset", "kube-proxy", "-o", "jsonpath={.status.numberReady}/3")
			h.awaitPods()
			for n := 1; n <= 3; n++ {
				before[n-1] = h.n(n).processes()
				h.n(n).endStockLoop()
			}
			h.want(h.n(3).Run("kubetend", "adopt"), 1, "adopt those first")
			for n := 1; n <= 3; n++ {
				h.n(n).Must("kubetend", "adopt")
			}
			const key = "cat /etc/kubernetes/pki/secrets-encryption.json"
			h.equal("the second key for Secrets", h.n(2).sh(key), h.sh(key))
			h.want(h.n(3).Run("kubetend", "member", "list"), 0, "n1", "n2", "n3")
		}},
		chapter{"and released", func(h host) {
			for n := 3; n >= 1; n-- {
				h.n(n).Must("kubetend", "release")
			}
			for n := 1; n <= 3; n++ {
				h.equal("the pods' processes", h.n(n).processes(), before[n-1])
			}
			h.wantReleased()
		}},
	)
}

func TestReleasingKubetendsOwnNode(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"clients leave the proxy", func(h host) {
			h.Must("kubetend", "up", "--bundle", bundle)
			h.startWeb()
			const kept = "pgrep -x 'httpd|etcd|kube-apiserver|coredns'"
			before := h.sh(kept)
			h.want(h.Run("kubetend", "release"), 0, "containerd --config /etc/kubetend/released/")
			h.wantReleased()
			h.awaitWeb()
			h.equal("the pods' processes", h.sh(kept), before)
		}},
		chapter{"it is adopted again, by a daemon that dies on the way", func(h host) {
			h.Must("kubetend", "debug", "break", "set", "adopt/start-kubelet")
			h.Must("kubetend", "adopt", "--no-wait")
			h.awaitHold("adopt/start-kubelet")
			h.signal("KILL", h.status().Daemon.PID)
			h.Must("kubetend", "debug", "break", "clear", "--all")
			h.awaitReady()
			h.awaitWeb()
		}},
		chapter{"a refusal without a daemon does nothing else", func(h host) {
			h.Must("kubetend", "stop")
			// Without this file, the lab's init starts no other.
			h.sh("rm /run/kubetend/daemon.pid")
			h.signal("TERM", h.status().Daemon.PID)
			h.awaitProblem("daemon-down")
			r := h.Run("kubetend", "release")
			h.want(r, 1, "cannot-release", "it is stopped")
			if strings.Contains(r.Stdout+r.Stderr, "stop-kubelet") {
				h.t.Errorf("it has run steps: %s", r)
			}
		}},
	)
}

func TestAdoptingK3s(t *testing.T) {
	story(t, labtest.Start(t, 1),
		bareChapter("a server keeps its settings and its pods", func(b bare) {
			b.install("v1.34.3")
			b.configure("token: open-sesame\nkubelet-arg: [max-pods=77]\n")
			b.up("server --cluster-cidr 10.50.0.0/16 --tls-san=k3s.test")
			b.awaitNode("n1")
			b.startWeb()
			web := b.sh("pgrep -x httpd")

			b.want(b.Run("kubetend", "up"), 1, "kubetend adopt")
			b.want(b.Run("kubetend", "adopt"), 0, "distribution: k3s", "10.50.0.0/16", "max-pods=77", "k3s.test")
			b.want(b.Run("kubetend", "backup", "list"), 0, "before-adopt")
			b.awaitWeb()
			b.Must("kubetend", "release")
			b.await("77", "kubectl", "get", "node", "n1", "-o", "jsonpath={.status.capacity.pods}")
			b.wantReleased()
			b.equal("the web server's process", b.sh("pgrep -x httpd"), web)
		}),
	)
}
