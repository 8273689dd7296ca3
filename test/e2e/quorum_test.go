//go:build lab && e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestClusterUnderFaults(t *testing.T) { eachDriver(t, clusterUnderFaults) }

func clusterUnderFaults(t *testing.T, d driver) {
	d.story(t, 4,
		chapter{"grow", grow},
		chapter{"the first node loses power while every daemon is frozen", failOverFrozen},
		chapter{"all lose power, and return in any order", allLosePower},
		chapter{"a partitioned control plane does no harm", partition},
		chapter{"a reinstalled control plane takes its old place", reinstall},
		chapter{"two of three are lost, and joined again", loseQuorum},
		chapter{"dead nodes are removed, and stay out", removeDead},
	)
}

func failOverFrozen(h host) {
	for n := 1; n <= 4; n++ {
		h.n(n).signal("STOP", h.n(n).status().Daemon.PID)
	}
	failOver(h, "while-frozen")
	for n := 2; n <= 4; n++ {
		h.n(n).sh("kill -CONT $(cat /run/kubetend/daemon.pid)")
		h.n(n).awaitReady()
	}
}

func allLosePower(h host) {
	objects := h.objects()
	for _, order := range [][]int{{4, 3, 2, 1}, {1, 4, 2, 3}} {
		for _, n := range order {
			h.n(n).PowerCut()
		}
		// The first two have to wait for a majority, and must say so.
		for i, n := range order {
			if h.n(n).Boot(); i < 2 {
				h.n(n).awaitStatus("a reason to wait", func(s status) bool { return s.Operation.Name == "start" && len(s.codes()) > 0 })
			}
		}
		for _, n := range order {
			h.n(n).awaitReady()
		}
		h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
		h.equal("objects", h.objects(), objects)
	}
	acrossNodes(h)
}

// memberID identifies the host's member of etcd.
func (h host) memberID() string {
	h.t.Helper()
	return h.sh("busybox wget -qO- http://127.0.0.1:2381/metrics | grep '^etcd_server_id'")
}

func partition(h host) {
	n3 := h.n(3)
	// k3s restarts if it loses a lease, and writes its kubeconfig at every start, so only that file's content counts.
	files := func() string {
		folders := "/etc/kubernetes " + n3.existing("/etc/rancher")
		return n3.sh("find "+folders+` -ignore_readdir_race -name k3s.yaml -exec sha256sum {} + -o -type f -printf '%p %i %T@\n' | sort`) +
			n3.existing("/var/lib/kubetend-aside/*")
	}
	before, member := files(), n3.memberID()
	w := h.n(4).startWriter(h)
	n3.Partition()
	n3.awaitProblem("quorum-lost")
	h.awaitProblem("voter-down")
	h.want(h.n(2).Run("kubetend", "leave", "--yes"), 1, "1 of 2 voters up, 2 needed")
	h.await("Unknown", "kubectl", "get", "node", "n3", "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)

	h.lab.Heal()
	n3.awaitReady()
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	w.finish(n3)
	h.equal("n3's files", files(), before)
	h.equal("n3's member", n3.memberID(), member)
}

// wipe leaves a host as a new installation would, without a word to its cluster.
func (h host) wipe() {
	h.t.Helper()
	h.Partition()
	h.Must("kubetend", "reset", "--yes")
	h.sh("rm -rf /etc/kubetend /var/lib/kubetend-aside; sync")
	h.d.choose(h)
	h.lab.Heal()
}

func reinstall(h host) {
	n3 := h.n(3)
	const identity = "jsonpath={.metadata.uid} {.metadata.labels.theirs} {.spec.podCIDR}"
	h.kubectl("label", "node", "n3", "theirs=kept")
	before := h.kubectl("get", "node", "n3", "-o", identity)
	n3.wipe()
	h.want(n3.join(h.token("control-plane")), 0)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("the Node", h.kubectl("get", "node", "n3", "-o", identity), before)
}

func loseQuorum(h host) {
	survivor, lost := h.n(3), []host{h, h.n(2)}
	h.want(survivor.Run("kubetend", "recover-quorum", "--yes"), 1, "3 of 3 voters up")
	survivor.kubectl("create", "configmap", "last-words")
	objects := survivor.objects()
	for _, node := range lost {
		node.PowerCut()
	}
	survivor.awaitProblem("quorum-lost")
	h.want(survivor.Run("kubetend", "recover-quorum"), 2, "--yes")

	// A recovery that is held up until the others are back gives way to them.
	const point = "recover-quorum/rebuild-datastore:after"
	survivor.Must("kubetend", "debug", "break", "set", point)
	survivor.Must("kubetend", "recover-quorum", "--yes", "--no-wait")
	survivor.awaitStatus("the recovery to be held", func(s status) bool { return s.Operation.Held == point })
	for _, node := range lost {
		node.Boot()
	}
	h.await("ok", "kubectl", "get", "--raw", "/readyz")
	survivor.reboot()
	survivor.Must("kubetend", "debug", "break", "clear", point)
	survivor.awaitStatus("the old epoch", func(s status) bool { return s.Ready && s.Cluster.Epoch == 0 && s.Cluster.Tolerates == 1 })
	for _, node := range lost {
		node.PowerCut()
	}

	r := survivor.Run("kubetend", "recover-quorum", "--yes", "-o", "json")
	if result := decode[struct{ Revision, Epoch int }](h, r); r.Code != 0 || result.Revision == 0 || result.Epoch != 1 {
		h.t.Fatal(r)
	}
	h.equal("objects", survivor.objects(), objects)
	survivor.sh("test -s /var/lib/kubetend-aside/*-recover-quorum" + h.d.etcd + "/snap/db")
	survivor.awaitMembers("n3 n4", "n3")
	survivor.runOn("n4", "after-recovery")

	// Together they would have a quorum of the old cluster.
	for _, node := range lost {
		node.Boot()
	}
	for _, node := range lost {
		node.awaitStatus("a refusal to serve", func(s status) bool { return s.State == "failed" && slices.Contains(s.codes(), "epoch-superseded") })
		h.want(node.Run("pgrep", "-x", "etcd|kube-apiserver|kubelet"), 1)
		node.sh("test -s " + h.d.etcd + "/snap/db")
	}
	token := survivor.token("control-plane")
	h.together(func() labtest.Result { return lost[0].join(token) }, func() labtest.Result { return lost[1].join(token) })
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("objects", h.objects(), objects)
	h.awaitStatus("HA in the new epoch", func(s status) bool { return s.Cluster.Tolerates == 1 && s.Cluster.Epoch == 1 })
}

func removeDead(h host) {
	h.want(h.Run("kubetend", "member", "remove", "n2"), 2, "--yes")
	for _, n := range []int{2, 4} {
		name := fmt.Sprint("n", n)
		h.want(h.Run("kubetend", "member", "remove", name, "--yes"), 1, name+" is alive")
		h.n(n).PowerCut()
		if !h.changed("member", "remove", name, "--yes") || h.changed("member", "remove", name, "--yes") {
			h.t.Error("only the first removal is a change")
		}
	}
	h.awaitProblem("two-voters")
	for _, n := range []int{2, 4} {
		h.n(n).Boot()
		h.n(n).awaitProblem("member-removed")
		h.want(h.n(n).Run("pgrep", "-x", "kubelet"), 1)
	}
	h.awaitMembers("n1 n3", "n1 n3")

	// It had its own cluster before it first joined.
	h.n(2).Must("kubetend", "leave", "--yes")
	h.equal("n2's Secrets", h.n(2).kubectl("get", "secrets", "-o", "name"), "secret/of-n2")
}

func TestTheLastVoterStays(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 2), 1)
	h.Must("kubetend", "up", "--bundle", bundle)
	h.want(h.n(2).join(h.token("control-plane")), 0)
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
	h.n(2).Must("kubetend", "debug", "break", "set", "leave/take-turn")
	h.want(h.n(2).withConfig("join: {standalone: true}", "apply", "--no-wait"), 0)
	h.n(2).awaitStatus("the leave to be held", func(s status) bool { return s.Operation.Held != "" })
	h.Must("kubetend", "leave", "--yes")
	h.n(2).Must("kubetend", "debug", "break", "clear", "--all")
	h.n(2).awaitReady()
	h.n(2).awaitMembers("n2", "n2")
	h.n(2).kubectl("get", "secret", "kept")
	h.n(2).runOn("n2", "uncordoned")
}

// TestRecoveryOnTheOlderEtcd shows that etcd 3.5 opens what kubetend rebuilds.
func TestRecoveryOnTheOlderEtcd(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 2), 1)
	n2 := h.n(2)
	h.Must("kubetend", "up", "--bundle", oldBundle)
	h.want(n2.join(h.token("worker")), 1, current, "v1.33.4", "never ahead")
	h.want(n2.join(h.token("control-plane"), "--bundle", oldBundle), 0, "two voters are not HA")
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
	objects := h.objects()

	// The survivor has to start without a quorum, too.
	h.PowerCut()
	n2.reboot()
	n2.awaitProblem("quorum-lost")
	n2.Must("kubetend", "recover-quorum", "--yes")
	h.equal("objects", n2.objects(), objects)
	n2.reboot()
	n2.awaitReady()
	n2.awaitMembers("n2", "n2")
}
