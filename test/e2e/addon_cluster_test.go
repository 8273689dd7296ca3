//go:build lab && e2e

package e2e

import (
	"testing"

	"github.com/kubetend/kubetend/internal/addon/testdata/upstream"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestAddonsInACluster(t *testing.T) {
	upstream.File(t, "longhorn.yaml", "v1.10.2")
	story(t, labtest.Start(t, 3),
		chapter{"a worker may list none", workerAddons},
		chapter{"the union is applied", union},
		chapter{"a conflict freezes", conflict},
		chapter{"another node takes over", takeOver},
		chapter{"the edge stack keeps off a tie-breaker", keepOff},
	)
}

func workerAddons(h host) {
	n2, n3 := h.n(2), h.n(3)
	h.Must("kubetend", "up", "--bundle", bundle)
	n2.want(n2.withConfig("addons: [{name: debug-user}]", "up", "--bundle", bundle, "--join", h.token("worker")), 2, "a worker has no right")
	token := h.token("control-plane")
	h.together(
		func() labtest.Result { return n2.join(token) },
		func() labtest.Result {
			return n3.withConfig("role: tie-breaker", "up", "--bundle", bundle, "--join", token)
		},
	)
}

func union(h host) {
	n2 := h.n(2)
	h.writeAddon("of-n1", configMap("", "of-n1", "1"))
	n2.writeAddon("of-n2", configMap("", "of-n2", "1"))
	for _, node := range []host{h, n2} {
		node.writeAddon("both", configMap("", "both", "1"))
		node.apply("addons:\n" + own("of-"+node.Name) + own("both"))
	}
	h.equal("values", h.value("of-n1")+h.value("of-n2")+h.value("both"), "111")
	h.n(3).awaitAddon("of-n2", "ready")
}

func conflict(h host) {
	n2 := h.n(2)
	n2.writeAddon("both", configMap("", "both", "2"))
	h.awaitAddon("both", "conflict", "n1 and n2 disagree on its manifests")
	n2.awaitProblem("addon-conflict")
	h.equal("the value", h.value("both"), "1")
	h.writeAddon("both", configMap("", "both", "2"))
	h.awaitAddon("both", "ready")
	h.equal("the value", h.value("both"), "2")
}

func takeOver(h host) {
	elected, other := h, h.n(2)
	switch holder := h.kubectl("-n", "kube-system", "get", "lease", "kubetend-warden", "-o", "jsonpath={.spec.holderIdentity}"); holder[:2] {
	case "n2":
		elected, other = other, h
	case "n3":
		elected = h.n(3)
	}
	elected.PowerCut()
	other.await("deleted", "kubectl", "delete", "configmap", "of-n1", "--request-timeout=5s")
	other.await("1", "kubectl", "get", "configmap", "of-n1", "-o", "jsonpath={.data.value}")
	elected.Boot()
	elected.awaitReady()
}

func keepOff(h host) {
	h.apply("")
	h.stockUpstream("v1.10.2")
	h.submit(`addons:
- {name: kubevirt, version: v1.7.3, bestEffort: true, upstream: {kubevirt-operator.yaml: /upstream/kubevirt-operator.yaml}, ready: [{kind: Deployment}]}
- {name: cdi, bestEffort: true, upstream: {cdi-operator.yaml: /upstream/cdi-operator.yaml}, ready: [{kind: Deployment}]}
- {name: longhorn, version: v1.10.2, bestEffort: true, upstream: {longhorn.yaml: /upstream/longhorn.yaml}}`)
	const off = `{"kubetend.io/workloads":"true"}`
	h.await("2 "+off+" "+off, "kubectl", "-n", "kubevirt", "get", "kubevirt", "kubevirt", "-o",
		"jsonpath={.spec.infra.replicas} {.spec.infra.nodePlacement.nodeSelector} {.spec.workloads.nodePlacement.nodeSelector}")
	h.await("2 "+off+" "+off, "kubectl", "get", "cdi", "cdi", "-o", "jsonpath={.spec.infra.deploymentReplicas} {.spec.infra.nodeSelector} {.spec.workload.nodeSelector}")
	h.equal("virt-operators", h.kubectl("-n", "kubevirt", "get", "deployment", "virt-operator", "-o", "jsonpath={.spec.replicas}"), "2")
	h.await("2", "kubectl", "-n", "longhorn-system", "get", "daemonset", "longhorn-manager", "-o", "jsonpath={.status.currentNumberScheduled}")
	h.await("2", "kubectl", "-n", "longhorn-system", "get", "deployment", "longhorn-driver-deployer", "-o", `jsonpath={..env[?(@.name=="CSI_ATTACHER_REPLICA_COUNT")].value}`)
	h.empty("pods on the tie-breaker", h.kubectl("get", "pods", "-A", "-o", "name", "--field-selector", "spec.nodeName=n3,metadata.namespace!=kube-system"))

	// It held replicas before it became one.
	h.create(longhornObject("Node", "n3", `{allowScheduling: true, disks: {first: {path: /data, allowScheduling: true}}}`))
	h.await("false true false true", "kubectl", "-n", "longhorn-system", "get", "nodes.longhorn.io", "n3", "-o",
		"jsonpath={.spec.allowScheduling} {.spec.evictionRequested} {.spec.disks.first.allowScheduling} {.spec.disks.first.evictionRequested}")
}
