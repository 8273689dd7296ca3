//go:build lab && e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// hops are the releases from 1.33 to the default, with the tags of their etcd.
var hops = []struct{ version, etcd, bundle string }{
	{"v1.34.3", newEtcd, nextBundle},
	{"v1.35.12", "3.6.6-0", kubeadm.bundle("v1.35.12")},
	{"v1.36.8", "3.6.8-0", kubeadm.bundle("v1.36.8")},
	{current, "3.7.0-0", bundle},
}

// catchUp returns the command with every hop's bundle, unless other has another for it, or "" for none.
func catchUp(other map[string]string, flags ...string) []string {
	command := append([]string{"kubetend", "upgrade", current}, flags...)
	for _, hop := range hops {
		if path, replaced := other[hop.version]; !replaced {
			command = append(command, "--bundle", hop.bundle)
		} else if path != "" {
			command = append(command, "--bundle", path)
		}
	}
	return command
}

func TestALoneNodeCatchesUp(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a node on 1.33", func(h host) {
			h.Must("kubetend", "up", "--bundle", oldBundle)
			h.startWitness(1)
		}},
		chapter{"what would fail on the way is refused before anything stops", refusedCatchUps},
		chapter{"a failure leaves the last version that worked", brokenHop},
		chapter{"the same command goes on from there", func(h host) {
			followHops(h, 1, hops[1:], catchUp(nil, "--timeout", "30m"), "The node is on "+current)
			h.equal("the backups from before each attempt", h.sh("kubetend backup list | grep -c before-upgrade"), "5")
			h.equal("the versions that are kept", h.sh("ls /var/lib/kubetend/artifacts | grep ^v | xargs"), "v1.36.8 "+current)
			h.equal("the API servers that are pinned", h.sh("ctr -n k8s.io images list | grep '^registry.*pinned=pinned' | grep -o 'kube-apiserver:[^ ]*' | xargs"),
				"kube-apiserver:v1.36.8 kube-apiserver:"+current)
		}},
		chapter{"a backup of etcd 3.7 is restored", kubeadm.backUpAndRestore},
	)
}

func TestAClusterCatchesUp(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 4), 1)
	h.Must("kubetend", "up", "--bundle", oldBundle)
	tokens := map[string]string{"n2": h.token("control-plane"), "n3": h.token("control-plane"), "n4": h.token("worker")}
	each := func(command func(host) labtest.Result, nodes ...int) {
		var commands []func() labtest.Result
		for _, n := range nodes {
			commands = append(commands, func() labtest.Result { return command(h.n(n)) })
		}
		h.together(commands...)
	}
	each(func(h host) labtest.Result { return h.join(tokens[h.Name], "--bundle", oldBundle) }, 2, 3, 4)
	h.startWitness(4)
	each(func(h host) labtest.Result { return h.Run(catchUp(nil, "--stage")...) }, 1, 2, 3, 4)
	followHops(h, 3, hops, []string{"kubetend", "upgrade", current, "--cluster", "--timeout", "45m"}, "n4: v1.36.8 to "+current+", upgraded")
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
}

// startWitness runs a workload, and a DaemonSet whose pods no drain moves.
func (h host) startWitness(nodes int) {
	h.t.Helper()
	h.startWeb()
	h.create(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: witness}, spec: {selector: {matchLabels: {app: witness}}, template: {
		metadata: {labels: {app: witness}}, spec: {containers: [{name: main, image: "` + busybox + `", command: [sh, -c, "echo since the start; exec sleep 86400"]}]}}}}`)
	h.await(fmt.Sprint(nodes), "kubectl", "get", "daemonset", "witness", "-o", "jsonpath={.status.numberReady}")
	h.sh("kubectl get pods -l app=witness -o name >/root/witnesses")
}

func (h host) checkWitnesses(version string) {
	h.t.Helper()
	for pod := range strings.FieldsSeq(h.sh("cat /root/witnesses")) {
		h.await("since the start", "kubectl", "logs", pod)
		h.await("alive", "kubectl", "exec", pod, "--", "echo", "alive")
		h.t.Logf("on %s, %s has had %s restarts", version, pod, h.kubectl("get", pod, "-o", "jsonpath={..restartCount}"))
	}
	h.awaitWeb()
}

// followHops holds the cluster at the end of each hop, where the node that moves the add-ons holds the disruption lock.
func followHops(h host, nodes int, hops []struct{ version, etcd, bundle string }, command []string, done string) {
	const end, beyond = "upgrade/addons:commit", "upgrade/addons:wait-ready"
	for n := 1; n <= nodes; n++ {
		h.n(n).Must("kubetend", "debug", "break", "set", end)
	}
	followed := make(chan labtest.Result, 1)
	go func() { followed <- h.Run(command...) }()
	for _, hop := range hops {
		var holder host
		h.within(5*waitTimeout, "the end of the hop to "+hop.version, func() error {
			if len(followed) > 0 {
				h.t.Fatalf("the command has ended: %s", <-followed)
			}
			for n := 1; n <= nodes; n++ {
				if holder = h.n(n); holder.status().Operation.Held == end {
					return nil
				}
			}
			return errors.New("no node is there")
		})
		h.awaitVersions(hop.version, hop.etcd)
		h.checkWitnesses(hop.version)
		holder.sh("kubetend debug break set " + beyond + "; kubetend debug break clear " + end)
		holder.awaitStatus("the hop's last step", func(s status) bool { return s.Operation.Held == beyond })
		holder.sh("kubetend debug break set " + end + "; kubetend debug break clear " + beyond)
	}
	h.want(<-followed, 0, done)
	h.want(h.Run("kubetend", "logs", "-n", "100000"), 0, "etcd runs 3.6.11-0")
}

func refusedCatchUps(h host) {
	h.apply("components: {kubelet: {args: {pod-infra-container-image: registry.k8s.io/pause:3.10}}, etcd: {args: {experimental-compaction-batch-limit: '500'}}}")
	refused := func(other map[string]string, texts ...string) {
		h.t.Helper()
		h.awaitPods()
		processes := h.sh("pgrep -x 'etcd|kube-.*|kubelet' | xargs")
		h.want(h.Run(catchUp(other)...), 1, texts...)
		h.equal("processes", h.sh("pgrep -x 'etcd|kube-.*|kubelet' | xargs"), processes)
	}
	refused(nil, "while preparing v1.35.12", "unknown flag: --pod-infra-container-image")
	h.apply("components: {kubelet: {args: {}}, etcd: {args: {experimental-compaction-batch-limit: '500'}}}")
	refused(map[string]string{"v1.36.8": ""}, "while preparing v1.36.8", "--bundle")
	refused(nil, "while preparing "+current, "no flag --experimental-compaction-batch-limit")
	h.apply("components: {etcd: {args: {}}}")

	const corefile = `kubectl -n kube-system get configmap coredns -o yaml | sed '%s' | kubectl replace -f -`
	h.sh(fmt.Sprintf(corefile, "s/loadbalance/loadbalanse/"))
	refused(nil, "a trial of the new CoreDNS", "loadbalanse")
	h.sh(fmt.Sprintf(corefile, "s/loadbalanse/loadbalance/"))
	h.await("No resources", "sh", "-c", "kubectl -n kube-system get jobs 2>&1")
}

func brokenHop(h host) {
	broken := h.makeBundle(hops[1].bundle, variant{images: map[string]files{"registry.k8s.io/kube-apiserver:v1.35.12": h.failing("kube-apiserver")}})
	h.want(h.Run(catchUp(map[string]string{"v1.35.12": broken}, "--timeout", "20m")...), 1, "has failed at v1.35.12, and was rolled back", "this kube-apiserver is broken")
	h.awaitVersions("v1.34.3", hops[1].etcd)
	h.checkWitnesses("v1.34.3")
}
