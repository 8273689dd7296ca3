//go:build lab && e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// The test plays EVE's other agents. Their records are spelled out as they write them.
const (
	eveCluster = "c1c1c1c1-0000-4000-8000-000000000001"
	zeroUUID   = "00000000-0000-0000-0000-000000000000"
	eveSecret  = "c2hhcmVkLXNlY3JldA"

	clusterConfigFile = "/run/zedagent/EdgeNodeClusterConfig/global.json"
	clusterStatusFile = "/run/zedkube/EdgeNodeClusterStatus/global.json"
	initStatusFile    = "/run/kube-init/KubeInitStatus/global.json"
	updateStatusFile  = "/persist/status/zedagent/KubeClusterUpdateStatus/global.json"
	kubeconfigCopy    = "/run/.kube/k3s/k3s.yaml"
	baseMarker        = "/persist/vault/kube/native-kubernetes-mode"
)

// No image of the catalogue's runs in the lab. Multus gets a manifest that stands in
// for its own, and add-ons of the test's take the names of Longhorn and KubeVirt.
const eveConfig = header + `distribution: k3s
eve: {enabled: true, without: [cdi, descheduler, kubevirt, longhorn, kube-vip]}
addons:
  - {name: multus, upstream: {multus-daemonset.yml: /addons/multus.yaml}}
  - {name: longhorn, manifests: [/addons/longhorn.yaml]}
  - {name: kubevirt, manifests: [/addons/kubevirt.yaml]}
`

const attachmentDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`

func idleDaemonSet(namespace, name, container string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: DaemonSet
metadata: {name: %s, namespace: %s}
spec:
  selector: {matchLabels: {app: %[3]s}}
  template:
    metadata: {labels: {app: %[3]s}}
    spec:
      hostNetwork: true
      containers: [{name: %[3]s, image: %[4]s, command: [sh, -c, "mkdir -p /usr/local/sbin; trap exit TERM; sleep 86400 & wait"], args: [idle]}]`,
		name, namespace, container, busybox)
}

func TestEVE(t *testing.T) {
	story(t, labtest.Start(t, 2),
		chapter{"the node waits for its volume and its name", eveWaits},
		chapter{"it boots, and does its duties", eveBoots},
		chapter{"k3s-sctl restarts it with the hooks", eveRestarts},
		chapter{"the version is overridden", eveUpdates},
		chapter{"the bootstrap node moves, and converts to base mode", eveBootstraps},
		chapter{"a boot ends a stop, and late topics are no withdrawal", eveReboots},
		chapter{"another node joins", eveJoins},
		chapter{"a half-written record changes nothing", eveHalfWritten},
		chapter{"a withdrawn node gets its own cluster back", eveWithdraws},
		chapter{"so does one whose Node and address go first", eveWithdrawsRemoved},
	)
}

// installEVE lays out what EVE's image has. All of the test's kubectl goes through the agents' kubeconfig.
func (h host) installEVE(version string) {
	h.WriteFile("/addons/multus.yaml", attachmentDefinition+"\n---\n"+idleDaemonSet("kube-system", "kube-multus-ds", "kube-multus"), 0o644)
	h.WriteFile("/addons/longhorn.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: longhorn-system}}\n---\n"+
		idleDaemonSet("longhorn-system", "longhorn-csi-plugin", "longhorn-csi-plugin"), 0o644)
	h.WriteFile("/addons/kubevirt.yaml", configMap("", "kubevirt", "stand-in"), 0o644)
	h.WriteFile("/etc/external-boot-image.tar", h.archive("lab.test/boot:1", files{"kernel": []byte("none")}), 0o644)
	h.WriteFile("/usr/sbin/iscsid", "#!/bin/sh\nexec sleep 86401\n", 0o755)
	h.WriteFile("/usr/bin/eve-bridge", "eve-bridge", 0o755)
	h.WriteFile("/usr/bin/nsmounter", "EVE's nsmounter", 0o755)
	h.WriteFile(configFile, eveConfig, 0o600)
	h.dropIn("bundle", "artifacts: {bundle: "+k3s.bundle(version)+"}")
	h.sh(`mkdir -p /usr/libexec/cni /etc/kubernetes; cp /usr/lib/cni/dhcp /usr/libexec/cni
		ln -sf ` + kubeconfigCopy + ` /etc/kubernetes/admin.conf
		for name in sctl start stop status; do ln -s /usr/bin/kubetend /usr/bin/k3s-$name; done; sync -f /`)
}

func (h host) unsealVault() {
	h.sh("mkdir -p /persist/vault/volumes; sync -f /persist; echo ext4 >/run/eve.persist_type")
}

func (h host) runDaemon() { h.sh("setsid kubetend run >>/var/log/console.log 2>&1 &") }

func (h host) deviceID() string       { return "dddddddd-0000-4000-8000-00000000000" + h.Name[1:] }
func (h host) clusterAddress() string { return "10.77.0.5" + h.Name[1:] }

func (h host) publishDevice() {
	h.WriteFile("/run/zedagent/EdgeNodeInfo/global.json", fmt.Sprintf(`{"DeviceName":"Edge_%s","DeviceID":%q,"ProjectName":"p"}`, h.Name, h.deviceID()), 0o600)
}

func (h host) publishVersion(version string) {
	h.WriteFile("/persist/status/zedkube/KubeConfig/global.json", fmt.Sprintf(`{"K3sVersion":%q}`, version), 0o600)
}

func (h host) publishClusterConfig(id string, kind int) {
	h.WriteFile(clusterConfigFile, fmt.Sprintf(`{"Initialized":true,"Valid":%t,"ClusterID":{"UUID":%q,"Version":""},"ClusterIPPrefix":null,"JoinServerIP":"",
		"ClusterType":%d,"TieBreakerNodeID":{"UUID":%q,"Version":""}}`, id != zeroUUID, id, kind, zeroUUID), 0o600)
}

// publishCluster gives the cluster a prefix of its own, as EVE does: etcd refuses a peer that calls from another address.
func (h host) publishCluster(kind int) {
	h.sh("ip address replace " + h.clusterAddress() + "/28 dev eth0")
	h.publishClusterConfig(eveCluster, kind)
	h.WriteFile(clusterStatusFile, fmt.Sprintf(`{"ClusterID":{"UUID":%q,"Version":""},"ClusterInterface":"eth0","ClusterIPPrefix":{"IP":%q,"Mask":"////8A=="},
		"ClusterIPIsReady":true,"JoinServerIP":"10.77.0.51","BootstrapNode":%t,"EncryptedClusterToken":%q,"LBInterfaces":null}`,
		eveCluster, h.clusterAddress(), h.Name == "n1", eveSecret), 0o600)
}

func (h host) publishWithdrawal() {
	h.publishClusterConfig(zeroUUID, 0)
	h.sh("rm -f " + clusterStatusFile)
}

// awaitInit waits until KubeInitStatus has these words for its state, membership and role.
func (h host) awaitInit(want string) {
	h.t.Helper()
	h.eventually("KubeInitStatus to say "+want, func() error {
		var s struct{ State, Membership, Role string }
		r := h.Run("cat", initStatusFile)
		if json.Unmarshal([]byte(r.Stdout), &s) != nil || strings.TrimSpace(s.State+" "+s.Membership+" "+s.Role) != want {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}

// awaitNodes waits until there are just these, all Ready, each as NAME@ADDRESS.
func (h host) awaitNodes(want string) {
	h.t.Helper()
	h.await("["+strings.ReplaceAll(want+" ", " ", "=True ")+"]", "kubectl", "--request-timeout=5s", "get", "nodes", "-o", `go-template=[{{range .items}}{{.metadata.name}}@`+
		`{{(index .status.addresses 0).address}}={{range .status.conditions}}{{if eq .type "Ready"}}{{.status}}{{end}}{{end}} {{end}}]`)
}

func eveWaits(h host) {
	n2 := h.n(2)
	h.installEVE(k3s.new())
	h.runDaemon()
	h.awaitProblem("eve-volume")
	h.awaitInit("INIT Unknown")
	h.want(h.Run("k3s-status"), 0, "OK: state=INIT k3s=not-started")
	h.want(h.Run("k3s-sctl", "restart"), 1, "ERR: ")
	h.want(h.Run("k3s-sctl", "break", "set", "k3s-install"), 0)
	h.unsealVault()
	h.awaitProblem("eve-topic-awaited")
	h.publishDevice()
	h.await("breakpoint=k3s-install", "k3s-sctl", "status")
	h.Must("k3s-sctl", "break", "set", "multus")
	h.Must("k3s-sctl", "break", "clear", "k3s-install")

	// The other was put in base mode by an old kube-init, and is started by 'up'.
	n2.installEVE(k3s.old())
	n2.WriteFile("/persist/vault/kube/base-k3s-mode", "1", 0o644)
	n2.unsealVault()
	n2.publishDevice()
	n2.Must("kubetend", "up", "--no-wait")
}

// helperCommands matches the command lines of the stand-in for iscsid and of the DHCP plugin.
const helperCommands = "sleep 86401|/usr/libexec/cni/dhcp daemon"

func eveBoots(h host) {
	h.awaitAddon("eve-namespace", "ready")
	h.awaitAddon("multus", "pending", "breakpoint")
	h.want(h.Run("k3s-sctl", "graph"), 0, "OK: deploy graph", "blocked: eve-attachment(MultusCNIReady)")
	h.Must("k3s-sctl", "break", "clear", "--all")
	h.awaitInit("RUNNING Single")
	h.awaitNodes("edge-n1@10.77.0.11")
	h.equal("the label", h.kubectl("get", "node", "edge-n1", "-o", "jsonpath={.metadata.labels.node-uuid}"), h.deviceID())
	h.want(h.Run("kubectl", "-n", "eve-kube-app", "get", "network-attachment-definitions", "network-instance-attachment", "-o", "yaml"), 0, "eve-bridge")
	h.sh("test -s /persist/vault/kube/kubetend/state.json")
	h.equal("the plan", h.sh("kubetend plan"), "Nothing to do.")
	h.await("eve-bridgeeve-bridge", "cat", "/var/lib/cni/bin/eve-bridge", "/opt/cni/bin/eve-bridge")
	h.await("2", "pgrep", "-cfx", helperCommands)
	h.await("EVE's nsmounter", "kubectl", "-n", "longhorn-system", "exec", "daemonset/longhorn-csi-plugin", "--", "cat", "/usr/local/sbin/nsmounter")
	h.await("docker.io/lfedge/eve-external-boot-image:latest", "ctr", "-a", "/run/containerd-user/containerd.sock", "-n", "k8s.io", "images", "list", "-q")
	h.sh("test -s /persist/vault/containerd/io.containerd.metadata.v1.bolt/meta.db")
	h.WriteFile("/persist/vault/k3s-user-override.yaml", "node-ip: 192.0.2.1", 0o600)
	h.awaitProblem("eve-override-refused")
	h.sh("rm /persist/vault/k3s-user-override.yaml")
	h.awaitNoProblem("eve-override-refused")
	h.await("edge-n1", "kubectl", "--kubeconfig", "/run/.kube/k3s/user.yaml", "get", "nodes")

	const request = "/run/edgeview/VncParams/vmiVNC.run"
	caller := h.sh("setsid sleep 86402 >/dev/null 2>&1 & echo $!")
	h.WriteFile(request, `{"VMIName":"vm","VNCPort":5901,"CallerPID":`+caller+"}", 0o600)
	h.await("127.0.0.1:5901", "ss", "-ltn")
	h.Must("kill", caller)
	h.await("", "test", "!", "-e", request)
	h.awaitWithout(":5901", "ss", "-ltn")

	n2 := h.n(2)
	n2.awaitInit("RUNNING Single")
	n2.awaitAddon("multus", "absent")
	n2.equal("the markers", n2.sh("ls /persist/vault/kube/*-mode"), baseMarker)
	n2.await("", "kubectl", "create", "secret", "generic", "of-n2")
	// Its upgrade runs beside the next chapter.
	n2.dropIn("bundle", "artifacts: {bundle: "+k3s.bundle(k3s.new())+"}")
	n2.publishVersion(k3s.new())
	n2.await(`"Component":2,"Status":3`, "cat", updateStatusFile)
}

func eveRestarts(h host) {
	h.WriteFile("/etc/k3s-supervisor/hooks.d/required/20-first", "#!/bin/sh\necho first >>/var/log/hooked\n", 0o755)
	h.WriteFile("/etc/k3s-supervisor/hooks.d/10-second", "#!/bin/sh\necho second >>/var/log/hooked; exit 3\n", 0o755)
	before := h.status()
	h.want(h.Run("k3s-sctl", "status"), 0, fmt.Sprintf("OK: state=RUNNING k3s=pid:%d uptime=", before.pid("k3s")), " backoff=0s restarts=0 phase=steady\n")
	h.want(h.Run("k3s-sctl", "dance"), 1, "ERR: unknown command: dance")
	h.equal("the socket's mode", h.sh("stat -c %a /run/k3s-supervisor.sock"), "600")

	// The helpers outlive the daemon, which the lab's init starts again.
	helpers := h.pgrep("-fx", helperCommands)
	h.signal("KILL", before.Daemon.PID)
	h.awaitStatus("another daemon", func(s status) bool { return s.Ready && s.Daemon.PID != before.Daemon.PID })

	h.want(h.Run("k3s-sctl", "restart"), 0, "OK: restart scheduled\n")
	h.await("hooks=!20-first:ok,10-second:exit3", "k3s-status")
	h.awaitInit("RUNNING Single")
	h.equal("the hooks", h.hooked(), "first second")
	h.equal("the helpers", h.pgrep("-fx", helperCommands), helpers)
	h.sh("rm -r /etc/k3s-supervisor")
}

func eveUpdates(h host) {
	const finished = `"Component":6,"Status":5`
	h.want(h.Run("test", "-e", updateStatusFile), 1)
	h.publishVersion(k3s.old())
	h.await(`"Component":2,"Status":4`, "cat", updateStatusFile)
	h.want(h.Run("cat", updateStatusFile), 0, "cannot be downgraded", `"CurrentNode":"edge-n1"`)
	h.publishVersion("")
	h.await(finished, "cat", updateStatusFile)

	h.n(2).await(finished, "cat", updateStatusFile)
	h.n(2).await("v1.34.3", "kubectl", "get", "node", "edge-n2", "-o", "jsonpath={..kubeletVersion}")
}

func eveBootstraps(h host) {
	multus := []string{"kubectl", "-n", "kube-system", "get", "pods", "-l", "app=kube-multus", "-o", "name"}
	before := h.Must(multus...)
	h.publishCluster(2)
	h.await(`"nodeIP": "10.77.0.51/32"`, "cat", k3sDir+"/agent/etc/cni/net.d/eve.d/10-eve.conflist")
	h.await("", "test", "-s", k3sDir+"/server/static/kubetend-invitation")
	h.await("", "test", "-d", k3sDir+"/server/db/etcd/member")
	h.awaitInit("RUNNING Member Bootstrap")
	h.awaitNodes("edge-n1@10.77.0.51")
	h.want(h.Run("cat", k3sDir+"/server/token"), 0, "::server:"+eveSecret)
	h.eventually("another pod of Multus", func() error {
		if r := h.Run(multus...); r.Stdout == "" || strings.Contains(r.Stdout, before) {
			return fmt.Errorf("%s", r)
		}
		return nil
	})

	h.WriteFile("/persist/vault/manifests/registration.yaml", configMap("", "registration", "new"), 0o600)
	h.publishClusterConfig(eveCluster, 1)
	h.await("registration", "kubectl", "get", "configmap", "registration")
	h.sh("test -e " + baseMarker)
	h.want(h.Run("kubectl", "-n", "kube-system", "get", "daemonset", "kube-multus-ds"), 1, "NotFound")
}

func eveReboots(h host) {
	h.want(h.Run("k3s-stop"), 0, "OK: stopping\n")
	h.awaitInit("STOPPED Member Bootstrap")
	h.want(h.Run("k3s-status"), 0, "k3s=not-started")
	h.Must("ctr", "-a", "/run/containerd-user/containerd.sock", "version")
	h.reboot()

	// A joiner whose server is away waits, and keeps to its own cluster.
	h.n(2).publishCluster(1)
	h.n(2).awaitProblem("eve-invitation-awaited")
	h.n(2).awaitInit("RUNNING JoinPending Server")
	h.n(2).awaitNodes("edge-n2@10.77.0.12")

	// The publishers have started, and have nothing to say yet.
	h.sh("mkdir -p /run/zedagent/EdgeNodeClusterConfig /run/zedkube/EdgeNodeClusterStatus; ip address add 10.77.0.51/28 dev eth0")
	h.unsealVault()
	h.runDaemon()
	h.awaitInit("RUNNING Member Bootstrap")
	h.publishDevice()
	h.publishCluster(1)
}

const bothNodes = "edge-n1@10.77.0.51 edge-n2@10.77.0.52"

func eveJoins(h host) {
	n2 := h.n(2)
	n2.awaitInit("RUNNING Member Server")
	n2.awaitNodes(bothNodes)
	n2.equal("the label", n2.kubectl("get", "node", "edge-n2", "-o", "jsonpath={.metadata.labels.node-uuid}"), n2.deviceID())
	h.awaitMembers("edge-n1 edge-n2", "edge-n1 edge-n2")
	for _, node := range []host{h, n2} {
		node.want(node.Run("grep", "-rF", eveSecret, "/var/log/kubetend", "/run/kube-init"), 1)
	}
}

func eveHalfWritten(h host) {
	n2 := h.n(2)
	before := n2.childPID("k3s")
	n2.sh("rm " + clusterStatusFile + "; truncate -s 40 " + clusterConfigFile)
	// A renewed invitation does not disturb a member either.
	h.sh("rm " + k3sDir + "/server/static/kubetend-invitation")
	n2.awaitProblem("eve-topic-broken")
	h.await("", "test", "-s", k3sDir+"/server/static/kubetend-invitation")
	// Only time can show that nothing follows: a withdrawal takes five seconds to count.
	n2.await("", "sh", "-c", "test $(($(date +%s) - $(stat -c %Y "+clusterConfigFile+"))) -gt 8")
	n2.awaitInit("RUNNING Member Server")
	if now := n2.status(); now.pid("k3s") != before || now.Operation.Name != "" {
		h.t.Fatalf("the node has not stayed as it was: %+v", now)
	}
}

func (h host) awaitOwnCluster() {
	h.t.Helper()
	h.awaitInit("RUNNING Single")
	h.awaitNodes("edge-n2@10.77.0.12")
	h.kubectl("get", "secret", "of-n2")
}

func eveWithdraws(h host) {
	n2 := h.n(2)
	// With the breakpoint, what is seen of the copy is its retirement and no repair.
	n2.Must("k3s-sctl", "break", "set", "wait")
	n2.publishWithdrawal()
	n2.await("", "test", "!", "-e", kubeconfigCopy)
	n2.Must("k3s-sctl", "break", "clear", "wait")
	n2.awaitOwnCluster()
	n2.want(n2.Run("test", "-e", baseMarker), 1)
	n2.awaitAddon("eve-attachment", "ready")
	h.awaitMembers("edge-n1", "edge-n1")
}

// eveWithdrawsRemoved goes in EVE's order, where another agent deletes the Node.
func eveWithdrawsRemoved(h host) {
	n2 := h.n(2)
	n2.publishCluster(1)
	n2.awaitInit("RUNNING Member Server")
	h.awaitNodes(bothNodes)

	h.kubectl("delete", "node", "edge-n2")
	h.awaitMembers("edge-n1", "edge-n1")
	n2.publishWithdrawal()
	n2.sh("ip address del 10.77.0.52/28 dev eth0")
	h.awaitGone("-n", "kube-system", "configmap", "kubetend-addons.edge-n2")
	// The last node keeps the cluster, changes its token and stops inviting.
	h.publishWithdrawal()
	h.sh("ip address del 10.77.0.51/28 dev eth0")
	n2.awaitOwnCluster()
	h.awaitWithout(eveSecret, "grep", "::server:", k3sDir+"/server/token")
	h.awaitInit("RUNNING Single")
	h.awaitNodes("edge-n1@10.77.0.11")
	h.awaitGone("configmap", "registration")
	h.await("", "test", "!", "-e", k3sDir+"/server/static/kubetend-invitation")

	n2.Must("kubetend", "reset", "--yes")
	n2.empty("what a reset leaves", n2.pgrep("-afx", helperCommands)+n2.existing("/run/.kube/k3s/* /run/k3s-supervisor.sock /var/lib/kubetend/*"))
}
