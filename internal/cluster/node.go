package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	// InstanceLabel distinguishes a node from an earlier node of the same name. kubelet sets it too, so
	// a Node that registers itself again keeps it.
	InstanceLabel = "kubetend.io/instance"
	// RolePrefix and a role make a label. A kubelet cannot set one.
	RolePrefix = "node-role.kubernetes.io/"

	createdAnnotation  = "kubetend.io/created-by"
	joinedAnnotation   = "kubetend.io/joined-from"
	cordonedAnnotation = "kubetend.io/cordoned"
	probeAnnotation    = "kubetend.io/probe"
	requestAnnotation  = "kubetend.io/request"
	answerAnnotation   = "kubetend.io/answer"
)

// Node is the part of a Kubernetes Node that other nodes keep in memory.
type Node struct {
	Name, Instance, Version string
	Role                    config.Role
	Addresses               []netip.Addr
	// JoinedFrom is the node's address as of its join, known before kubelet reports one.
	JoinedFrom string
	PodCIDRs   []netip.Prefix
	// Probe is the address of the node's probe on the pod network, if it has one.
	Probe           netip.Addr
	Ready, Cordoned bool
	// ReadOnly means that the cordon is for a disk that cannot be written.
	ReadOnly bool
	// Lost means that the node's kubelet has stopped reporting.
	Lost    bool
	Request Request
	// Purpose is why the node asks for the disruption lock.
	Purpose string
	Answer  string
	Upgrade Progress
}

func slim(node *corev1.Node) Node {
	n := Node{
		Name: node.Name, Instance: node.Labels[InstanceLabel], Version: node.Status.NodeInfo.KubeletVersion, Role: config.Worker,
		Ready: readiness(node) == corev1.ConditionTrue, Lost: readiness(node) == corev1.ConditionUnknown, Cordoned: node.Spec.Unschedulable,
		Request: Request(node.Annotations[requestAnnotation]), Answer: node.Annotations[answerAnnotation], Purpose: node.Annotations[purposeAnnotation],
		JoinedFrom: node.Annotations[joinedAnnotation], Upgrade: progressOf(node), Probe: ProbeOf(node), ReadOnly: node.Annotations[cordonedAnnotation] == forReadOnly,
	}
	for _, role := range []config.Role{config.ControlPlane, config.TieBreaker} {
		if _, has := node.Labels[RolePrefix+string(role)]; has {
			n.Role = role
		}
	}
	for _, a := range node.Status.Addresses {
		if address, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			n.Addresses = append(n.Addresses, address)
		}
	}
	for _, text := range node.Spec.PodCIDRs {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			n.PodCIDRs = append(n.PodCIDRs, cidr)
		}
	}
	return n
}

func readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status
		}
	}
	return ""
}

// AnnounceProbe stores the address of a node's probe, which is valid until its next boot.
func AnnounceProbe(ctx context.Context, api kube.API, name string, address netip.Addr) error {
	return kube.ChangeNode(ctx, api, name, func(node *corev1.Node) error {
		if delete(node.Annotations, probeAnnotation); address.IsValid() {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, probeAnnotation, address.String()+" "+node.Status.NodeInfo.BootID)
		}
		return nil
	})
}

// ProbeOf returns what AnnounceProbe has stored, or an invalid address.
func ProbeOf(node *corev1.Node) netip.Addr {
	text, _ := strings.CutSuffix(node.Annotations[probeAnnotation], " "+node.Status.NodeInfo.BootID)
	address, _ := netip.ParseAddr(text)
	// A Node's own word must not make other nodes connect to anything but its pods.
	for _, text := range node.Spec.PodCIDRs {
		if cidr, err := netip.ParsePrefix(text); err == nil && cidr.Contains(address) {
			return address
		}
	}
	return netip.Addr{}
}

// GetNode returns a Node, and whether there is one.
func GetNode(ctx context.Context, api kube.API, name string) (Node, bool, error) {
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Node{}, false, nil
	case err != nil:
		return Node{}, false, fmt.Errorf("read Node %s: %w", name, err)
	}
	return slim(node), true, nil
}

// heartbeatGap is how long Kubernetes itself waits for a kubelet's Lease.
const heartbeatGap = 40 * time.Second

// Alive reports whether a kubelet on another host still runs the Node. It watches for a change of
// the heartbeat, so the hosts' clocks need not agree. It calls waiting before it starts to wait.
func Alive(ctx context.Context, api kube.API, name string, own []netip.Addr, waiting func(string)) (bool, error) {
	var first string
	for start := time.Now(); time.Since(start) < heartbeatGap; {
		node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, ignoreNotFound(err)
		}
		if readiness(node) == corev1.ConditionUnknown || slices.ContainsFunc(slim(node).Addresses, func(a netip.Addr) bool { return slices.Contains(own, a) }) {
			return false, nil
		}
		beat := "none"
		if lease, err := api.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{}); err == nil {
			beat = lease.ResourceVersion
		} else if !apierrors.IsNotFound(err) {
			return false, fmt.Errorf("read the heartbeat of %s: %w", name, err)
		}
		if first == "" {
			first = beat
			waiting(fmt.Sprintf("listening for a heartbeat of %s, for up to %s", name, heartbeatGap))
		}
		if beat != first {
			return true, nil
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(time.Second):
		}
	}
	return false, nil
}

// NameTaken refuses a joining node whose name a live node has.
func NameTaken(name, evidence string) error {
	return failure(CodeNameTaken, "the cluster has a node named "+name+" already", evidence,
		"set another name in the config, or take that node out of the cluster first")
}

// CheckName makes sure that no living node on another host has the name.
func CheckName(ctx context.Context, api kube.API, name string, own []netip.Addr, waiting func(string)) error {
	alive, err := Alive(ctx, api, name, own, waiting)
	if alive {
		return NameTaken(name, "Its kubelet is alive.")
	}
	return err
}

// Claimant is a node that wants a name.
type Claimant struct {
	Name, Instance string
	Addresses      []netip.Addr
	PodCIDRs       []netip.Prefix
	Metadata       kube.Metadata
	Cordoned       bool
	// Capacity is used until kubelet reports its own. On a Node without capacity, kubelet permanently
	// rejects its static pods.
	Capacity corev1.ResourceList
}

// Claim creates the Node, or takes over the Node of a dead node with the same name. If two nodes
// claim a name at once, only one succeeds.
func Claim(ctx context.Context, api kube.API, c Claimant, waiting func(string)) error {
	nodes := api.CoreV1().Nodes()
	before, found, err := GetNode(ctx, api, c.Name)
	if err != nil || before.Instance == c.Instance {
		return err
	}
	if !found {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: c.Name, Annotations: map[string]string{createdAnnotation: c.Instance, joinedAnnotation: c.Addresses[0].String()}},
			Spec:       corev1.NodeSpec{Unschedulable: c.Cordoned},
			Status:     corev1.NodeStatus{Capacity: c.Capacity, Allocatable: c.Capacity},
		}
		for _, cidr := range c.PodCIDRs {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = c.PodCIDRs[0].String(), append(node.Spec.PodCIDRs, cidr.String())
		}
		if c.Cordoned {
			node.Annotations[cordonedAnnotation] = ""
		}
		if err := c.Metadata.ApplyTo(node); err != nil {
			return err
		}
		if _, err := nodes.Create(ctx, node, metav1.CreateOptions{FieldManager: kube.FieldManager}); err != nil {
			return fmt.Errorf("register Node %s: %w", c.Name, err)
		}
		return nil
	}
	if err := CheckName(ctx, api, c.Name, c.Addresses, waiting); err != nil {
		return err
	}
	return kube.ChangeNode(ctx, api, c.Name, func(node *corev1.Node) error {
		if node.Labels[InstanceLabel] != before.Instance {
			return NameTaken(c.Name, "Another node has just claimed it.")
		}
		metav1.SetMetaDataLabel(&node.ObjectMeta, InstanceLabel, c.Instance)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, joinedAnnotation, c.Addresses[0].String())
		delete(node.Annotations, requestAnnotation)
		delete(node.Annotations, answerAnnotation)
		return nil
	})
}

// CreatedBy reports whether the Node exists and the instance created it, rather than took it over.
func CreatedBy(ctx context.Context, api kube.API, name, instance string) (bool, error) {
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return node.Labels[InstanceLabel] == instance && node.Annotations[createdAnnotation] == instance, nil
}

// Expel removes a node from the record and deletes its Node, unless a newer instance has taken the
// Node over. The node's datastore member must be gone already.
func Expel(ctx context.Context, api kube.API, name, instance string) error {
	node, err := api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	found := err == nil
	if err = ignoreNotFound(err); err != nil || found && node.Labels[InstanceLabel] != instance {
		return err
	}
	if _, err := Update(ctx, api, func(r *Record) error { r.Strike(name, instance); return nil }); err != nil || !found {
		return err
	}
	if err := api.CoreV1().Nodes().Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(string(node.UID))); ignoreNotFound(err) != nil {
		return fmt.Errorf("delete Node %s: %w", name, err)
	}
	return nil
}

// DropPods deletes the pods of a Node that is gone, so that they are replaced
// now and not in a minute.
func DropPods(ctx context.Context, api kube.API, name string) error {
	pods, err := podsOn(ctx, api, name)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if err := api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); ignoreNotFound(err) != nil {
			return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
