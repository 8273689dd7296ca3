//go:build lab && e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The scenarios in this file bring about the faults from the field that take more than one node.

func TestFaultsOfAWorker(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		d.faults(t, 3, chapter{"up", upWithAWorker},
			chapter{"pods cannot reach those of other nodes", peersUnreachable},
			chapter{"the Node is deleted by mistake", deletedNode},
			chapter{"a disk turns read-only", readOnlyDisk},
			chapter{"both copies of the state are lost", func(h host) { h.n(2).loseState("rm", h) }},
			chapter{"the disk is copied", copiedDisk(2)},
			chapter{"the control plane's address changes and changes back", addressChangesBack},
			chapter{"a pod that names the node does not hold up its leave", pinnedPods},
		)
	})
}

func upWithAWorker(h host) {
	upWithWeb(h)
	h.want(h.n(2).join(h.token("worker")), 0)
	h.awaitPage("deployment/client", h.runOn("n2", "far")+":8080", "far")
}

func peersUnreachable(h host) {
	const pods = "{ 10.42.0.0/16, 10.244.0.0/16 }"
	n2 := h.n(2)
	fault, cure := n2.dropping("forward", "ip saddr "+pods+" ip daddr "+pods+" meta l4proto tcp")
	n2.names("peer-pods-unreachable", fault, cure, "n1")
	h.awaitReady()
	// A lost peer is no fault of this node.
	n2.PowerCut()
	h.awaitStatus("the cluster to notice", func(s status) bool {
		if !s.Ready && s.Problems[0].Code == "peer-pods-unreachable" {
			h.t.Fatalf("%+v", s)
		}
		return strings.Contains(h.kubectl("get", "node", "n2"), "NotReady")
	})
	h.awaitReady()
	n2.Boot()
	n2.awaitReady()
}

func deletedNode(h host) {
	far := func() string { return h.kubectl("get", "pod", "far", "-o", "jsonpath={.status.podIP} {..containerID}") }
	h.await("True", "kubectl", "get", "pod", "far", "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
	before := far()
	h.kubectl("delete", "node", "n2")
	h.await("True", "kubectl", "get", "node", "n2", "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
	h.n(2).awaitReady()
	h.awaitPage("deployment/client", strings.Fields(before)[0]+":8080", "far")
	h.equal("the pod", far(), before)
	h.runOn("n2", "afterwards")
	// It also returns if it was off meanwhile.
	h.n(2).PowerCut()
	h.kubectl("delete", "node", "n2")
	h.n(2).Boot()
	h.n(2).awaitReady()
}

func readOnlyDisk(h host) {
	n2 := h.n(2)
	n2.names("disk-read-only", n2.script("mount --rbind /var/lib/kubelet/pods /var/lib/kubelet/pods; mount -o remount,bind,ro /var/lib/kubelet/pods"), func() {
		h.await("SchedulingDisabled", "kubectl", "get", "node", "n2")
		h.kubectl("create", "deployment", "spread", "--image", busybox, "--replicas", "4", "--", "sleep", "86400")
		h.kubectl("wait", "--for=condition=Available", "deployment/spread", "--timeout", waitTimeout.String())
		h.kubectl("delete", "deployment", "spread")
		n2.sh("mount -o remount,bind,rw /var/lib/kubelet/pods")
	}, "/var/lib/kubelet/pods")
	h.awaitWithout("SchedulingDisabled", "kubectl", "get", "node", "n2")
	h.runOn("n2", "again")
}

// copiedDisk boots the last host from a copy of a node's files. It gets its programs from the same bundle.
func copiedDisk(node int) func(host) {
	return func(h host) {
		original, spare := h.n(node), h.n(len(h.status().Cluster.Members)+1)
		facts := func() string {
			return h.kubectl("get", "node", original.Name, "-o", "jsonpath={.metadata.uid} {..bootID} {..addresses}") + h.Must("kubetend", "member", "list")
		}
		before := facts()
		files := original.sh(`cd /; tar -c --exclude=var/lib/kubetend/artifacts --exclude=var/lib/kubelet/pods --exclude=containerd --exclude=k3s/data --warning=none \
			$(ls -d etc/kubernetes etc/rancher var/lib/kubelet var/lib/kubetend var/lib/etcd var/lib/rancher 2>/dev/null) | gzip -1 | base64 || test $? = 1`)
		spare.want(spare.Input(files, shell("base64 -d | tar -xzC /; sync -f /var")...), 0)
		spare.reboot()
		spare.leadsWith("identity-in-use", original.status().Address, "kubetend reset")
		h.equal("the original", facts(), before)
		spare.Must("kubetend", "reset", "--yes")
		h.equal("the original after the copy's reset", facts(), before)
		original.awaitReady()
	}
}

func addressChangesBack(h host) {
	n2 := h.n(2)
	h.SetAddress("10.77.0.21")
	h.awaitAddress("10.77.0.21")
	n2.want(n2.join(h.token("worker")), 0)
	h.SetAddress("10.77.0.11")
	h.awaitAddress("10.77.0.11")
	n2.awaitStatus("the way back", func(s status) bool {
		return s.Ready && strings.Contains(n2.Must("kubetend", "member", "list"), "10.77.0.11")
	})
	// A disk that moves to other hardware has no rival.
	n2.PowerCut()
	n2.SetAddress("10.77.0.22")
	n2.Boot()
	h.await("10.77.0.22", "kubectl", "get", "node", "n2", "-o", "wide")
	n2.awaitReady()
}

// pinnedTo runs a Deployment whose pods bypass the scheduler.
func (h host) pinnedTo(node string) {
	h.t.Helper()
	h.kubectl("create", "deployment", "pinned", "--image", busybox, "--replicas", "0", "--", "sleep", "86400")
	h.kubectl("patch", "deployment", "pinned", "-p", `{"spec": {"replicas": 1, "template": {"spec": {"terminationGracePeriodSeconds": 1, "nodeName": "`+node+`"}}}}`)
}

func pinnedPods(h host) {
	h.pinnedTo("n2")
	h.kubectl("wait", "--for=condition=Available", "deployment/pinned", "--timeout", waitTimeout.String())
	h.n(2).Must("kubetend", "leave", "--yes", "--timeout", waitTimeout.String())
	h.equal("the Nodes", h.kubectl("get", "nodes", "-o", "name"), "node/n1")
}

func TestFieldFaultsOfVoters(t *testing.T) {
	kubeadm.faults(t, 4,
		chapter{"a voter whose address is the second in its subnet joins", upWithSecondAddress},
		chapter{"a tie-breaker keeps off pods that bypass its cordon", tieBreakerStaysEmpty},
		chapter{"the API proxy passes over a server that has lost its etcd", serverLosesEtcd},
		chapter{"status leads with the lost quorum, and forgets a refused leave", causeComesFirst},
		chapter{"the quota is raised", quotaIsRaised},
		chapter{"both copies of the state are lost", func(h host) { h.n(3).loseState("rm", h); h.awaitMembers("n1 n2 n3", "n1 n2 n3") }},
		chapter{"a voter's disk is copied", copiedDisk(1)},
		chapter{"a pending change of config does not hold back a new address", addressBeforeConfig},
	)
}

func upWithSecondAddress(h host) {
	n2, n3 := h.n(2), h.n(3)
	h.want(h.withConfig(smallQuota, "up", "--bundle", h.bundle()), 0)
	n2.sh("ip address add 10.77.0.52/24 dev eth0")
	n2.WriteFile(configFile, header+"network: {address: 10.77.0.52}\n", 0o600)
	n2.want(n2.join(h.token("control-plane")), 0)
	n3.WriteFile(configFile, header+"role: tie-breaker\n", 0o600)
	n3.want(n3.join(h.token("control-plane")), 0)
	h.awaitMembers("n1 n2 n3", "n1 n2 n3")
}

func tieBreakerStaysEmpty(h host) {
	h.kubectl("run", "intruder", "--image", busybox, "--overrides", `{"spec": {"nodeName": "n3", "terminationGracePeriodSeconds": 1}}`, "--", "sleep", "86400")
	h.awaitWithout("intruder", "kubectl", "get", "pods")
}

func serverLosesEtcd(h host) {
	w := h.startWriter(h)
	fault, cure := h.dropping("input", "tcp sport 2380")
	fault()
	h.sh("nft add rule inet fault c tcp dport 2380 drop")
	h.awaitStatus("the node to notice", func(s status) bool { return !s.Ready })
	w.awaitWrites()
	cure()
	h.awaitReady()
	w.finish(h)
}

func causeComesFirst(h host) {
	n2, n3 := h.n(2), h.n(3)
	n3.PowerCut()
	h.awaitProblem("voter-down")
	h.want(h.Run("kubetend", "leave", "--yes"), 1, "would-break-quorum")
	n2.Partition()
	h.leadsWith("quorum-lost")
	h.awaitStatus("the cause without its symptoms", func(s status) bool { return slices.Equal(s.codes(), []string{"quorum-lost"}) })
	h.lab.Heal()
	n3.Boot()
	h.awaitStatus("no problem", func(s status) bool { return s.Ready && s.codes() == nil })
	n2.awaitReady()
	n3.awaitReady()
}

func quotaIsRaised(h host) {
	const create = "head -c 700000 /dev/urandom >/tmp/blob; kubectl create configmap big-$RANDOM$RANDOM --from-file /tmp/blob"
	h.heals("datastore-space", func() {
		// These take more than the quota. The first refusals may end with a compaction.
		for range 30 {
			h.await("created", shell(create)...)
		}
	}, "raised the quota")
	for n := 1; n <= 3; n++ {
		h.n(n).awaitReady()
		h.n(n).sh(create)
	}
	h.sh("kubectl get configmaps -o name | grep big- | xargs kubectl delete")
}

func addressBeforeConfig(h host) {
	lock := func(value string) {
		h.n(2).kubectl("-n", "kube-system", "patch", "configmap", "kubetend-cluster", "-p", fmt.Sprintf(`{"data": {"turn": %q}}`, value))
	}
	lock(`{"holder": "n3", "for": "test"}`)
	h.want(h.withConfig("components: {kubelet: {args: {v: '2'}}}", "apply", "--no-wait"), 0)
	h.awaitStatus("the change to wait", func(s status) bool { return s.Operation.Step == "take-turn" })
	h.SetAddress("10.77.0.21")
	h.n(2).await("10.77.0.21", "kubectl", "--request-timeout=5s", "get", "node", "n1", "-o", "wide")
	lock("{}")
	h.await("--v=2", "pgrep", "-ax", "kubelet")
	h.awaitReady()
}
