//go:build lab && e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestALoneNodeLosesNothing(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"turning encryption on leaves new backups clean", encryptionScrubs},
		chapter{"a restore answers for itself, and drops no token", restoreAmongCommands},
		chapter{"what is set aside can be listed and deleted", asideCommands},
		chapter{"an address that the host lacks is waited for", missingAddress},
	)
}

func encryptionScrubs(h host) {
	h.want(h.withConfig("secrets: {encryptAtRest: false}", "up", "--bundle", bundle), 0)
	if !h.storesInClear("early") {
		h.t.Fatal("the Secret is encrypted, against the config")
	}
	h.storesInClear("deleted")
	h.kubectl("delete", "secret", "deleted")
	before := h.backUp()

	h.want(h.withConfig("secrets: {encryptAtRest: true}", "apply"), 0, ".wal", before)
	if after := h.backUp(); !h.backupHas(before, "early-plaintext") || h.backupHas(after, "-plaintext") {
		h.t.Errorf("%s must have the Secrets in clear, and %s none", before, after)
	}
	h.want(h.Run("grep", "-q", "[-]plaintext", "/var/lib/etcd/member/snap/db"), 1)
	h.awaitProblem("secrets-in-clear")
	h.want(h.Run("kubetend", "status"), 0, ".wal", before)
	h.equal("the Secret", h.kubectl("get", "secret", "early", "-o", "go-template={{.data.word | base64decode}}"), "early-plaintext")
}

func restoreAmongCommands(h host) {
	const point = "restore/stop-kubelet"
	name := slices.DeleteFunc(h.backups("manual"), func(b listedBackup) bool { return !h.backupHas(b.Name, "early-plaintext") })[0].Name
	h.Must("kubetend", "debug", "break", "set", point)
	restored := make(chan labtest.Result, 1)
	go func() { restored <- h.Run("kubetend", "backup", "restore", name, "--yes") }()
	h.awaitStatus("the restore to be held", func(s status) bool { return s.Operation.Held == point })
	h.want(h.Run("kubetend", "token", "create", "--role", "worker"), 1, "recovery-under-way")

	h.Must("kubetend", "restart", "--no-wait")
	h.Must("kubetend", "debug", "break", "set", "restart/start-kubelet")
	h.Must("kubetend", "debug", "break", "clear", point)
	h.want(<-restored, 0)
	h.Must("kubetend", "debug", "break", "clear", "--all")
	h.awaitReady()
	h.token("worker")
	if h.storesInClear("restored") || h.backupHas(h.backUp(), "-plaintext") {
		h.t.Error("a backup from before the encryption has ended that")
	}
}

func asideCommands(h host) {
	h.await("Set aside:", "kubetend", "status")
	entries := decode[struct {
		Entries []struct {
			Name string
			Size int
		}
	}](h, h.Run("kubetend", "aside", "list", "-o", "json")).Entries
	last := entries[len(entries)-1]
	if !strings.Contains(last.Name, "restore") || last.Size < 1e6 {
		h.t.Fatalf("set aside: %+v", entries)
	}
	h.want(h.Run("kubetend", "aside", "delete", "../kubetend", "--yes"), 2, "nothing has been set aside")
	h.want(h.Run("kubetend", "aside", "delete", last.Name), 2, "--yes")
	if !h.changed("aside", "delete", "--all", "--yes") || h.changed("aside", "delete", "--all", "--yes") {
		h.t.Error("only the first deletion is a change")
	}
	h.empty("what is left", h.existing("/var/lib/kubetend-aside/*"))
	h.kubectl("get", "secret", "early")
}

func missingAddress(h host) {
	const address = "10.77.0.111"
	h.WriteFile(configFile, header+"network: {address: "+address+"}", 0o600)
	h.awaitProblem("config-refused")
	h.reboot()
	h.awaitReady()
	h.want(h.Run("kubetend", "status"), 0, address, "has to wait")
	h.await("True", "kubectl", "get", "node", "n1", "-o", `jsonpath={.status.conditions[?(@.type=="KubetendProblem")].status}`)
	h.want(h.Run("kubetend", "doctor"), 1, address)
	h.Must("kubetend", "support-bundle", "/tmp/bundle.tar.gz")

	h.sh("ip address add " + address + "/24 dev eth0")
	h.await(address, "kubectl", "get", "node", "n1", "-o", "wide")
	h.awaitReady()

	// The lab's hosts boot with their first address alone.
	h.reboot()
	h.awaitProblem("address")
	h.want(h.Run("kubetend", "doctor"), 1, address)
	h.Must("kubetend", "support-bundle", "/tmp/second.tar.gz")
	h.sh("ip address add " + address + "/24 dev eth0")
	h.awaitReady()
	h.empty("the daemon's crashes", h.sh("cat /var/log/kubetend/crash.log"))
}

func TestUpgradesLoseNothing(t *testing.T) {
	story(t, startWithRelease(t, 2),
		chapter{"the last release founds a cluster in clear", func(h host) {
			h.useReleased()
			h.Must("kubetend", "up", "--bundle", oldBundle)
			h.swapDaemon(h.useCurrent)
			h.want(h.n(2).join(h.token("worker"), "--bundle", oldBundle), 0)
			if !h.storesInClear("early") {
				h.t.Fatal("the new binary has begun to encrypt by itself")
			}
		}},
		chapter{"each attempt backs up first", secondAttemptBacksUp},
		chapter{"a drain leaves pods that cannot move, and the upgrade encrypts", drainKeepsPods},
	)
}

func secondAttemptBacksUp(h host) {
	h.Must("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle)
	h.Must("kubetend", "rollback")
	h.kubectl("create", "configmap", "between")
	h.Must("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle)
	h.equal("backups", fmt.Sprint(len(h.backups("before-upgrade"))), "2")
	h.Must("kubetend", "rollback", "--data", "--yes")
	h.kubectl("get", "configmap", "between")
	h.awaitMembers("n1 n2", "n1")
}

func drainKeepsPods(h host) {
	n2 := h.n(2)
	deployment := func(name, spec string) string {
		return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}},
			spec: {terminationGracePeriodSeconds: 0, containers: [{name: main, image: %q, command: [sleep, "86400"]}], %s}}}}`, name, busybox, spec)
	}
	h.kubectl("cordon", "n1")
	h.create(deployment("pinned", "nodeSelector: {kubernetes.io/hostname: n2}"), deployment("scratch", "volumes: [{name: work, emptyDir: {}}]"), deployment("free", ""))
	h.kubectl("run", "bare", "--image", busybox, "--", "sleep", "86400")
	h.kubectl("wait", "--for=condition=Available", "deployments", "--all", "--timeout", waitTimeout.String())
	h.kubectl("wait", "--for=condition=Ready", "pod/bare", "--timeout", waitTimeout.String())
	h.kubectl("uncordon", "n1")
	staying := func() string {
		return h.kubectl("get", "pods", "--selector", "app!=free", "-o", "jsonpath={..containerID} {..restartCount}")
	}
	before := staying()

	h.Must("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle)
	h.want(n2.Run("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle), 0, "no other node can take it", "no controller would replace it", "its volume work")
	h.equal("the pods that stay", staying(), before)
	h.await("<n1>", "kubectl", "get", "pods", "--selector", "app=free", "-o", "jsonpath=<{..nodeName}>")

	h.awaitProblem("secrets-in-clear")
	h.awaitReady()
	if h.storesInClear("late") || h.backupHas(h.backUp(), "-plaintext") {
		h.t.Error("a Secret is still stored in clear")
	}
}

func TestAClusterIsHonest(t *testing.T) {
	story(t, labtest.Start(t, 3),
		chapter{"one file has one effect on each control plane", sameFileEverywhere},
		chapter{"a change of role is asked for", roleChanges},
		chapter{"a second restore is refused", twoRestores},
		chapter{"a split is named, and a join mends it", splitAndMend},
	)
}

func sameFileEverywhere(h host) {
	n2, n3 := h.n(2), h.n(3)
	const named = "api: {extraSANs: [api.example.com]}"
	h.want(h.withConfig(named, "up", "--bundle", bundle), 0)
	controlPlane, worker := h.token("control-plane"), h.token("worker")
	h.together(func() labtest.Result { return n2.join(controlPlane) }, func() labtest.Result { return n3.join(worker) })
	shared := func() string {
		return h.kubectl("-n", "kube-system", "get", "configmap", "kubetend-cluster", "-o", "jsonpath={.data.shared}")
	}
	before := shared()
	for _, node := range []host{n2, h} {
		node.apply("labels: {a: b}")
		h.equal("the shared settings", shared(), before)
	}
	h.want(n3.withConfig("api: {extraSANs: [other.example.com]}", "plan"), 0, "config-ignored", "api.extraSANs")

	n2.apply("api: {extraSANs: null}")
	if !strings.Contains(before, "api.example.com") || strings.Contains(shared(), "api.example.com") {
		h.t.Errorf("the shared settings went from %s to %s", before, shared())
	}
	h.await("not api.example.com", "sh", "-c", "kubectl --tls-server-name api.example.com get nodes 2>&1 || true")
	h.awaitReady()
}

func roleChanges(h host) {
	n2, n3 := h.n(2), h.n(3)
	controlPlane, worker := h.token("control-plane"), h.token("worker")
	h.want(n3.join(controlPlane), 2, "role-fixed")
	n3.Must("kubetend", "reset", "--yes")
	h.want(n3.join(controlPlane), 0)

	n2.PowerCut()
	if !h.changed("member", "remove", "n2", "--yes") || h.changed("member", "remove", "n2", "--yes") {
		h.t.Error("only the first removal is a change")
	}
	n2.Boot()
	n2.awaitProblem("member-removed")
	h.want(n2.join(worker), 2, "was a control-plane", "--yes")
	h.want(n2.join(worker, "--yes"), 0)
	h.awaitMembers("n1 n2 n3", "n1 n3")
	n2.Must("kubetend", "reset", "--yes")
	h.want(n2.join(controlPlane), 0)
	h.awaitMembers("n1 n2 n3", "n1 n2 n3")
}

func twoRestores(h host) {
	const point = "restore/stop-kubelet"
	n2, n3 := h.n(2), h.n(3)
	own, theirs := h.backUp(), n2.backUp()
	h.Must("kubetend", "debug", "break", "set", point)
	h.Must("kubetend", "backup", "restore", own, "--yes", "--no-wait")
	h.awaitStatus("the restore to be held", func(s status) bool { return s.Operation.Held == point })
	h.want(n2.Run("kubetend", "backup", "restore", theirs, "--yes"), 1, "n1 is restoring")
	h.want(n3.Run("kubetend", "token", "create", "--role", "worker"), 1, "n1 is restoring")
	h.want(n3.Run("kubetend", "recover-quorum", "--yes"), 1)
	h.Must("kubetend", "debug", "break", "clear", "--all")
	h.awaitStatus("the new epoch", func(s status) bool { return s.Ready && s.Cluster.Epoch == 1 })

	token := h.token("control-plane")
	for _, node := range []host{n2, n3} {
		node.awaitProblem("epoch-superseded")
	}
	h.together(func() labtest.Result { return n2.join(token) }, func() labtest.Result { return n3.join(token) })
	h.awaitMembers("n1 n2 n3", "n1 n2 n3")
}

func splitAndMend(h host) {
	n2, n3 := h.n(2), h.n(3)
	own := h.backUp()
	n3.PowerCut()
	n2.Partition()
	h.Must("kubetend", "backup", "restore", own, "--yes")
	n2.Must("kubetend", "recover-quorum", "--yes")
	h.kubectl("create", "configmap", "of-n1")
	n2.kubectl("create", "configmap", "written-on-n2")

	// Both have one voter and the same epoch, so the side that began later stops.
	h.lab.Heal()
	n2.awaitStatus("a refusal to serve", func(s status) bool {
		return s.State == "failed" && strings.Contains(fmt.Sprint(s.codes()), "cluster-split")
	})
	n2.awaitNoProcess("etcd|kube-apiserver")
	h.kubectl("create", "configmap", "still-writing")

	h.want(n2.join(h.token("control-plane")), 0)
	h.awaitMembers("n1 n2", "n1 n2")
	n2.kubectl("get", "configmap", "of-n1")
	n2.sh("grep -rq written-on-n2 /var/lib/kubetend-aside")
	h.awaitNoProblem("cluster-split")
}
