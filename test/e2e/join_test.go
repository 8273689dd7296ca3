//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestJoining(t *testing.T) {
	story(t, labtest.Start(t, 3),
		chapter{"bad tokens are refused before anything changes", badTokens},
		chapter{"a live node keeps its name", nameTaken},
		chapter{"a worker's static pods and leftovers", staticPods},
		chapter{"a worker names what it may not set", workerMetadata},
		chapter{"a worker starts without its cluster", workerAlone},
		chapter{"a join that gets nowhere is given up", watchdog},
		chapter{"leave works in the middle of a join", leaveMidJoin},
		chapter{"a budget holds up a worker's leave", workerLeaves},
	)
}

// altered returns a token with something changed in it.
func (h host) altered(text string, change func(*token.Token)) string {
	h.t.Helper()
	t, err := token.Parse(text)
	if err == nil {
		change(&t)
		text, err = t.Encode()
	}
	if err != nil {
		h.t.Fatal(err)
	}
	return text
}

type generated struct{ Founder, ControlPlane, Worker string }

func (h host) generate() generated {
	h.t.Helper()
	return decode[generated](h, h.Run("kubetend", "token", "generate", "--endpoint", "10.77.0.11", "-o", "json"))
}

func badTokens(h host) {
	n2 := h.n(2)
	h.Must("kubetend", "up", "--bundle", bundle)
	good := h.token("worker")
	revoked := decode[struct{ ID, Token string }](h, h.Run("kubetend", "token", "create", "--role", "control-plane", "-o", "json"))
	h.want(h.Run("kubetend", "token", "list"), 0, revoked.ID, "control-plane", "worker")
	if !h.changed("token", "revoke", revoked.ID) || h.changed("token", "revoke", revoked.ID) || strings.Contains(h.Must("kubetend", "token", "list"), revoked.ID) {
		h.t.Error("the token was not revoked exactly once")
	}

	h.want(n2.join(h.generate().Worker), 1, "does not have the CA", "secret was not sent")
	h.want(n2.join(h.altered(good, func(t *token.Token) { t.Cluster = token.NewID() })), 1, "another cluster", "secret was not sent")
	h.want(n2.join(h.altered(good, func(t *token.Token) { t.Expires = time.Now().Add(-time.Minute) })), 1, "expired at")
	h.eventually("the API server to forget the token", func() error {
		if r := h.Run("kubectl", "--kubeconfig", "/dev/null", "--server", "https://10.77.0.11:6443", "--insecure-skip-tls-verify", "--token", h.bearer(revoked.Token), "get", "--raw", "/api"); r.Code == 0 {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	h.want(n2.join(revoked.Token), 1, "revoked")
	h.want(n2.join(good[:len(good)-20]), 2, "cut short")
	h.want(n2.join(""), 2, "not a kubetend token")
	h.want(n2.withConfig("role: control-plane", "up", "--bundle", bundle, "--join", good), 2, "a worker token cannot make a control-plane")
	h.empty("what n2 has", n2.existing("/etc/kubetend /var/lib/kubetend /etc/kubernetes"))
}

func (h host) bearer(text string) (bearer string) {
	h.altered(text, func(t *token.Token) { bearer = t.Bearer() })
	return bearer
}

func nameTaken(h host) {
	n2 := h.n(2)
	for _, role := range []string{"worker", "control-plane"} {
		h.want(n2.withConfig("name: n1", "up", "--bundle", bundle, "--join", h.token(role)), 1, "a node named n1 already")
	}
	h.want(n2.Run("test", "-e", "/etc/kubernetes"), 1)
	h.awaitMembers("n1", "n1")
}

func staticPods(h host) {
	n2, worker := h.n(2), h.token("worker")
	n2.WriteFile("/etc/kubernetes/manifests/own.yaml",
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"own"},"spec":{"containers":[{"name":"c","image":"`+busybox+`","command":["sleep","86400"]}]}}`, 0o600)
	n2.WriteFile("/etc/kubernetes/manifests/etcd.yaml", "left over\n", 0o600)
	const config = "labels: {site: north}\ntaints: [{key: edge, effect: PreferNoSchedule}]\n"
	h.want(n2.withConfig(config, "up", "--bundle", bundle, "--join", worker), 1, "control-plane-manifests", "manifests/etcd.yaml")
	h.want(n2.withConfig(config+"preflight: {waive: [control-plane-manifests]}", "up", "--bundle", nextBundle, "--no-wait"), 0)
	// It runs the cluster's kube-proxy, which is not in its own bundle.
	n2.await("Pull", "sh", "-c", "kubetend status || true")
	n2.sh("cd /root; tar -xf " + bundle + " images.tar; ctr -n k8s.io images import images.tar; rm images.tar; sync -f /")
	h.want(n2.Run("kubetend", "up"), 0, "manifests/own.yaml")
	h.await("Running", "kubectl", "get", "pod", "own-n2")
	h.equal("the leftover", n2.sh("cat /var/lib/kubetend-aside/*/etc/kubernetes/manifests/etcd.yaml"), "left over")
	h.equal("the Node", h.kubectl("get", "node", "n2", "-o", "jsonpath={..kubeletVersion} {.metadata.labels.site} {.spec.taints[*].key}"), "v1.34.3 north edge")
	n2.want(n2.Run("grep", "-rF", "-e", h.bearer(worker), "-e", strings.TrimSpace(worker), "/var/log"), 1)

	h.want(h.n(3).withConfig("name: n2", "up", "--bundle", bundle, "--join", worker), 1, "a node named n2 already")
}

func workerMetadata(h host) {
	n2 := h.n(2)
	n2.apply("labels: {site: south, node-role.kubernetes.io/edge: ''}")
	h.equal("the label", h.kubectl("get", "node", "n2", "-o", "jsonpath={.metadata.labels.site}"), "south")
	for _, p := range n2.awaitProblem("metadata-not-granted").Problems {
		if p.Code == "metadata-not-granted" {
			h.sh(p.Evidence)
		}
	}
	n2.awaitStatus("no problems", func(s status) bool { return len(s.codes()) == 0 })
}

func workerAlone(h host) {
	n2 := h.n(2)
	for _, t := range decode[struct{ Tokens []struct{ ID string } }](h, h.Run("kubetend", "token", "list", "-o", "json")).Tokens {
		h.Must("kubetend", "token", "revoke", t.ID)
	}
	n2.PowerCut()
	h.Partition()
	n2.Boot()
	n2.awaitProblem("cluster-unreachable")
	n2.await("86400", "pgrep", "-ax", "sleep")
	h.lab.Heal()
	n2.awaitReady()
}

// watchdog joins a control plane whose kubelet cannot start.
func watchdog(h host) {
	n3 := h.n(3)
	n3.WriteFile("/usr/local/sbin/reboot", "#!/bin/sh\necho asked >>/var/log/reboots\n", 0o755)
	const broken = "components: {kubelet: {args: {no-such-flag: x}}}\n"
	h.want(n3.withConfig(broken+"join: {watchdog: {attempts: 2}}", "up", "--bundle", bundle, "--join", h.token("control-plane")),
		1, "attempt 1 to join has failed", "given up (attempts: 2)", "unknown flag: --no-such-flag")
	h.want(n3.Run("test", "-e", "/var/log/reboots"), 1)
	h.awaitMembers("n1 n2", "n1")

	h.want(n3.withConfig(broken+"join: {watchdog: {attempts: 1, reboot: true}}", "up", "--bundle", bundle), 1, "rebooting")
	n3.awaitProblem("join-failed")
	h.equal("reboots", n3.sh("cat /var/log/reboots"), "asked")
	h.awaitMembers("n1 n2", "n1")
}

func leaveMidJoin(h host) {
	n3 := h.n(3)
	const point = "join/promote:after"
	n3.Must("kubetend", "debug", "break", "set", point)
	h.want(n3.withConfig("", "up", "--bundle", bundle, "--no-wait"), 0)
	n3.awaitStatus("the join to be held", func(s status) bool { return s.Operation.Held == point })
	h.want(h.Run("kubetend", "member", "list"), 0, "2 of 2 voters up")
	n3.Must("kubetend", "leave", "--yes")
	n3.awaitMembers("n3", "n3")
	h.awaitMembers("n1 n2", "n1")
	h.want(h.Run("kubetend", "leave", "--yes"), 1, "only voter")
}

func workerLeaves(h host) {
	n2 := h.n(2)
	h.kubectl("cordon", "n1")
	h.kubectl("create", "deployment", "guarded", "--image", busybox, "--", "sh", "-c", "trap exit TERM; sleep 86400 & wait")
	h.kubectl("rollout", "status", "deployment/guarded", "--timeout", waitTimeout.String())
	h.kubectl("create", "poddisruptionbudget", "guard", "--selector", "app=guarded", "--min-available", "1")
	h.kubectl("uncordon", "n1")

	n2.Must("kubetend", "leave", "--yes", "--no-wait")
	n2.await("budget guard", "sh", "-c", "kubetend status || true")
	h.kubectl("delete", "poddisruptionbudget", "guard")
	n2.awaitStatus("a cluster of its own", func(s status) bool { return s.Ready && s.Role == "control-plane" && s.Intent == "leave" })
	h.awaitMembers("n1", "n1")
	h.await("<n1>", "kubectl", "get", "pods", "--selector", "app=guarded", "-o", "jsonpath=<{.items[*].spec.nodeName}>")
}

func TestClusterFromGeneratedTokens(t *testing.T) {
	story(t, labtest.Start(t, 4),
		chapter{"joiners wait for the founder", bootTogether},
		chapter{"the tie-breaker stays empty", tieBreaker},
		chapter{"a change on one control plane reaches all, in turn", sharedSettings},
		chapter{"the cluster moves to an endpoint of the operator's", ownEndpoint},
	)
}

func bootTogether(h host) {
	tokens := h.generate()
	configs := map[int]string{
		2: "join: {token: " + tokens.ControlPlane + "}",
		3: "role: tie-breaker\njoin: {token: " + tokens.ControlPlane + "}",
		4: "join: {token: " + tokens.Worker + "}",
	}
	for n, config := range configs {
		h.want(h.n(n).withConfig(config, "up", "--bundle", bundle, "--no-wait"), 0)
	}
	for n := range configs {
		h.n(n).awaitProblem("cluster-unreachable")
		h.want(h.n(n).Run("test", "-e", "/etc/kubernetes"), 1)
	}
	h.want(h.withConfig("network: {serviceCIDRs: [10.200.0.0/16]}\nsecrets: {encryptAtRest: false}", "up", "--bundle", bundle, "--join", tokens.Founder), 0)
	for n := range configs {
		h.n(n).awaitReady()
	}
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	// The joiners have taken the founder's networks.
	acrossNodes(h)
}

func tieBreaker(h host) {
	h.equal("tie-breakers", h.kubectl("get", "nodes", "--selector", "node-role.kubernetes.io/tie-breaker", "-o", "jsonpath={..metadata.name} {..unschedulable}"), "n3 true")
	h.kubectl("run", "squatter", "--image", busybox, "--overrides", `{"spec":{"nodeName":"n3","terminationGracePeriodSeconds":0}}`, "--", "sleep", "86400")
	h.kubectl("uncordon", "n3")
	h.await("true", "kubectl", "get", "node", "n3", "-o", "jsonpath={.spec.unschedulable}")
	h.kubectl("wait", "--for=delete", "pod/squatter", "--timeout", waitTimeout.String())
}

func sharedSettings(h host) {
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=kept-plaintext")
	w := h.n(4).startWriter(h)
	h.n(2).WriteFile(configFile+".d/api.yaml", "api: {extraSANs: [api.example.com]}\nsecrets: {encryptAtRest: true}\n", 0o644)
	for n := 1; n <= 3; n++ {
		h.await("kept", "kubectl", "--server", "https://"+h.n(n).Address+":6443", "--tls-server-name", "api.example.com", "get", "secret", "kept")
	}
	for n := 1; n <= 3; n++ {
		h.n(n).awaitReady()
	}
	if gap := w.finish(h); gap > 20*time.Second {
		h.t.Errorf("writes stopped for %s", gap)
	}
	h.await(`"n3"`, "sh", "-c", `kubectl -n kube-system get configmap kubetend-cluster -o 'jsonpath={.data.turn}{.data.servers}' | grep '^{}'`)
	for n := 1; n <= 3; n++ {
		if node := h.n(n); node.backupHas(node.backUp(), "kept-plaintext") {
			h.t.Errorf("a new backup of %s has the Secret in clear", node.Name)
		}
	}
}

func ownEndpoint(h host) {
	const vip = "10.77.0.100"
	h.n(2).sh("ip address add " + vip + "/32 dev eth0; busybox start-stop-daemon -S -b -n relay -x /bin/busybox -- nc -ll -p 8443 -e busybox nc 10.77.0.12 6443")
	h.n(2).WriteFile(configFile+".d/endpoint.yaml", "api: {endpoint: '"+vip+":8443'}\n", 0o644)
	for n := 1; n <= 4; n++ {
		file := map[bool]string{true: "admin", false: "kubelet"}[n < 4]
		h.n(n).await(vip+":8443", "cat", "/etc/kubernetes/"+file+".conf")
		h.n(n).awaitReady()
	}
	h.want(h.Run("kubetend", "kubeconfig"), 0, "https://"+vip+":8443")
	h.runOn("n4", "through-the-vip")
}
