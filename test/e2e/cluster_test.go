//go:build lab

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestGrowAndShrink(t *testing.T) { growAndShrink(t, kubeadm) }

func growAndShrink(t *testing.T, d driver) {
	d.story(t, 4,
		chapter{"one node becomes three control planes and a worker", grow},
		chapter{"pods reach pods and Services across nodes", acrossNodes},
		chapter{"a worker has only a kubelet's rights", workerRights},
		chapter{"the first node loses power", func(h host) { failOver(h, "after-the-cut") }},
		chapter{"the others leave, and every object stays", shrink},
	)
}

// grow joins n2, which has a cluster of its own, the empty n3, and the worker n4.
func grow(h host) {
	up := func(h host) func() labtest.Result {
		return func() labtest.Result { return h.Run("kubetend", "up", "--bundle", h.bundle()) }
	}
	n2, n3, n4 := h.n(2), h.n(3), h.n(4)
	h.together(up(h), up(n2))
	h.kubectl("create", "secret", "generic", "of-n1", "--from-literal", "a=b")
	n2.kubectl("create", "secret", "generic", "of-n2", "--from-literal", "a=b")
	n2.addHook("note", "")
	controlPlane, worker := h.token("control-plane"), h.token("worker")
	n3.WriteFile("/root/token", controlPlane, 0o600)

	before := h.sh("pgrep -x 'etcd|kube-apiserver|kubelet'")
	w := h.startWriter(h)
	h.together(
		func() labtest.Result { return n2.join(controlPlane) },
		func() labtest.Result {
			return n3.withConfig("join: {tokenFile: /root/token}", "up", "--bundle", h.bundle())
		},
		func() labtest.Result { return n4.Run("kubetend", "up", "--bundle", h.bundle(), "--join", worker) },
	)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	w.finish(n3)
	h.equal("the first node's processes", h.sh("pgrep -x 'etcd|kube-apiserver|kubelet'"), before)
	h.equal("n2's Secrets", n2.kubectl("get", "secrets", "-o", "name"), "secret/of-n1")
	h.equal("the mode of n3's etcd folder", n3.sh("stat -c %a "+h.d.etcd+"/.."), "700")
	h.equal("n2's hooks", n2.hooked(), "note=transition")
	for _, node := range []host{h, n2, n3, n4} {
		node.awaitStatus("a cluster that can lose a node", func(s status) bool {
			return s.Cluster.Tolerates == 1 && len(s.Cluster.Members) == 4 && len(s.codes()) == 0
		})
	}
	if n4.changed("up", "--join", worker) {
		h.t.Error("a second join says that it changed something")
	}
}

func acrossNodes(h host) {
	near, far := h.runOn("n2", "near"), h.runOn("n4", "far")
	h.kubectl("expose", "pod", "near", "--port", "80", "--target-port", "8080")
	h.awaitPage("near", far+":8080", "far")
	h.awaitPage("far", near+":8080", "near")
	h.awaitPage("far", "near.default.svc.cluster.local", "near")
}

func workerRights(h host) {
	worker := h.n(4)
	asKubelet := func(args ...string) labtest.Result {
		return worker.Run(append([]string{"kubectl", "--kubeconfig", h.d.kubelet}, args...)...)
	}
	h.want(asKubelet("label", "node", "n4", "mine=yes"), 0)
	h.want(asKubelet("label", "node", "n1", "mine=yes"), 1, "orbidden")
	h.want(asKubelet("get", "secret", "of-n1"), 1, "orbidden")
	h.want(asKubelet("get", "secrets", "--all-namespaces"), 1, "orbidden")
	h.want(asKubelet("-n", "kube-system", "annotate", "configmap", "kubetend-cluster", "a=b"), 1, "orbidden")
	// A changed label stops no control plane.
	const instance = "jsonpath={.metadata.labels.kubetend\\.io/instance}"
	own := h.kubectl("get", "node", "n3", "-o", instance)
	if own == "" {
		h.t.Fatal("n3 has no instance label")
	}
	h.kubectl("label", "--overwrite", "node", "n3", "kubetend.io/instance=other")
	h.await(own, "kubectl", "get", "node", "n3", "-o", instance)
	if h.d == kubeadm {
		h.equal("the worker's credentials", worker.sh("cd /etc/kubernetes; find . -type f | sort | xargs"), "./kubelet.conf ./pki/ca.crt")
	} else {
		h.want(worker.Run("grep", "-rF", h.sh("cat /var/lib/kubetend/k3s/token"), "/var/lib/kubetend/k3s", "/var/lib/kubetend/state.json", "/etc/rancher"), 1)
		h.want(worker.Run("test", "-e", k3sDir+"/server"), 1)
	}
	h.want(worker.Run("kubetend", "token", "create", "--role", "control-plane"), 1, "control plane")
}

// failOver cuts the first node's power while a client on the worker writes to it.
func failOver(h host, pod string) {
	n2, worker := h.n(2), h.n(4)
	w := worker.startWriter(h)
	if h.d == kubeadm {
		if log := worker.sh("kubetend logs api-proxy | tail -1"); !strings.Contains(log, "relaying to 10.77.0.11:") {
			h.t.Fatalf("the worker does not use the first node: %s", log)
		}
	}
	h.PowerCut()
	w.awaitWrites()
	n2.runOn("n4", pod)
	n2.awaitAPIServers("10.77.0.12 10.77.0.13")
	// With k3s, that is up to its own balancer.
	if gap := w.finish(n2); gap > 20*time.Second && h.d == kubeadm {
		h.t.Errorf("writes stopped for %s", gap)
	}
	h.want(n2.Run("kubetend", "member", "list"), 0, "voter (down)", "2 of 3 voters up; 0 can fail")
	h.Boot()
	h.awaitReady()
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
}

func shrink(h host) {
	n2, n3, n4 := h.n(2), h.n(3), h.n(4)
	objects := h.objects()
	h.want(n2.Run("kubetend", "leave"), 2, "--yes", "its own cluster")
	h.together(
		func() labtest.Result { return n2.Run("kubetend", "leave", "--yes") },
		func() labtest.Result { return n3.withConfig("join: {standalone: true}", "apply") },
		func() labtest.Result { return n4.Run("kubetend", "reset", "--yes") },
	)
	h.awaitMembers("n1", "n1")
	h.awaitAPIServers("10.77.0.11")
	h.equal("objects", h.objects(), objects)
	h.empty("routes to other nodes' pods", h.grep(`10\.244.*via 10\.77`, "ip route"))

	n2.awaitMembers("n2", "n2")
	h.equal("n2's Secrets", n2.kubectl("get", "secrets", "-o", "name"), "secret/of-n2")
	n3.awaitMembers("n3", "n3")
	h.empty("n3's Secrets", n3.kubectl("get", "secrets", "-o", "name"))
	if h.d != kubeadm {
		n4.sh("rm -r /etc/kubernetes")
	}
	n4.wantGone()
}
