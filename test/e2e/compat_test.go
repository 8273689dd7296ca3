//go:build lab

package e2e

import (
	"fmt"
	"testing"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

const (
	releasedBundle = "/srv/released/bundle.tar"
	manualBackups  = `kubetend backup list | grep -o "[^ ]*-manual[^ ]*"`
)

func TestANodeOfTheLastRelease(t *testing.T) {
	story(t, startWithRelease(t, 2),
		chapter{"the last release makes a node", func(h host) { h.upAsReleased("labels: {site: north}\nartifacts: {bundle: " + releasedBundle + "}") }},
		chapter{"the new binary disturbs nothing", takeOverFromReleased},
		chapter{"the old binary can be put back", func(h host) {
			h.swapBinary(h.useReleased)
			h.swapBinary(h.useCurrent)
		}},
		chapter{"a control plane with the old binary joins", mixedCluster},
		chapter{"the runtime is replaced under running pods", replaceRuntime},
		chapter{"a pod from before can be entered, restarted and deleted", useOldPod},
		chapter{"now the old binary refuses, and changes nothing", releasedRefuses},
		chapter{"the old backup is restored", restoreReleasedBackup},
	)
}

func startWithRelease(t *testing.T, nodes int) *labtest.Lab {
	lab := labtest.Start(t, nodes)
	if lab.Host(1).Run("test", "-e", releasedBundle).Code != 0 {
		testenv.Skipf(t, "the checkout's history lacks the last release")
	}
	return lab
}

// useReleased puts the last release ahead of the checkout's kubetend on the PATH, and useCurrent takes it away.
func (h host) useReleased() {
	h.sh("install /srv/released/kubetend /usr/local/bin/; sync -f /usr/local/bin")
}
func (h host) useCurrent() { h.sh("rm /usr/local/bin/kubetend; sync -f /usr/local/bin") }

// upAsReleased takes the host's runtime away, so that the last release installs its own.
func (h host) upAsReleased(config string) {
	h.t.Helper()
	h.sh("rm -r /usr/bin/containerd* /usr/sbin/runc /usr/lib/cni; rm -f /usr/bin/runc; sync -f /usr")
	h.useReleased()
	h.want(h.withConfig(config, "up", "--bundle", releasedBundle), 0, "The node is ready")
	h.wantRuntime("2.1.5")
	h.startWeb()
	h.kubectl("run", "elder", "--image", busybox, "--", "sh", "-c", "trap exit TERM; sleep 86400 & wait")
	h.kubectl("create", "secret", "generic", "precious", "--from-literal", "a=b")
	h.Must("kubetend", "backup", "create")
	h.awaitPods()
}

func (h host) wantRuntime(version string) {
	h.t.Helper()
	h.want(h.Run("kubectl", "get", "node", h.Name, "-o", "jsonpath={..containerRuntimeVersion}"), 0, "containerd://"+version)
}

func (h host) swapBinary(swap func()) {
	h.t.Helper()
	h.swapDaemon(swap)
	h.awaitWeb()
}

// swapDaemon checks that another daemon takes over without restarting anything.
func (h host) swapDaemon(swap func()) {
	h.t.Helper()
	before, containers := h.status(), h.containers()
	swap()
	h.signal("TERM", before.Daemon.PID)
	after := h.awaitStatus("another daemon", func(s status) bool { return s.Ready && s.Daemon.PID != before.Daemon.PID })
	h.equal("the daemon's program", h.sh(fmt.Sprintf("readlink /proc/%d/exe", after.Daemon.PID)), h.sh("command -v kubetend"))
	h.equal("children", after.children(), before.children())
	h.equal("containers", h.containers(), containers)
}

func takeOverFromReleased(h host) {
	objects, backups := h.objects(), h.sh(manualBackups)
	h.swapBinary(h.useCurrent)
	h.equal("objects", h.objects(), objects)
	h.equal("backups", h.sh(manualBackups), backups)
	h.want(h.Run("kubetend", "plan"), 0, "Nothing to do")
	if h.changed("up", "--bundle", releasedBundle) {
		h.t.Error("the same config and bundle count as a change")
	}
	h.want(h.Run("kubetend", "status"), 0, "v1.34.3", "support of Kubernetes v1.34 ended", "containerd v2.1.5", "bundle create FILE --version "+current)
}

func mixedCluster(h host) {
	n2 := h.n(2)
	n2.useReleased()
	h.want(n2.join(h.token("control-plane"), "--bundle", releasedBundle), 0)
	h.awaitMembers("n1 n2", "n1 n2")
	n2.awaitMembers("n1 n2", "n1 n2")
	// One CoreDNS pod moves to the new node, and must be gone before the next chapter counts containers.
	h.await("<n1 n2>", "sh", "-c", `echo "<$(kubectl -n kube-system get pods -l k8s-app=kube-dns -o jsonpath={..nodeName} | xargs -n1 | sort | xargs)>"`)
	n2.runOn("n2", "far")
	h.awaitPage("far", "web.default.svc.cluster.local", "greetings")
}

func replaceRuntime(h host) {
	containers, kubelet := h.containers(), h.childPID("kubelet")
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "only its container runtime", "containerd v2.1.5 by v2.2.", "by v2.3.")
	h.wantRuntime("2.3.")
	h.want(h.Run("sh", "-c", "/var/lib/kubetend/artifacts/runtime/runc/bin/runc --version; /opt/cni/bin/portmap 2>&1"), 0, "runc version 1.5.", "v1.10.")
	h.equal("containers", h.containers(), containers)
	s := h.status()
	h.equal("the version, kubelet and problems", fmt.Sprint(s.Version, s.pid("kubelet"), s.codes()), fmt.Sprint("v1.34.3", kubelet, []string{"two-voters"}))
	if h.changed("up", "--bundle", bundle) {
		h.t.Error("a second up says that it changed something")
	}
	h.equal("the versions in the store", h.sh("ls /var/lib/kubetend/artifacts | xargs"), "runtime v1.34.3")
	h.equal("the disruption lock", h.kubectl("-n", "kube-system", "get", "configmap", "kubetend-cluster", "-o", "jsonpath={.data.turn}"), "{}")
}

func useOldPod(h host) {
	h.equal("the pod's answer", h.kubectl("exec", "elder", "--", "echo", "alive"), "alive")
	h.Run("kubectl", "exec", "elder", "--", "kill", "1")
	h.await("1 true", "kubectl", "get", "pod", "elder", "-o", "jsonpath={..restartCount} {.status.containerStatuses[0].ready}")
	h.equal("its answer after a restart", h.kubectl("exec", "elder", "--", "echo", "alive"), "alive")
	h.kubectl("delete", "pod", "elder", "--timeout", waitTimeout.String())
	// Each container is a line.
	h.awaitWithout("\n", "ctr", "-n", "k8s.io", "containers", "list", "-q", `labels."io.kubernetes.pod.name"==elder`)
	h.runOn("n1", "younger")
}

func releasedRefuses(h host) {
	const files = "cd /var/lib/kubetend; cat state.json; find artifacts runtime /etc/kubernetes -printf '%p %i\\n' | sort"
	before, containers := h.sh(files), h.containers()
	h.useReleased()
	h.signal("TERM", h.status().Daemon.PID)
	h.await("has format 2", "sh", "-c", "kubetend up 2>&1 || true")
	h.want(h.Run("kubetend", "reset", "--yes"), 1, "state-too-new", "run the newer kubetend")
	h.equal("files", h.sh(files), before)
	h.useCurrent()
	h.sh("pkill -f '^(/usr/local/bin/)?kubetend run' || true")
	h.awaitReady()
	h.equal("containers", h.containers(), containers)
}

func restoreReleasedBackup(h host) {
	h.n(2).Must("kubetend", "reset", "--yes")
	h.kubectl("delete", "secret", "precious")
	name := h.sh(manualBackups)
	h.Must("kubetend", "backup", "restore", name, "--yes")
	h.kubectl("get", "secret", "precious")
	h.wantRuntime("2.3.")
	h.awaitWeb()
}
