//go:build lab && e2e

package e2e

import (
	"fmt"
	"testing"
)

func TestReplacingTheRuntime(t *testing.T) {
	story(t, startWithRelease(t, 1),
		chapter{"a node of the last release", func(h host) {
			h.upAsReleased(fmt.Sprintf(runtimeWindow, never))
			h.swapBinary(h.useCurrent)
		}},
		chapter{"the window holds it back, and one that cannot run a pod is undone", brokenRuntime},
		chapter{"a power cut in the middle", cutRuntimeSwitch},
	)
}

const (
	runtimeWindow = "upgrade: {window: {duration: 1m, start: '%s'}}"
	never, always = "0 0 29 2 *", "* * * * *"
)

func brokenRuntime(h host) {
	containers := h.containers()
	path := h.makeBundle(bundle, variant{script: `tar -xf ` + bundle + ` --wildcards 'containerd-static-2.2.*' 'runc.*'; file=$(ls containerd-*)
		tar -xf $file; cp /bin/busybox bin/containerd-shim-runc-v2; tar -czf $file bin; rm -r bin`})
	h.Must("kubetend", "up", "--bundle", path)
	h.wantRuntime("2.1.5")

	h.want(h.withConfig(fmt.Sprintf(runtimeWindow, always), "apply"), 1, "cannot run a pod", "applet not found")
	h.want(h.Run("kubetend", "status"), 0, "has failed, and was undone")
	h.want(h.Run("ctr", "version"), 0, "2.1.5")
	h.equal("containers", h.containers(), containers)
	h.runOn("n1", "after-the-undo")
}

func cutRuntimeSwitch(h host) {
	const point = "replace-runtime/switch-runtime:after"
	h.Must("kubetend", "debug", "break", "set", point)
	h.Must("kubetend", "up", "--bundle", bundle, "--no-wait")
	h.awaitStatus("the switch", func(s status) bool { return s.Operation.Held == point })
	h.reboot()
	h.Must("kubetend", "debug", "break", "clear", "--all")
	h.await("containerd://2.3.", "kubectl", "get", "node", "n1", "-o", "jsonpath={..containerRuntimeVersion}")
	h.awaitStatus("no problems", func(s status) bool { return s.Ready && s.codes() == nil })
	h.awaitWeb()
}

// TestOldPodsKeepTheirRunc drops the version in whose folder the last release has put it.
func TestOldPodsKeepTheirRunc(t *testing.T) {
	h := hostOf(t, startWithRelease(t, 1), 1)
	h.upAsReleased("upgrade: {window: {duration: 1m, start: '" + never + "'}}")
	h.swapBinary(h.useCurrent)
	h.apply("upgrade: {runtime: with-kubernetes, window: null}")
	h.want(h.Run("kubetend", "status"), 0, "replaced in the next upgrade")
	h.Must("kubetend", "upgrade", "v1.36.8", "--bundle", kubeadm.bundle("v1.35.12"), "--bundle", kubeadm.bundle("v1.36.8"))
	h.wantRuntime("2.3.")
	h.equal("what is left of the first version", h.sh("ls /var/lib/kubetend/artifacts/v1.34.3"), "runtime")
	useOldPod(h)
}
