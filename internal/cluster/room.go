package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// This file predicts whether the scheduler could place a pod on another node. When in doubt it says
// no, which is safe: the pod only stays where it is.

// room is the nodes that take pods, other than the one that is drained.
type room struct{ hosts []*candidate }

// candidate is a node, with the resources and ports that its pods use.
type candidate struct {
	corev1.Node
	free    corev1.ResourceList
	ports   map[int32]bool
	tenants []tenant
}

// tenant is the part of a pod that affects the placement of other pods.
type tenant struct {
	namespace    string
	labels       labels.Set
	antiAffinity []corev1.PodAffinityTerm
}

func tenantOf(pod *corev1.Pod) tenant {
	t := tenant{namespace: pod.Namespace, labels: pod.Labels}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		t.antiAffinity = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return t
}

func findRoom(ctx context.Context, api kube.API, drained string) (*room, error) {
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	r, byName := &room{}, map[string]*candidate{}
	for _, node := range nodes.Items {
		if node.Name != drained {
			byName[node.Name] = newCandidate(node)
			r.hosts = append(r.hosts, byName[node.Name])
		}
	}
	pods := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	err = pods.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		if pod, _ := item.(*corev1.Pod); byName[pod.Spec.NodeName] != nil && !ended(pod) {
			byName[pod.Spec.NodeName].take(pod)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	return r, nil
}

func newCandidate(node corev1.Node) *candidate {
	c := &candidate{Node: node, free: corev1.ResourceList{}, ports: map[int32]bool{}}
	maps.Copy(c.free, node.Status.Allocatable)
	return c
}

// Shortage names a resource of which a node's pods request more than would be left beside a reservation, or returns "".
func Shortage(ctx context.Context, api kube.API, name string, reserved corev1.ResourceList) (corev1.ResourceName, error) {
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("read Node %s: %w", name, err)
	}
	pods, err := podsOn(ctx, api, name)
	for _, kind := range slices.Sorted(maps.Keys(reserved)) {
		need := reserved[kind].DeepCopy()
		for _, pod := range pods {
			if requests, _ := needsOf(&pod); !ended(&pod) {
				need.Add(requests[kind])
			}
		}
		if need.Cmp(node.Status.Capacity[kind]) > 0 {
			return kind, err
		}
	}
	return "", err
}

func needsOf(pod *corev1.Pod) (corev1.ResourceList, []int32) {
	needs := resource.PodRequests(pod, resource.PodResourcesOptions{})
	needs[corev1.ResourcePods] = *apiresource.NewQuantity(1, apiresource.DecimalSI)
	var ports []int32
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				ports = append(ports, port.HostPort)
			}
		}
	}
	return needs, ports
}

func (c *candidate) take(pod *corev1.Pod) {
	needs, ports := needsOf(pod)
	for name, need := range needs {
		left := c.free[name].DeepCopy()
		left.Sub(need)
		c.free[name] = left
	}
	for _, port := range ports {
		c.ports[port] = true
	}
	c.tenants = append(c.tenants, tenantOf(pod))
}

// place reserves another node for a pod, or says why there is none.
func (r *room) place(ctx context.Context, api kube.API, pod *corev1.Pod) (why string, err error) {
	var volumes []*corev1.PersistentVolume
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := api.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, v.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil || claim.Spec.VolumeName == "" {
			return "its claim " + v.PersistentVolumeClaim.ClaimName + " is not bound", ignoreNotFound(err)
		}
		bound, err := api.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return "its volume " + claim.Spec.VolumeName + " is gone", ignoreNotFound(err)
		}
		volumes = append(volumes, bound)
	}
	return r.placeWith(pod, volumes), nil
}

func (r *room) placeWith(pod *corev1.Pod, volumes []*corev1.PersistentVolume) (why string) {
	// The field has a manager only if the pod's author set it; the scheduler's binding leaves none.
	named := slices.ContainsFunc(pod.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.Subresource == "" && m.FieldsV1 != nil && strings.Contains(m.FieldsV1.String(), `"f:nodeName"`)
	})
	a := pod.Spec.Affinity
	switch {
	case named:
		return "it names its node"
	case slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return v.Spec.HostPath != nil || v.Spec.Local != nil }):
		return "its volume lies on this node"
	case len(pod.Spec.ResourceClaims) > 0, a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0,
		slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.DoNotSchedule }):
		return "its placement rules may allow no other node"
	}
	for _, c := range r.hosts {
		if c.admits(pod, volumes) && !slices.ContainsFunc(r.hosts, func(other *candidate) bool { return other.repels(tenantOf(pod), c) }) {
			c.take(pod)
			return ""
		}
	}
	return "no other node can take it"
}

func (c *candidate) admits(pod *corev1.Pod, volumes []*corev1.PersistentVolume) bool {
	needs, ports := needsOf(pod)
	for name, need := range needs {
		if !need.IsZero() && need.Cmp(c.free[name]) > 0 {
			return false
		}
	}
	selected, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(&c.Node)
	_, tainted := scheduling.FindMatchingUntoleratedTaint(klog.Background(), c.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return err == nil && selected && !tainted && !c.Spec.Unschedulable && readiness(&c.Node) == corev1.ConditionTrue &&
		!slices.ContainsFunc(ports, func(port int32) bool { return c.ports[port] }) &&
		!slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return volume.CheckNodeAffinity(v, c.Labels) != nil })
}

// repels reports whether an anti-affinity between pod and one of c's pods keeps pod off the target.
func (c *candidate) repels(pod tenant, target *candidate) bool {
	avoids := func(one, other tenant) bool {
		return slices.ContainsFunc(one.antiAffinity, func(term corev1.PodAffinityTerm) bool {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			inScope := one.namespace == other.namespace || term.Namespaces != nil || term.NamespaceSelector != nil
			return c.Labels[term.TopologyKey] == target.Labels[term.TopologyKey] && inScope && (err != nil || selector.Matches(other.labels))
		})
	}
	return slices.ContainsFunc(c.tenants, func(t tenant) bool { return avoids(pod, t) || avoids(t, pod) })
}
