//go:build lab && e2e

package scale

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

const (
	bundlePath = "/srv/bundles/default.tar"
	// window is how long a daemon is watched. It is a multiple of the usual pauses between checks.
	window = 30 * time.Second

	// The pod network has room for 2,048 Nodes, and the API server notes each request of n2's.
	nodeConfig = `apiVersion: kubetend/v1
kind: NodeConfig
network: {podCIDRs: [10.128.0.0/13]}
components: {apiServer: {args: {audit-policy-file: /var/log/audit/policy.yaml, audit-log-path: /var/log/audit/log}}}
%s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer: {extraVolumes: [{name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit}]}
`
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: ["system:node:n2"]}]
`
)

// BenchmarkCluster loads a control plane and a worker with Nodes, and then the
// control plane alone with add-ons. Each part can run only once: give -benchtime 1x.
func BenchmarkCluster(b *testing.B) {
	l := labtest.Start(b, 2)
	n1, n2 := l.Host(1), l.Host(2)
	n1.WriteFile("/var/log/audit/policy.yaml", auditPolicy, 0o600)
	n1.WriteFile("/tmp/node.yaml", fmt.Sprintf(nodeConfig, ""), 0o600)
	n1.Must("kubetend", "up", "-f", "/tmp/node.yaml", "--bundle", bundlePath)
	b.Run("alone", func(b *testing.B) { alone(b, l.In(b).Host(1)) })

	n2.Must("kubetend", "up", "--bundle", bundlePath, "--join", strings.TrimSpace(n1.Must("kubetend", "token", "create", "--role", "worker")))
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint("nodes=", count), func(b *testing.B) { nodes(b, l.In(b).Host(1), l.In(b).Host(2), count) })
	}
	n1.Must("kubectl", "delete", "--raw", "/api/v1/nodes?labelSelector=scale")
	n2.Must("kubetend", "leave", "--yes", "--no-wait")
	n1.Must("kubectl", "wait", "--for=delete", "node/n2", "--timeout=1m")
	n2.PowerCut()

	for _, count := range []int{1000, 10000} {
		b.Run(fmt.Sprint("objects=", count), func(b *testing.B) { objects(b, l.In(b).Host(1), count) })
	}
}

// alone times status, and shows what the other figures start from.
func alone(b *testing.B, h *labtest.Host) {
	const runs = 20
	took := number(b, h, fmt.Sprintf(`began=$(date +%%s%%N); for i in $(seq %d); do kubetend status >/dev/null; done; echo $(($(date +%%s%%N) - began))`, runs))
	b.ReportMetric(took/runs, "ns/op")
	b.ReportMetric(idle(b, h), "idle-%CPU")
	b.ReportMetric(memory(b, h), "MB")
}

// nodes times how long the worker takes to have a route to each of so many.
func nodes(b *testing.B, n1, worker *labtest.Host, count int) {
	const (
		routes   = `ip route show proto 107 | grep -c 'via 10.77.0.200' || true`
		requests = `grep -vc '"userAgent":"kubelet/' /var/log/audit/log`
	)
	n1.Must("kubectl", "delete", "--raw", "/api/v1/nodes?labelSelector=scale")
	await(b, worker, routes, 0)
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "scale-%d", "labels": {"scale": ""}},
			"spec": {"podCIDR": "10.%d.%d.0/24"}, "status": {"addresses": [{"type": "InternalIP", "address": "10.77.0.200"}]}}`, i, 129+i/256, i%256)
	}
	n1.WriteFile("/tmp/nodes.json", list.String(), 0o600)

	asked, used, began := number(b, n1, requests), cpu(b, worker), time.Now()
	n1.Must("kubectl", "create", "-f", "/tmp/nodes.json")
	await(b, worker, routes, count)
	b.ReportMetric(float64(time.Since(began)), "ns/op")
	b.ReportMetric((cpu(b, worker)-used).Seconds()*1000, "worker-CPU-ms")

	usedByN1 := cpu(b, n1)
	b.ReportMetric(idle(b, worker), "worker-idle-%CPU")
	b.ReportMetric(100*float64(cpu(b, n1)-usedByN1)/float64(window), "idle-%CPU")
	b.ReportMetric((number(b, n1, requests)-asked)/time.Since(began).Minutes(), "worker-requests/min")
	b.ReportMetric(memory(b, worker), "worker-MB")
	b.ReportMetric(memory(b, n1), "MB")
}

// objects times an add-on of so many, each of which is new or changed.
func objects(b *testing.B, h *labtest.Host, count int) {
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: scale-%d}, data: {of: '%d'}}\n", i, count)
	}
	manifest := fmt.Sprintf("/etc/kubetend/scale-%d.yaml", count)
	h.WriteFile(manifest, list.String(), 0o600)
	h.WriteFile("/tmp/node.yaml", fmt.Sprintf(nodeConfig, "addons: [{name: scale, manifests: ["+manifest+"]}]"), 0o600)

	used, began := cpu(b, h), time.Now()
	h.Must("kubetend", "apply", "-f", "/tmp/node.yaml")
	b.ReportMetric(float64(time.Since(began)), "ns/op")
	b.ReportMetric((cpu(b, h)-used).Seconds()*1000, "CPU-ms")
	b.ReportMetric(memory(b, h), "MB")
	if have := number(b, h, fmt.Sprintf(`kubectl get --raw /api/v1/namespaces/default/configmaps | grep -o '"of":"%d"' | wc -l`, count)); int(have) != count {
		b.Fatalf("%v objects are in the cluster", have)
	}
}

func number(b *testing.B, h *labtest.Host, script string) float64 {
	b.Helper()
	n, err := strconv.ParseFloat(strings.TrimSpace(h.Must("sh", "-ec", script)), 64)
	if err != nil {
		b.Fatalf("%s: %v", script, err)
	}
	return n
}

func await(b *testing.B, h *labtest.Host, script string, want int) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if have := int(number(b, h, script)); have == want {
			return
		} else if time.Now().After(deadline) {
			b.Fatalf("%s: got %d, want %d", script, have, want)
		}
	}
}

const daemon = `/proc/$(cat /run/kubetend/daemon.pid)`

// memory returns the daemon's private memory in MB.
func memory(b *testing.B, h *labtest.Host) float64 {
	return number(b, h, `awk '/^RssAnon/ {print $2}' `+daemon+`/status`) * 1024 / 1e6
}

// cpu returns the time that the daemon's threads have run.
func cpu(b *testing.B, h *labtest.Host) time.Duration {
	return time.Duration(number(b, h, `cat `+daemon+`/task/*/schedstat | awk '{sum += $1} END {printf "%.0f", sum}'`))
}

// idle returns the percentage of a core that the daemon uses during one window.
func idle(b *testing.B, h *labtest.Host) float64 {
	used := cpu(b, h)
	time.Sleep(window)
	return 100 * float64(cpu(b, h)-used) / float64(window)
}
