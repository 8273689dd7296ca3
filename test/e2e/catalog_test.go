//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/addon/testdata/upstream"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestEdgeStack(t *testing.T) {
	upstream.File(t, "longhorn.yaml", "v1.9.1")
	story(t, labtest.Start(t, 1),
		chapter{"host needs are checked, and missing images named", edgeStackBegins},
		chapter{"KubeVirt and CDI turn ready", virtualMachines},
		chapter{"Longhorn turns ready", longhornTurnsReady},
		chapter{"the small ones", smallEntries},
		chapter{"kube-vip follows its range", kubeVIP},
		chapter{"Longhorn is upgraded", longhornUpgrade},
		chapter{"two quiet minutes and a new daemon write nothing", quiet},
		chapter{"Longhorn's uninstall aborts rather than claims success", longhornUninstall},
		chapter{"all are uninstalled", edgeStackGoes},
	)
}

// fromFiles is a drop-in for examples/edge-stack.yaml.
const fromFiles = `preflight: {waive: [addons]}
addons:
- {name: multus, upstream: {multus-daemonset.yml: /upstream/multus-daemonset.yml}}
- {name: kubevirt, version: v1.7.3, upstream: {kubevirt-operator.yaml: /upstream/kubevirt-operator.yaml}}
- {name: cdi, upstream: {cdi-operator.yaml: /upstream/cdi-operator.yaml}}
- {name: longhorn, version: v1.9.1, upstream: {longhorn.yaml: /upstream/longhorn.yaml, uninstall.yaml: /upstream/uninstall.yaml}}
- {name: descheduler, upstream: {rbac.yaml: /upstream/rbac.yaml, cronjob.yaml: /upstream/cronjob.yaml}}
- {name: kube-vip, upstream: {kube-vip-cloud-controller.yaml: /upstream/kube-vip-cloud-controller.yaml}}
- {name: sriov, upstream: {sriovdp-daemonset.yaml: /upstream/sriovdp-daemonset.yaml, sriov-cni-daemonset.yaml: /upstream/sriov-cni-daemonset.yaml}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  extraArgs: [{name: audit-policy-file, value: /audit/policy.yaml}, {name: audit-log-path, value: /audit/log}]
  extraVolumes: [{name: audit, hostPath: /audit, mountPath: /audit}]
`

// auditPolicy logs the writes of all but Kubernetes's own components.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: [system:apiserver, system:kube-controller-manager, system:kube-scheduler]}
- {level: None, userGroups: [system:nodes, system:serviceaccounts]}
- {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}`

// dropIn changes the config, which the daemon then reads by itself.
func (h host) dropIn(name, config string) {
	h.t.Helper()
	h.WriteFile(configFile+".d/"+name+".yaml", config, 0o600)
}

func edgeStackBegins(h host) {
	h.stockUpstream("v1.9.1")
	h.WriteFile(configFile, string(h.read("../../examples/edge-stack.yaml")), 0o600)
	h.WriteFile("/etc/kubetend/registration.yaml", configMap("", "registration", "new"), 0o600)
	h.WriteFile("/audit/policy.yaml", auditPolicy, 0o600)
	h.sh("rm -f /usr/sbin/iscsiadm /usr/bin/iscsiadm")
	h.want(h.Run("kubetend", "doctor"), 1, "the add-on longhorn needs iscsiadm", "open-iscsi")

	h.dropIn("10-files", fromFiles)
	h.Must("kubetend", "up", "--bundle", bundle, "--no-wait")
	h.awaitStatus("a ready node", func(s status) bool { return s.Ready })
	h.awaitAddon("multus", "progressing", "DaemonSet kube-system/kube-multus-ds", "multus-cni:v4.2.4")
	h.awaitAddon("longhorn", "waiting", "multus")
	h.want(h.Run("kubetend", "wait", "--timeout", "2s"), 3, "kube-multus-ds")

	h.dropIn("20-controllers", withoutControllers)
	h.await("-daemonset", "pgrep", "-af", "kube-controller-manage[r]")
	h.awaitStatus("a ready node", func(s status) bool { return s.Ready })
	h.operate("multus", "ready")
}

func virtualMachines(h host) {
	h.awaitAddon("kubevirt", "progressing", "Deployment kubevirt/virt-operator")
	h.empty("KubeVirts before the operator runs", h.kubectl("get", "kubevirts", "-A", "-o", "name"))
	h.operate("kubevirt", "progressing", "KubeVirt kubevirt/kubevirt: status.phase is unset, not Deployed")
	h.equal("the KubeVirt", h.kubectl("-n", "kubevirt", "get", "kubevirt", "kubevirt", "-o", "jsonpath={.spec.infra.replicas} {..featureGates} {..pciVendorSelector} {..usb..product} {..mdevNameSelector}"),
		`1 ["HostDevices","Snapshot"] 10de:1eb8 0825 GRID T4-1Q`)
	h.writeStatus("kubevirt", "kubevirt/kubevirt", `{"phase":"Deployed","observedKubeVirtVersion":"v1.6.0"}`)
	h.awaitAddon("kubevirt", "progressing", "is v1.6.0, not v1.7.3")
	h.writeStatus("kubevirt", "kubevirt/kubevirt", `{"observedKubeVirtVersion":"v1.7.3"}`)
	h.awaitAddon("kubevirt", "ready")
	h.kubectl("label", "node", "n1", "kubevirt.io/schedulable=true", "cpu-feature.node.kubevirt.io/aes=true")

	h.operate("cdi", "progressing", "CDI cdi: status.phase is unset")
	h.want(h.Run("kubectl", "get", "cdi", "cdi", "-o", "jsonpath={..importProxy}"), 0, "http://169.254.100.1:5443", "10.96.0.0/12")
	h.kubectl("patch", "cdi", "cdi", "--type", "merge", "-p", `{"status":{"phase":"Deployed"}}`)
	h.awaitAddon("cdi", "ready")

	// A pod reaches the host at the anchor, which comes back when it is taken away.
	h.WriteFile("/srv/www/index.html", "the proxy", 0o644)
	h.sh("busybox httpd -p 5444 -h /srv/www; ip address del 169.254.100.1/32 dev lo")
	h.runOn("n1", "importer")
	h.awaitPage("importer", "169.254.100.1:5444", "the proxy")
}

const engineImage = "engineimages.longhorn.io/ei-1"

func longhornTurnsReady(h host) {
	h.awaitAddon("longhorn", "progressing", "DaemonSet longhorn-system/longhorn-manager")
	h.want(h.Run("kubectl", "get", "node", "n1", "-o", "jsonpath={.metadata}"), 0, `"node.longhorn.io/create-default-disk":"config"`, "/data/longhorn")
	h.want(h.Run("kubectl", "-n", "longhorn-system", "get", "configmap", "longhorn-default-setting", "-o", "yaml"), 0, "upgrade-checker:", "create-default-disk-labeled-nodes: true")
	h.equal("replicas", h.kubectl("get", "storageclass", "single", "mirrored", "-o", "jsonpath={..numberOfReplicas}"), "1 2")
	h.dropIn("25-classes", "addons: [{name: longhorn, options: {storageClasses: {mirrored: 3}}}]")
	h.await("3", "kubectl", "get", "storageclass", "mirrored", "-o", "jsonpath={..numberOfReplicas}")
	h.operate("longhorn", "progressing", "Longhorn's Node n1: has not been made", "longhorn-csi-plugin: has not been made")

	daemonSet := func(name string) string {
		return strings.NewReplacer("Deployment", "DaemonSet", "metadata: {namespace", "metadata: {labels: {by: longhorn}, namespace").Replace(workload("longhorn-system", name))
	}
	h.create(daemonSet("engine-image-ei-1"), daemonSet("longhorn-csi-plugin"), longhornObject("Node", "n1", "{allowScheduling: true}"),
		longhornObject("InstanceManager", "im-1", "{nodeID: n1}"), longhornObject("EngineImage", "ei-1", "{image: engine}"),
		strings.Replace(longhornObject("Setting", "deleting-confirmation-flag", `"false"`), "spec:", "value:", 1))
	h.rollOut("by=longhorn")
	ca := h.sh("base64 -w0 /etc/kubernetes/pki/ca.crt")
	h.kubectl("patch", "crd", "volumes.longhorn.io", "--type", "merge", "-p", `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+ca+`"}}}}}`)
	h.awaitAddon("longhorn", "progressing", "has no InstanceManager that is running")
	h.writeStatus("longhorn-system", "instancemanager/im-1", `{"currentState":"running"}`)
	h.awaitAddon("longhorn", "ready")

	h.kubectl("-n", "longhorn-system", "run", "engine", "--image", busybox, "--labels", "longhorn.io/engine-image=ei-1",
		"--overrides", `{"spec":{"terminationGracePeriodSeconds":0}}`, "--", "sleep", "86400")
	h.writeStatus("longhorn-system", engineImage, `{"nodeDeploymentMap":{"n1":false}}`)
	h.writeStatus("longhorn-system", "nodes.longhorn.io/n1", `{"conditions":[{"type":"Schedulable","status":"True"}]}`)
	h.awaitAddon("longhorn", "progressing", "EngineImage longhorn-system/ei-1: is not deployed on n1")
	h.awaitGone("-n", "longhorn-system", "pod", "engine")
	h.writeStatus("longhorn-system", engineImage, `{"nodeDeploymentMap":{"n1":true}}`)
	h.awaitAddon("longhorn", "ready")
}

func smallEntries(h host) {
	h.awaitAddon("descheduler", "ready")
	h.want(h.Run("kubectl", "-n", "kube-system", "get", "cronjob/descheduler-cronjob", "configmap/descheduler-policy-configmap", "-o", "yaml"), 0, "30 3 * * *", `include: ["machines"]`)

	h.operate("sriov", "ready")
	h.equal("SR-IOV's selectors", h.kubectl("-n", "kube-system", "get", "daemonsets", "--selector", "kubetend.io/addon=sriov", "-o", `jsonpath={..nodeSelector.kubetend\.io/sriov}`), "true true")
	labelled := h.kubectl("get", "nodes", "--selector", "kubetend.io/sriov", "-o", "name") != ""
	h.equal("whether the Node has SR-IOV's label", fmt.Sprint(labelled), fmt.Sprint(h.existing("/sys/bus/pci/devices/*/sriov_numvfs") != ""))

	h.awaitAddon("registration", "ready")
	h.kubectl("patch", "configmap", "registration", "-p", `{"data":{"value":"taken over"}}`)

	h.awaitAddon("debug-user", "ready")
	h.await("token:", "sh", "-c", "kubetend kubeconfig --debug-user | tee /root/debug.conf")
	debug := func(args ...string) labtest.Result {
		return h.Run(append([]string{"kubectl", "--kubeconfig", "/root/debug.conf"}, args...)...)
	}
	h.want(debug("get", "nodes,pods,volumes.longhorn.io", "-A"), 0, "importer")
	h.want(debug("logs", "importer"), 0)
	h.want(debug("get", "secrets", "-A"), 1, "orbidden")
	h.want(debug("exec", "importer", "--", "true"), 1, "orbidden")
	h.want(debug("delete", "pod", "importer"), 1, "orbidden")
	// The API lets it through to where KubeVirt would answer.
	h.want(h.Run("kubetend", "addons", "vnc", "vm", "--kubeconfig", "/root/debug.conf"), 1, "404")
	h.want(h.Run("kubetend", "addons", "vnc", "vm"), 1, "404")
}

// allot gives the Service vip an address, as kube-vip's cloud provider does.
func (h host) allot(address string) {
	h.t.Helper()
	h.kubectl("patch", "service", "vip", "--field-manager", "kube-vip-cloud-provider", "-p", `{"spec":{"loadBalancerIP":"`+address+`"},"metadata":{
		"labels":{"implementation":"kube-vip"},"annotations":{"kube-vip.io/loadbalancerIPs":"`+address+`"},"finalizers":["service.kubernetes.io/load-balancer-cleanup"]}}`)
	h.writeStatus("default", "service/vip", `{"loadBalancer":{"ingress":[{"ip":"`+address+`"}]}}`)
}

func kubeVIP(h host) {
	h.operate("kube-vip", "ready")
	h.equal("the API's address", h.kubectl("-n", "kube-system", "get", "daemonset", "kube-vip-ds", "-o", `jsonpath={..env[?(@.name=="address")].value}`), "192.0.2.10")
	h.kubectl("--tls-server-name", "192.0.2.10", "get", "--raw", "/readyz")
	h.kubectl("create", "service", "loadbalancer", "vip", "--tcp", "80")
	h.allot("192.0.2.65")

	h.dropIn("30-range", "addons: [{name: kube-vip, options: {range: 192.0.2.100-192.0.2.110}}]")
	h.await(`{"range-global":"192.0.2.100-192.0.2.110"}`, "kubectl", "-n", "kube-system", "get", "configmap", "kubevip", "-o", "jsonpath={.data}")
	h.await("<>", "kubectl", "get", "service", "vip", "-o", "jsonpath=<{.spec.loadBalancerIP}{..ingress}>")
	h.allot("192.0.2.100")
	h.create("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: plndr-cp-lock, namespace: kube-system}")
}

func longhornUpgrade(h host) {
	h.create(longhornObject("Volume", "precious", "{}"))
	h.writeStatus("longhorn-system", "volumes.longhorn.io/precious", `{"currentImage":"longhornio/longhorn-engine:v1.9.1"}`)
	data, _ := upstream.File(h.t, "longhorn.yaml", "v1.10.2")
	h.WriteFile("/upstream/newer.yaml", string(data), 0o644)
	version := func(v string) {
		h.dropIn("40-longhorn", "addons: [{name: longhorn, version: "+v+", upstream: {longhorn.yaml: /upstream/newer.yaml}}]")
	}
	version("v1.11.0")
	h.awaitAddon("longhorn", "failed", "go to v1.10 first")

	version("v1.10.2")
	h.operate("longhorn", "progressing", "Volume longhorn-system/precious: still has the engine longhornio/longhorn-engine:v1.9.1")
	h.want(h.Run("kubectl", "-n", "longhorn-system", "get", "daemonset", "longhorn-manager", "-o", "wide"), 0, "longhorn-manager:v1.10.2")
	h.awaitGone("-n", "longhorn-system", "service", "longhorn-conversion-webhook")
	h.equal("the CRD's conversion", h.kubectl("get", "crd", "volumes.longhorn.io", "-o", "jsonpath={.spec.conversion}"), `{"strategy":"None"}`)
	h.writeStatus("longhorn-system", "volumes.longhorn.io/precious", `{"currentImage":"docker.io/longhornio/longhorn-engine:v1.10.2"}`)
	h.operate("longhorn", "ready")
	h.equal("the upgrade", fmt.Sprint(h.addon("longhorn").Upgrade), "{v1.9.1 v1.10.2 completed}")
}

func quiet(h host) {
	h.awaitReady()
	before := h.sh("cat /audit/log")
	if !strings.Contains(before, "kube-multus-ds?fieldManager=kubetend-addons") {
		h.t.Fatal("the audit log does not show the engine's writes")
	}
	old := h.status().Daemon.PID
	h.signal("KILL", old)
	h.awaitStatus("a new daemon", func(s status) bool { return s.Ready && s.Daemon.PID != old })
	h.awaitReady()
	// The time is what is being tested.
	time.Sleep(2 * time.Minute)
	h.empty("writes", strings.TrimPrefix(h.sh("cat /audit/log"), before))
	h.equal("the registration", h.value("registration"), "taken over")
	h.t.Log(h.sh(fmt.Sprintf("grep RssAnon /proc/%d/status", h.status().Daemon.PID)))
}

func longhornUninstall(h host) {
	h.dropIn("50-absent", "addons: [{name: longhorn, state: absent}]")
	h.awaitAddon("longhorn", "failed", "Volume longhorn-system/precious: would be destroyed")
	flag := []string{"kubectl", "-n", "longhorn-system", "get", "settings.longhorn.io", "deleting-confirmation-flag", "-o", "jsonpath={.value}"}
	h.want(h.Run(flag...), 0, "false")

	h.dropIn("50-absent", "addons: [{name: longhorn, state: absent, remove: [volumes], stall: 5s}]")
	h.awaitAddon("longhorn", "failed", "the uninstall was aborted", "has not finished")
	h.awaitGone("-n", "longhorn-system", "job", "longhorn-uninstall")

	consent := func(remove string) {
		h.dropIn("50-absent", "addons: [{name: longhorn, state: absent, remove: ["+remove+"]}]")
	}
	consent("volumes")
	h.awaitAddon("longhorn", "removing", "has not finished")
	consent("")
	h.awaitGone("-n", "longhorn-system", "job", "longhorn-uninstall")

	consent("volumes")
	h.endUninstaller("Failed")
	h.awaitAddon("longhorn", "failed", "the uninstall was aborted", "as the test says")
	h.kubectl("-n", "longhorn-system", "get", "daemonset", "longhorn-manager")

	h.Must("kubetend", "apply", "--no-wait")
	h.endUninstaller("Complete")
	h.want(h.Run(flag...), 0, "true")
	h.awaitAddon("longhorn", "absent")
	h.empty("what is left", h.kubectl("-n", "longhorn-system", "get", "storageclasses,deployments,jobs,services", "-o", "name"))
	h.kubectl("get", "crd", "volumes.longhorn.io")
}

func edgeStackGoes(h host) {
	config := "proxy: {anchor: null}\naddons:\n"
	for name := range strings.FieldsSeq("multus kubevirt cdi longhorn descheduler kube-vip sriov debug-user registration") {
		config += "- {name: " + name + ", state: absent, remove: [crds, namespaces, volumes]}\n"
	}
	h.dropIn("50-absent", config)
	h.Must("kubetend", "apply")
	h.empty("what is left", h.kubectl("get", "-A", "-o", "name", "--selector", "kubetend.io/addon",
		"crds,namespaces,clusterroles,clusterrolebindings,priorityclasses,serviceaccounts,secrets,configmaps,daemonsets,deployments,cronjobs,pods"))

	for _, left := range []string{"kubevirt.io", "longhorn", "kube-vip", "192.0.2.100", "load-balancer-cleanup", "plndr"} {
		if text := h.kubectl("get", "nodes,services,leases", "-A", "-o", "yaml"); strings.Contains(text, left) {
			h.t.Errorf("%s is still in:\n%s", left, text)
		}
	}
	h.want(h.Run("kubectl", "--kubeconfig", "/root/debug.conf", "get", "nodes"), 1)
	h.empty("the anchor", h.sh("ip -o address show to 169.254.0.0/16"))
}

// standInForFlannel turns its pod into one that sets up a pod network from the rendered config.
const standInForFlannel = `addons:
- name: flannel
  upstream: {kube-flannel.yml: /upstream/kube-flannel.yml}
  patches:
  - kind: DaemonSet
    patch: |
      - {op: add, path: /spec/template/spec/initContainers, value: []}
      - {op: add, path: /spec/template/spec/volumes, value: [{name: cni, hostPath: {path: /etc/cni/net.d}}, {name: config, configMap: {name: kube-flannel-cfg}}]}
      - {op: test, path: /spec/template/spec/containers/0/name, value: kube-flannel}
      - op: replace
        path: /spec/template/spec/containers/0
        value:
          name: kube-flannel
          image: lab.test/busybox:1
          volumeMounts: [{name: cni, mountPath: /cni}, {name: config, mountPath: /config}]
          command:
          - sh
          - -c
          - |
            subnet=$(sed 's/.*"Network":"\([^"]*\)".*/\1/' /config/net-conf.json)
            echo '{"cniVersion":"1.0.0","name":"n","plugins":[{"type":"bridge","isDefaultGateway":true,"ipam":{"type":"host-local","subnet":"'$subnet'"}}]}' >/cni/10-flannel.conflist
            exec sleep 86400
`

func TestAnAddonAsThePodNetwork(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	data, _ := upstream.File(t, "kube-flannel.yml", "")
	h.WriteFile(configFile, string(h.read("../../examples/flannel.yaml")), 0o600)
	h.dropIn("stand-in", standInForFlannel)
	// The node waits for the add-on, so it has to tell of the add-on's trouble.
	h.want(h.Run("kubetend", "up", "--bundle", bundle, "--timeout", waitTimeout.String()), 1, "the add-on flannel has failed", "/upstream/kube-flannel.yml")

	h.WriteFile("/upstream/kube-flannel.yml", string(data), 0o644)
	h.want(h.Run("kubetend", "up", "--bundle", bundle), 0, "The node is ready")
	h.want(h.Run("kubectl", "-n", "kube-flannel", "get", "configmap", "kube-flannel-cfg", "-o", "yaml"), 0, `"Type":"wireguard"`)
	if address := h.runOn("n1", "first"); !strings.HasPrefix(address, "10.42.") {
		t.Errorf("a pod has the address %s", address)
	}
	h.reboot()
	h.awaitReady()
	h.Must("kubetend", "reset", "--yes")
	h.empty("CNI configs", h.sh("ls /etc/cni/net.d"))
}
