package sim

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

// This file is the little that the simulation has of kubelet, the controllers and a workload.

const (
	etcdPod = distro.Datastore
	apiPod  = distro.API

	startUp   = time.Second
	backOff   = 4 * time.Second
	heartbeat = 10 * time.Second
	// gracePeriod is how long a kubelet may be silent before its Node is lost.
	gracePeriod = 40 * time.Second
)

// staticPod is one run of a component. It outlives kubelet, but not k3s.
type staticPod struct {
	text     []byte
	manifest manifest
	since    time.Time
	replica  int
	// death says why it has exited, and deaths how often it has in a row.
	death  error
	deaths int
}

func (p *staticPod) up() bool { return p != nil && p.death == nil && time.Since(p.since) >= startUp }

// main returns the kubelet or k3s that runs on a host, whoever has started it, or nil.
func (h *machine) main() *child {
	for _, name := range []string{kubeletName, k3sName} {
		if c := h.children[name]; c != nil && c.status.Running {
			return c
		}
		if s := h.services[name]; s.running {
			return &child{spec: supervisor.Spec{Name: name, Path: s.path}}
		}
	}
	return nil
}

// runPods starts what the manifests ask for, and ends what they no longer do.
func (w *world) runPods(h *machine) {
	if pod := h.pods[etcdPod]; pod.up() {
		if err := w.tendDatastore(h, pod.manifest); err != nil {
			pod.death, pod.since, pod.deaths = err, time.Now(), pod.deaths+1
		}
	}
	main := h.main()
	if main == nil || !h.runtimeRuns() {
		return
	}
	for _, name := range []string{etcdPod, apiPod} {
		text, old := h.disk.read(manifestOf(name)), h.pods[name]
		same := old != nil && bytes.Equal(old.text, text)
		if same && (old.death == nil || time.Since(old.since) < backOff) {
			continue
		}
		m, ok := decode[manifest](text)
		if delete(h.pods, name); !ok {
			continue
		}
		pod := w.startPod(h, name, m, main)
		if pod.text, h.pods[name] = text, pod; pod.death != nil {
			if pod.deaths = 1; same {
				pod.deaths += old.deaths
			}
		}
	}
}

func (w *world) startPod(h *machine, name string, m manifest, main *child) *staticPod {
	h.starts++
	if main.spec.Name == k3sName {
		m.Version, m.Etcd = main.spec.Path, etcdOf(main.spec.Path)
	}
	pod := &staticPod{manifest: m, since: time.Now()}
	switch {
	case string(h.disk.read(caFile)) != m.CA:
		pod.death = errors.New("its certificates are missing")
	case name == etcdPod:
		pod.replica, pod.death = w.openDatastore(h, m)
	case strings.HasPrefix(m.Version, brokenVersion):
		pod.death = errors.New("this release is broken")
	}
	return pod
}

// report is a kubelet that registers its Node, and keeps its status and its heartbeat up to date.
func (w *world) report(h *machine) {
	main := h.main()
	if main == nil || !h.on() {
		return
	}
	server, err := w.serverAt(h, proxyAddress, string(h.disk.read(caFile)))
	if err != nil {
		h.apiLost = time.Now()
		return
	}
	g, key, runtime := w.groupOf(server), nodeKey(h.name), "containerd://"+h.runtimeVersion()
	node := objectAt[*corev1.Node](g.data, key)
	if node == nil && !main.registered {
		settings, _ := decode[manifest](h.disk.read(kubeletFile))
		w.put(g, key, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{cluster.InstanceLabel: settings.Instance}}})
		return
	}
	if main.registered = true; node == nil {
		return
	}
	info := corev1.NodeSystemInfo{BootID: h.bootID(), KubeletVersion: main.spec.Path, ContainerRuntimeVersion: runtime}
	if have := node.Status.NodeInfo; have.BootID != info.BootID || have.KubeletVersion != info.KubeletVersion || have.ContainerRuntimeVersion != runtime || !isReady(node) {
		w.editNode(g, h.name, func(node *corev1.Node) {
			node.Status.NodeInfo, node.Status.Addresses = info, []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: h.address.String()}}
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
			node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", h.address.As4()[3])}
		})
	} else if time.Since(h.heartbeat) < heartbeat {
		return
	}
	h.heartbeat = time.Now()
	w.put(g, leaseKey(h.name), &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())}})
}

func leaseKey(node string) objectKey { return objectKey{"leases", corev1.NamespaceNodeLease, node} }

func (h *machine) bootID() string { return fmt.Sprint(h.name, "-", h.boots) }

func isReady(node *corev1.Node) bool {
	return len(node.Status.Conditions) > 0 && node.Status.Conditions[0].Status == corev1.ConditionTrue
}

// runControllers marks the Nodes that have fallen silent, and keeps one pod of a ReplicaSet running, for a drain to move.
func (w *world) runControllers(server *machine) {
	g, web := w.groupOf(server), objectKey{"pods", metav1.NamespaceDefault, "web"}
	for _, h := range w.hosts {
		node, lease := objectAt[*corev1.Node](g.data, nodeKey(h.name)), objectAt[*coordinationv1.Lease](g.data, leaseKey(h.name))
		switch {
		case node == nil || !isReady(node):
		case lease != nil && time.Since(lease.Spec.RenewTime.Time) > gracePeriod && time.Since(server.pods[apiPod].since) > gracePeriod:
			w.editNode(g, h.name, func(node *corev1.Node) { node.Status.Conditions[0].Status = corev1.ConditionUnknown })
		case !node.Spec.Unschedulable && g.data.objects[web] == nil:
			owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: new(true)}
			w.put(g, web, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{owner}}, Spec: corev1.PodSpec{NodeName: h.name}})
			return
		}
	}
}

// writeAsWorkload makes a write, once it has found all earlier ones there.
func (w *world) writeAsWorkload(server *machine) {
	_ = w.update(w.groupOf(server), func(c *contents) error {
		if lost := w.acknowledged[c.lineage] - c.writes; lost > 0 {
			w.violate("%s serves data that lacks acknowledged writes", server.name)
		}
		c.writes++
		w.acknowledged[c.lineage] = c.writes
		return nil
	})
}
