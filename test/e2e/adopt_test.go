//go:build lab

package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// asStock has the benchmark's script make the host a node. Its loop restarts kubelet as a unit would.
func (h host) asStock(version string) {
	h.t.Helper()
	script, err := os.ReadFile("../bench/stock.sh")
	if err != nil {
		h.t.Fatal(err)
	}
	h.WriteFile("/usr/local/bin/stock", string(script), 0o755)
	h.sh("stock prepare " + version + " 10.77.0.1" + h.Name[1:])
}

func (h host) endStockLoop() { h.sh("pkill -f 'stock keep_kubele[t]'") }

// processes identifies all that runs in pods. A pod that restarts has others.
func (h host) processes() string {
	return h.pgrep("-x", "pause|httpd|etcd|coredns|kube-.*")
}

func (h host) awaitPods() {
	h.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--all-namespaces", "--timeout", waitTimeout.String())
}

// editByHand adds a flag with its volume and a variable, none of which kubeadm knows of.
const editByHand = `sed -i -e '/- kube-apiserver$/a\    - --audit-log-path=/var/log/audit/api.log' \
	-e '/^    volumeMounts:/i\    env: [{name: GOGC, value: "90"}]' \
	-e '/^    volumeMounts:/a\    - {name: audit, mountPath: /var/log/audit}' \
	-e '/^  volumes:/a\  - {name: audit, hostPath: {path: /var/log/audit, type: DirectoryOrCreate}}' /etc/kubernetes/manifests/kube-apiserver.yaml`

func stockNode(h host) {
	h.asStock("v1.33.4")
	h.sh("stock boot")
	stockInit(h)
}

// stockInit makes a node with settings of its own, on a host whose runtime and kubelet's init run.
func stockInit(h host) {
	h.sh(`sed -i -e '/^  taints: /a\  kubeletExtraArgs: [{name: max-pods, value: "77"}]' -e '/^controlPlaneEndpoint/c\scheduler: {extraArgs: [{name: v, value: "1"}]}' \
		-e '/^cgroupDriver/a\podPidsLimit: 4321' /etc/stock/kubeadm.yaml
		stock import_images v1.33.4; kubeadm init phase control-plane all --config /etc/stock/kubeadm.yaml; ` + editByHand + `
		kubeadm init --config /etc/stock/kubeadm.yaml --skip-phases preflight,control-plane`)
	h.startWeb()
	h.awaitPods()

	h.want(h.Run("kubetend", "up"), 1, "foreign-node", "kubetend adopt")
	h.want(h.Run("kubetend", "adopt", "--dry-run"), 0, `max-pods: "77"`, "podPidsLimit: 4321", "audit-log-path", "GOGC", "endpoint: 10.77.0.11:6443", "cni: none")
	h.empty("kubetend's files", h.existing("/etc/kubetend /var/lib/kubetend*"))
}

func adoptNode(h host) {
	before := h.processes()
	h.want(h.Run("kubetend", "adopt"), 1, "stock-restarted")
	// A kubetend that stayed would found a cluster as soon as the stock node is gone.
	h.empty("what the failure has left", h.pgrep("-ax", "kubetend")+h.existing("/etc/kubetend /var/lib/kubetend"))
	h.equal("the pods' processes", h.processes(), before)
	h.endStockLoop()
	h.adopt(before)
}

// adopt wants the pods to have the same processes afterwards.
func (h host) adopt(before string) {
	h.want(h.Run("kubetend", "adopt"), 0, "podPidsLimit: 4321", "The node is kubetend's")
	h.want(h.Run("kubetend", "backup", "list"), 0, "before-adopt")
	h.want(h.Run("kubetend", "plan"), 0, "Nothing to do")
	if h.changed("adopt") || h.changed("up") {
		h.t.Error("adopt or up has changed an adopted node")
	}
	h.equal("the only kubelet", h.sh("pgrep -x kubelet"), strconv.Itoa(h.status().pid("kubelet")))
	h.awaitWeb()
	h.equal("the pods' processes", h.processes(), before)
}

func (h host) wantCustomSettings() {
	h.t.Helper()
	h.want(h.Run("pgrep", "-a", "kube"), 0, "--max-pods=77", "--audit-log-path=/var/log/audit/api.log", "--v=1")
	h.want(h.Run("cat", "/etc/kubernetes/manifests/kube-apiserver.yaml", "/var/lib/kubelet/config.yaml"), 0, "GOGC", "path: /var/log/audit", "podPidsLimit: 4321")
}

// wantReleased checks a node that runs by itself.
func (h host) wantReleased() {
	h.t.Helper()
	h.empty("what is left of kubetend", h.pgrep("-ax", "kubetend")+h.existing("/var/lib/kubetend")+h.sh("find /usr/local/bin -lname '*kubetend/*'"))
	// grep exits with 1 if nothing matches, and with 2 if it cannot read a file.
	settings := strings.Fields(h.existing("/etc/kubernetes /etc/rancher /etc/kubetend /var/lib/kubelet/*.*"))
	h.want(h.Run(append([]string{"grep", "-rl", "-D", "skip", "-e", "127.0.0.1:6444", "-e", "/var/lib/kubetend/", "/dev/null"}, settings...)...), 1)
	h.empty("ConfigMaps that name the proxy", h.grep("127.0.0.1:6444", "kubectl get configmaps -A -o yaml"))
	h.empty("marks on the Node", h.grep("kubetend.io/instance|KubetendProblem", "kubectl get node "+h.Name+" -o jsonpath='{.metadata.labels}{.status.conditions}'"))
	h.kubectl("run", "later-"+h.Name, "--image", "lab.test/busybox:1", "--overrides", `{"spec": {"nodeName": "`+h.Name+`"}}`, "--", "sleep", "600")
	h.kubectl("wait", "--for=condition=Ready", "pod/later-"+h.Name, "--timeout", waitTimeout.String())
}

// release wants the kubelet and the kubeadm of that version to be the host's afterwards.
func (h host) release(version, kubelet string) {
	h.awaitWithout("deletionTimestamp:", "kubectl", "get", "pods", "-A", "-o", "yaml")
	before := h.processes()
	h.want(h.Run("kubetend", "release"), 0, kubelet)
	h.equal("the pods' processes", h.processes(), before)
	h.wantReleased()
	h.wantCustomSettings()
	h.want(h.Run("kubeadm", "upgrade", "plan", version), 0, "Cluster version: "+version[1:], "kubeadm version: "+version)
	h.empty("containers that have restarted", h.sh("kubectl get pods -A -o jsonpath='{..restartCount}' | tr -d '0 '"))
	h.want(h.Run("kubetend", "up"), 1, "kubetend adopt")
}

func TestAdoptAndRelease(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a stock node is only looked at", stockNode},
		chapter{"adopt restarts no pod", adoptNode},
		chapter{"nor does release", func(h host) { h.release("v1.33.4", "/opt/v1.33.4/kubelet") }},
	)
}
