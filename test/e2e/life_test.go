//go:build lab

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestLifeOfANode(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"up with no config", upWithNoConfig},
		chapter{"a second up changes nothing", secondUp},
		chapter{"tools for looking", toolsForLooking},
		chapter{"a support bundle and a watch", lookingFromAfar},
		chapter{"a problem shows in the metrics and in kubectl", monitoring},
		chapter{"crashes are repaired without hooks", crashes},
		chapter{"restart runs each hook once", restartRunsHooks},
		chapter{"killing the daemon restarts nothing", killDaemon},
		chapter{"a pull that hangs keeps no other pod from the bundle's image", func(h host) {
			h.kubectl("run", "puller", "--image", busybox, "--image-pull-policy", "Always")
			h.await("Pulling", "kubectl", "get", "events", "--field-selector", "involvedObject.name=puller")
			h.runOn("n1", "content")
			h.kubectl("delete", "pod", "puller", "content", "--wait=false")
		}},
		chapter{"power cut just after a pod started", powerCutAfterPodStart},
		chapter{"that boot did not wait for old Leases", func(h host) {
			h.want(h.Run("kubetend", "events"), 0, "freed the Leases of the last kube-controller-manager and kube-scheduler")
		}},
		chapter{"labels, annotations and taints come and go", metadata},
		chapter{"a config change restarts what it must", newName},
		chapter{"a repair waits for the end of maintenance", repairsItself},
		chapter{"a forward chain that begins to drop lets pods through", func(h host) {
			h.heals("forward-rules", h.script("iptables -P FORWARD DROP"), "drops forwarded packets")
			h.awaitWeb()
		}},
		chapter{"add-ons come up in order", addonsComeUp},
		chapter{"add-ons are repaired and pruned", addonsAreKept},
		chapter{"reset and up again", resetAndUpAgain},
	)
}

func upWithNoConfig(h host) {
	h.want(h.Run("kubetend", "status"), 3, "not running")
	h.want(h.Run("kubetend", "up", "--bundle", "/srv/bundles/none.tar"), 2, "/srv/bundles/none.tar")
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "wait-ready", "at boot", "The node is ready")
	h.equal("the Node", h.kubectl("get", "nodes", "-o", `jsonpath={.items[*].metadata.name} {..conditions[?(@.type=="Ready")].status} {..kubeletVersion}`), "n1 True "+current)
	h.want(h.Run("kubectl", "get", "nodes", "-o", "jsonpath={..containerRuntimeVersion}"), 0, "containerd://2.3.")
	h.startWeb()
	h.awaitWeb()
}

// footprint changes when kubetend writes a file or a line of its log.
const footprint = "find /etc/kubernetes /etc/cni /opt/cni /var/lib/kubetend /var/lib/kubelet/config.yaml -ignore_readdir_race -type f -printf '%p %i %T@\\n' | sort"

func secondUp(h host) {
	files, containers, children := h.sh(footprint), h.containers(), h.status().children()
	if h.changed("up", "--bundle", bundle) {
		h.t.Error("up says that it changed something")
	}
	h.equal("files", h.sh(footprint), files)
	h.equal("containers", h.containers(), containers)
	h.equal("children", h.status().children(), children)

	log := h.Must("kubetend", "logs")
	h.awaitReady()
	h.equal("the log after a round of probes", h.Must("kubetend", "logs"), log)
}

func toolsForLooking(h host) {
	h.want(h.Run("kubetend", "status"), 0, "ready", current, "10.77.0.11")
	h.want(h.Run("kubetend", "doctor"), 0, "No problems")
	h.want(h.Run("kubetend", "plan"), 0, "Nothing to do")
	h.want(h.Run("kubetend", "events"), 0, "init/load-images")
	h.want(h.Run("kubetend", "logs", "kube-apiserver", "-n", "5000"), 0, "Serving securely")
	h.want(h.Run("kubetend", "logs", "../shadow"), 2, "kubelet")
	h.want(h.Run("kubetend", "run"), 1, "already")
	h.want(h.Run("setpriv", "--reuid=65534", "kubetend", "stop"), 1, "root")
	h.want(h.Run("sh", "-c", "kubetend kubeconfig >/tmp/k && kubectl --kubeconfig /tmp/k cluster-info"), 0, "https://10.77.0.11:6443")
	h.want(h.Run("/usr/local/bin/kubeadm", "certs", "check-expiration"), 0, "apiserver-etcd-client")
}

func crashes(h host) {
	h.addHook("required/50-first", "")
	h.addHook("10-second", "exit 1")
	h.addHook("20-third", "")
	containers := h.containers()
	for _, child := range []string{"kubelet", "containerd", "api-proxy"} {
		old := h.status().pid(child)
		h.signal("KILL", old)
		h.awaitStatus("a new "+child, func(s status) bool { return s.pid(child) != old && s.pid(child) != 0 })
		h.awaitReady()
	}
	h.empty("hooks", h.hooked())
	h.equal("containers", h.containers(), containers)
	h.awaitWeb()
}

const allHooks = "required/50-first=operator 10-second=operator 20-third=operator"

func restartRunsHooks(h host) {
	old, containers := h.status().pid("kubelet"), h.containers()
	h.addHook("20-third", "if pgrep -x kubelet; then echo kubelet-runs >>/var/log/hooked; fi")
	h.want(h.Run("kubetend", "restart"), 0, "warning", "10-second")
	h.equal("hooks", h.hooked(), allHooks)
	if s := h.status(); s.pid("kubelet") == old || !s.Ready {
		h.t.Fatalf("after the restart of kubelet %d: %+v", old, s)
	}
	h.equal("containers", h.containers(), containers)
}

func requiredHook(h host) {
	h.addHook("required/60-gate", "test -e /tmp/open || { echo the gate is shut; exit 7; }")
	h.want(h.Run("kubetend", "restart"), 1, "60-gate", "the gate is shut")
	// Neither a retry nor a new config gets around it.
	h.want(h.withConfig("labels: {a: b}", "apply"), 1, "the gate is shut")
	h.want(h.withConfig("", "apply"), 1, "the gate is shut")
	h.want(h.Run("pgrep", "-x", "kubelet"), 1)

	h.sh("touch /tmp/open")
	h.awaitReady()
	if ran := h.hooked(); strings.Count(ran, "20-third") != 1 {
		h.t.Errorf("hooks: %s", ran)
	}
	h.sh("rm /etc/kubetend/hooks.d/required/60-gate; sync /etc/kubetend/hooks.d/required")
}

func killDaemon(h host) {
	before, containers := h.status(), h.containers()
	h.signal("KILL", before.Daemon.PID)
	h.kubectl("get", "--raw", "/readyz")
	after := h.awaitStatus("a new daemon", func(s status) bool { return s.Ready && s.Daemon.PID != before.Daemon.PID })
	h.equal("children", after.children(), before.children())
	h.equal("containers", h.containers(), containers)

	// The new daemon supervises what it has adopted.
	h.signal("KILL", after.pid("kubelet"))
	h.awaitStatus("a new kubelet", func(s status) bool { return s.Ready && s.pid("kubelet") != after.pid("kubelet") })
	h.empty("hooks", h.hooked())
}

func powerCutAfterPodStart(h host) {
	h.kubectl("create", "configmap", "precious", "--from-literal", "answer=42")
	h.kubectl("run", "young", "--image", busybox, "--", "sleep", "86400")
	h.kubectl("wait", "--for=condition=Ready", "pod/young", "--timeout", waitTimeout.String())
	// kubelet does not sync its record of a pull.
	h.sh(`cd /var/lib/kubelet/image_manager/pulled
		ids=$(ctr -n k8s.io images list -q | grep ^sha256:)
		for id in $ids; do : >sha256-$(printf $id | sha256sum | cut -c-64); done; sync . *`)
	h.reboot()
	h.awaitReady()
	h.equal("the ConfigMap", h.kubectl("get", "configmap", "precious", "-o", "jsonpath={.data.answer}"), "42")
	h.await("alive", "kubectl", "exec", "young", "--", "echo", "alive")
	h.awaitWeb()
	h.empty("hooks", h.hooked())
}

func stopAndStart(h host) {
	containers := h.containers()
	if !h.changed("stop") || h.changed("stop") {
		h.t.Error("only the first stop is a change")
	}
	h.want(h.Run("pgrep", "-x", "kubelet"), 1)
	h.equal("containers", h.containers(), containers)
	h.want(h.Run("kubetend", "up"), 3, "kubetend start")

	h.reboot()
	h.awaitStatus("the daemon to settle", func(s status) bool { return s.State == "stopped" })
	h.want(h.Run("pgrep", "-x", "kubelet"), 1)
	h.want(h.Run("kubetend", "wait", "--timeout", "1s"), 3, "stopped")
	if !h.changed("start") || h.changed("start") {
		h.t.Error("only the first start is a change")
	}
	h.equal("hooks", h.hooked(), allHooks)
	h.awaitWeb()
}

// wantGone checks that nothing of a node is left.
func (h host) wantGone() {
	h.t.Helper()
	h.empty("the processes that are left", h.pgrep("-l", "kube|containerd|etcd|coredns|pause|sleep|httpd"))
	h.empty("the links that are left", h.grep("cni0|veth", "ip -o link"))
	h.empty("the rules that are left", h.grep("kube", "nft list tables")+h.grep("KUBE|CNI-|kubetend", "nft list ruleset"))
	h.empty("the mounts that are left", h.grep("kubelet|containerd|netns/", "cat /proc/mounts"))
	h.empty("the files that are left", h.existing("/var/lib/kubetend /var/log/kubetend /var/lib/kubelet /var/lib/etcd /var/lib/containerd "+
		"/etc/kubernetes /etc/cni/net.d/* /opt/cni/bin/* /usr/local/bin/kube*"))
}

func resetAndUpAgain(h host) {
	h.apply("")
	h.sh(`cp /etc/kubernetes/admin.conf /root/old-admin.conf
		nft add table inet mine
		mkdir -p /data; echo precious >/data/file
		volume=$(ls -d /var/lib/kubelet/pods/* | sed -n 1p)/volumes/kubernetes.io~csi/data/mount
		mkdir -p $volume; mount --bind /data $volume`)
	// A power cut leaves such drafts, of kubelet's and of the daemon's.
	h.sh("cd /var/lib/kubelet; touch .3177162136 .kubetend-state.json5577006791947779410")
	h.want(h.Run("kubetend", "reset"), 2, "--yes")
	h.want(h.Run("kubetend", "reset", "--yes"), 0, "/var/lib/kubetend-aside/")
	h.wantGone()
	h.equal("the volume", h.sh("cat /data/file"), "precious")
	h.sh("nft list table inet mine; test -s /var/lib/kubetend-aside/*-reset/var/lib/etcd/member/snap/db")
	if h.changed("reset", "--yes") {
		h.t.Error("a second reset says that it changed something")
	}

	const putBack = "mkdir -p /etc/kubernetes; cp /root/old-admin.conf /etc/kubernetes/admin.conf"
	h.sh(putBack)
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "leftovers")
	h.want(h.Run("kubectl", "get", "configmap", "precious"), 1, "NotFound")
	h.startWeb()
	h.awaitWeb()

	// It does not count on a running node either.
	h.sh(putBack)
	h.awaitProblem("stale-kubeconfig")
	h.awaitReady()
	h.kubectl("get", "nodes")
}
