//go:build lab && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestConfig(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"preflight names all findings", preflightFindings},
		chapter{"a scheduler that cannot start is named", brokenScheduler},
		chapter{"files are followed", reload},
		chapter{"a bad or missing file changes nothing", lastGoodStays},
		chapter{"components take their settings", componentSettings},
		chapter{"a change that breaks a component is undone", badChangeIsUndone},
	)
}

func preflightFindings(h host) {
	h.sh("busybox httpd -p 10250; busybox httpd -p 2379")
	const overlap = "network: {serviceCIDRs: [10.77.0.0/16]}\nartifacts: {bundle: " + bundle + "}\n"
	h.want(h.withConfig(overlap, "doctor"), 1, "10250", "2379", "network-overlap")
	h.want(h.withConfig(overlap+"preflight: {waive: [ports, network-overlap]}", "doctor"), 0, "waived")
	h.want(h.withConfig("preflight: {waive: [prots]}", "up"), 2, "prots")
	h.want(h.withConfig(overlap, "up"), 1, "10250", "2379", "network-overlap")
	h.want(h.Run("test", "-e", "/etc/kubernetes"), 1)
	h.sh("pkill -x busybox")
}

func brokenScheduler(h host) {
	const inClear = "secrets: {encryptAtRest: false}\n"
	h.want(h.withConfig(inClear+"components: {scheduler: {args: {no-such-flag: yes}}}", "up", "--bundle", bundle),
		1, "kube-scheduler keeps exiting", "unknown flag: --no-such-flag")
	h.want(h.Run("kubetend", "status"), 3, "unknown flag: --no-such-flag")

	// Putting the config right is enough, and what was written meanwhile stays.
	h.kubectl("create", "secret", "generic", "early", "--from-literal", "word=early-plaintext")
	h.want(h.withConfig(inClear+"components: {scheduler: null}", "up"), 0)
	h.kubectl("get", "secret", "early")
	h.addHook("note", "")
}

func (h host) awaitSite(want string) {
	h.t.Helper()
	h.await("<"+want+">", "kubectl", "get", "node", "n1", "-o", "jsonpath=<{.metadata.labels.site}>")
	h.awaitReady()
}

func reload(h host) {
	h.WriteFile(configFile+".d/10-site.yaml", "labels: {site: east}\r\n", 0o644)
	h.awaitSite("east")

	h.apply("reload: manual")
	h.WriteFile(configFile+".d/10-site.yaml", "labels: {site: west}\n", 0o644)
	h.want(h.Run("kubetend", "restart"), 0)
	h.equal("the label before SIGHUP", h.node("{.metadata.labels.site}"), "east")
	h.signal("HUP", h.status().Daemon.PID)
	h.awaitSite("west")

	h.sh("rm -r " + configFile + ".d")
	h.apply("reload: auto\nlabels: {site: south}")
	h.equal("hooks", h.hooked(), "note=operator")
}

func lastGoodStays(h host) {
	const newNetwork = "network: {serviceCIDRs: [10.200.0.0/16]}\n"
	installed := h.sh("cat " + configFile)
	h.want(h.withConfig(newNetwork, "apply"), 2, "serviceCIDRs cannot change")
	h.want(h.withConfig("lables: {}", "apply"), 2, "labels")
	h.equal("the installed config", h.sh("cat "+configFile), installed)

	for _, c := range []struct{ code, script string }{
		{"config-refused", "printf '" + header + newNetwork + "' >" + configFile},
		{"config-invalid", ": >" + configFile},
		{"config-missing", "rm " + configFile},
	} {
		h.sh(c.script)
		h.awaitProblem(c.code)
		h.awaitSite("south")
	}
	h.signal("KILL", h.status().Daemon.PID)
	h.awaitProblem("config-missing")
	h.awaitSite("south")
	h.want(h.Run("kubetend", "status"), 0, "warning")
}

const tuned = `
api: {port: 7443, extraSANs: [edge.example.com]}
secrets: {encryptAtRest: true}
components:
  apiServer: {args: {anonymous-auth: false}}
  scheduler: {args: {secure-port: 11259}}
  kubelet: {args: {healthz-port: 11248}}
`

const tunedDocuments = `---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 77
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
metricsBindAddress: 127.0.0.1:11249
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controllerManager: {extraArgs: [{name: secure-port, value: "11257"}]}
`

func componentSettings(h host) {
	version := func() string {
		return h.kubectl("get", "secret", "early", "-o", "jsonpath={.metadata.resourceVersion}")
	}
	plain := version()
	h.apply(tuned + tunedDocuments)
	h.awaitStatus("only the files from before", func(s status) bool { return strings.Join(s.codes(), " ") == "secrets-in-clear" })
	h.equal("hooks", h.hooked(), "note=config-change")

	h.want(h.Run("ss", "-Hltn"), 0, ":7443", ":11259", ":11257", ":11248")
	h.await(":11249", "ss", "-Hltn")
	h.await("77", "kubectl", "get", "node", "n1", "-o", "jsonpath={.status.capacity.pods}")
	h.kubectl("--tls-server-name", "edge.example.com", "get", "nodes")
	h.want(h.Run("kubectl", "--kubeconfig", "/dev/null", "--server", "https://10.77.0.11:7443", "--insecure-skip-tls-verify", "--username", "x", "--password", "x", "get", "--raw", "/readyz"), 1, "logged in")
	h.want(h.Run("kubectl", "-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), 0, "edge.example.com")

	h.kubectl("create", "secret", "generic", "late", "--from-literal", "word=late-plaintext")
	h.want(h.Run("grep", "-rq", "early-plaintext", "/var/lib/etcd"), 0)
	h.want(h.Run("grep", "-rq", "late-plaintext", "/var/lib/etcd"), 1)
	if version() == plain {
		h.t.Error("the Secret from before was not stored again")
	}
}

func badChangeIsUndone(h host) {
	// This also tries to turn encryption off, and must leave the Secrets readable.
	bad := strings.NewReplacer("anonymous-auth", "no-such-flag", "encryptAtRest: true", "encryptAtRest: false").Replace(tuned)
	h.want(h.withConfig(bad+tunedDocuments, "apply"), 1, "kube-apiserver keeps exiting", "unknown flag: --no-such-flag", "undone")
	h.want(h.Run("kubetend", "status"), 0, "config-rejected", "no-such-flag")
	h.kubectl("get", "secret", "early", "late")

	h.want(h.withConfig(strings.Replace(tuned, "healthz-port", "helthz-port", 1)+tunedDocuments, "apply"), 1, "kubelet keeps exiting", "unknown flag: --helthz-port")
	h.want(h.Run("kubetend", "status"), 0, "config-rejected")
	h.equal("hooks", h.hooked(), "note=config-change note=config-change")

	h.apply(tuned + tunedDocuments)
	h.awaitStatus("only the files from before", func(s status) bool { return strings.Join(s.codes(), " ") == "secrets-in-clear" })
}
