//go:build lab && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestK3sGrowsFromSQLite(t *testing.T) {
	k3s.story(t, 2,
		chapter{"a worker joins a server on SQLite", workerOnSQLite},
		chapter{"the token is rotated, through a power cut", rotateToken},
		chapter{"a conversion that fails is undone", failedConversion},
		chapter{"a conversion outlasts power cuts", cutConversion},
		chapter{"a restore of etcd sets unknown replicas aside", restoreEtcd},
		chapter{"a reinstalled worker takes its old place", reinstallWorker},
	)
}

func workerOnSQLite(h host) {
	n2 := h.n(2)
	h.want(h.withConfig("k3s: {token: first}", "up", "--bundle", h.bundle()), 0)
	h.want(h.Run("cat", k3sDir+"/server/token"), 0, "::server:first")
	h.startWeb()
	worker := h.token("worker")
	h.want(n2.join(h.generate().Worker), 1, "does not have the CA", "secret was not sent")
	h.want(n2.join(worker), 0)
	h.awaitMembers("n1 n2", "n1")
	h.sh("test -s " + k3sDir + "/server/db/state.db")
	h.want(h.Run("kubetend", "leave", "--yes"), 1, "only voter")

	// It needs neither its token nor the files that k3s does not sync.
	h.Must("kubetend", "token", "revoke", strings.TrimSpace(worker))
	n2.sh("cd " + k3sDir + "/agent; truncate -s0 *.crt *.key; sync -f .")
	n2.reboot()
	n2.awaitReady()
}

func rotateToken(h host) {
	h.cutAt(strings.Fields("reconfigure/rotate-token reconfigure/rotate-token:after reconfigure/stop-k3s:after reconfigure/install-files:after reconfigure/start-k3s:after"),
		func() { h.want(h.withConfig("k3s: {token: second}", "apply", "--no-wait"), 0) })
	h.awaitReady()
	h.want(h.Run("cat", k3sDir+"/server/token"), 0, "::server:second")

	// This is what a cut leaves that falls between k3s's files and its datastore.
	h.sh("cd /var/lib/kubetend/k3s; printf 'second\\nthird\\n' >rotation; sed -i s/second/third/ " + k3sDir + "/server/token; sync -f .")
	h.reboot()
	h.awaitReady()
	h.want(h.Run("cat", k3sDir+"/server/token"), 0, "::server:second")
	h.want(h.Run("test", "-e", "/var/lib/kubetend/k3s/rotation"), 1)
}

func failedConversion(h host) {
	h.kubectl("create", "secret", "generic", "precious", "--from-literal", "a=b")
	squatter := h.sh("setsid busybox httpd -f -p 2380 >/dev/null 2>&1 & echo $!")
	h.want(h.Run("kubetend", "token", "create", "--role", "control-plane"), 1, "goes on as it was", "2380")
	h.awaitReady()
	h.kubectl("get", "secret", "precious")
	h.Must("kill", squatter)
}

func cutConversion(h host) {
	const identity = "jsonpath={.metadata.uid} {.metadata.resourceVersion}"
	before := h.kubectl("get", "secret", "precious", "-o", identity)
	h.cutAt(strings.Fields("convert/stop-k3s:after convert/copy-datastore:after convert/install-files:after convert/start-k3s:after convert/retire-store:after"),
		func() { h.sh("setsid kubetend token create --role control-plane >/dev/null 2>&1 &") })
	h.awaitReady()
	h.equal("the Secret", h.kubectl("get", "secret", "precious", "-o", identity), before)
	h.sh("test ! -e " + k3sDir + "/server/db/state.db; test -s /var/lib/kubetend-aside/*-convert" + k3sDir + "/server/db/state.db")
	h.awaitMembers("n1 n2", "n1")
	h.awaitWeb()

	// No address of the API server's is left behind.
	h.sh("ip address add 10.77.0.50/24 dev eth0")
	h.apply("k3s: {token: second}\nnetwork: {address: 10.77.0.50}")
	h.awaitAPIServers("10.77.0.50")
	h.apply("k3s: {token: second}\nnetwork: {address: 10.77.0.11}")
}

const replicaDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: replicas.longhorn.io}
spec:
  group: longhorn.io
  scope: Namespaced
  names: {kind: Replica, plural: replicas}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`

func restoreEtcd(h host) {
	h.create(replicaDefinition)
	h.kubectl("wait", "--for=condition=Established", "crd/replicas.longhorn.io")
	h.kubectl("create", "namespace", "longhorn-system")
	h.create(longhornObject("Replica", "known", "{dataDirectoryName: known-1}"))
	name := h.backUp()
	h.create(longhornObject("Replica", "late", "{dataDirectoryName: late-1}"))
	h.sh("mkdir -p /var/lib/longhorn/replicas; cd /var/lib/longhorn/replicas; mkdir known-1 late-1; echo data >late-1/head")

	h.want(h.Run("kubetend", "backup", "restore", name, "--yes"), 0, "does not know of 1 of Longhorn's replicas")
	h.equal("the replicas", h.sh("cd /var/lib/longhorn; ls replicas; cat kubetend-aside/*/late-1/head"), "known-1\ndata")
	h.kubectl("get", "secret", "precious")
	h.awaitMembers("n1 n2", "n1")
	h.awaitWeb()
}

func reinstallWorker(h host) {
	n2 := h.n(2)
	before := h.kubectl("get", "node", "n2", "-o", "jsonpath={.metadata.uid}")
	n2.wipe()
	h.want(n2.join(h.token("worker")), 0)
	h.equal("the Node", h.kubectl("get", "node", "n2", "-o", "jsonpath={.metadata.uid}"), before)
}

func TestK3sFromGeneratedTokens(t *testing.T) {
	k3s.story(t, 4,
		chapter{"joiners wait for the founder", bootOlderTogether},
		chapter{"the tie-breaker stays empty", tieBreaker},
		chapter{"the servers move to a new version in turn, and then the worker", upgradeWhole},
	)
}

func bootOlderTogether(h host) {
	tokens, old := h.generate(), h.d.bundle(h.d.old())
	up := func(n int, role, token string) func() labtest.Result {
		return func() labtest.Result {
			return h.n(n).withConfig("role: "+role+"\nartifacts: {bundle: "+old+"}\njoin: {token: "+token+"}", "up")
		}
	}
	h.together(up(2, "control-plane", tokens.ControlPlane), up(3, "tie-breaker", tokens.ControlPlane), up(4, "worker", tokens.Worker), up(1, "control-plane", tokens.Founder))
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.WriteFile(configFile+".d/token.yaml", "k3s: {token: other}", 0o600)
	h.awaitProblem("config-rejected")
	h.awaitReady()
	h.want(h.Run("kubetend", "status"), 0, "k3s.token cannot change")
	h.sh("rm " + configFile + ".d/token.yaml")
}

func upgradeWhole(h host) {
	h.want(h.n(4).Run("kubetend", "upgrade", h.d.new(), "--bundle", h.bundle()), 2, "control planes first")
	for n := 1; n <= 4; n++ {
		h.n(n).Must("kubetend", "upgrade", h.d.new(), "--bundle", h.bundle(), "--stage")
	}
	w := h.n(4).startWriter(h)
	h.want(h.Run("kubetend", "upgrade", h.d.new(), "--cluster", "--timeout", "15m"), 0, "n4: "+h.d.old()+" to "+h.d.new()+", upgraded")
	w.finish(h)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("the kubelets", h.kubectl("get", "nodes", "-o", "jsonpath={..kubeletVersion}"), "v1.34.3 v1.34.3 v1.34.3 v1.34.3")
	h.equal("cordoned nodes", h.kubectl("get", "nodes", "-o", "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}"), "n3")
}
