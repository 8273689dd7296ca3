package member

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/status"
)

// CodeNotGranted is the problem of labels and taints that a worker may not give itself.
const CodeNotGranted problem.Code = "metadata-not-granted"

// The labels by which the catalogue's add-ons choose their nodes.
const (
	workloadsLabel = "kubetend.io/workloads"
	sriovLabel     = "kubetend.io/sriov"
)

// SetMetadata gives the Node the config's labels, annotations and taints, as far as this node may.
func (m *Member) SetMetadata(ctx context.Context, api *kube.Connection) error {
	want, name := m.Metadata(), m.Node.Config.Name
	if m.Node.Config.Role.Votes() {
		return errors.Join(kube.TolerateInDNS(ctx, api, want.Taints), kube.SetMetadata(ctx, api, name, want))
	}
	// The label is how this host and one that has taken its name tell whose the Node is.
	left, err := kube.SetAsKubelet(ctx, api, name, want, func(node *corev1.Node) bool {
		instance := node.Labels[cluster.InstanceLabel]
		return instance == "" || instance == m.Node.Cluster.Instance
	})
	if err != nil {
		return err
	}
	m.Status.Note(status.AboutMetadata, nil)
	if left != nil {
		m.Status.Note(status.AboutMetadata, problem.List{{
			Code: CodeNotGranted, Message: "the config has labels or taints that a worker may not give itself",
			Evidence: strings.Join(left, "\n"), Remedy: "run those commands as an administrator",
		}})
	}
	return nil
}

// Metadata leaves out kubeadm's control-plane taint, so that the node takes workloads.
func (m *Member) Metadata() kube.Metadata {
	cfg := m.Node.Config
	meta := kube.Metadata{Labels: map[string]string{}, Annotations: cfg.Annotations}
	maps.Copy(meta.Labels, cfg.Labels)
	meta.Labels[cluster.InstanceLabel] = m.Node.Cluster.Instance
	if cfg.Role.Votes() {
		meta.Labels[cluster.RolePrefix+string(cfg.Role)] = ""
		meta.Labels[cluster.RolePrefix+string(config.ControlPlane)] = m.Driver.ControlPlaneLabel()
	}
	if cfg.Role != config.TieBreaker {
		meta.Labels[workloadsLabel] = "true"
	}
	if m.Host.HasSRIOV() {
		meta.Labels[sriovLabel] = "true"
	}
	for _, t := range cfg.Taints {
		meta.Taints = append(meta.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return meta
}

// Claim creates the node's Node, or takes over that of a dead node. Without podCIDRs, the cluster allots some.
func (m *Member) Claim(ctx context.Context, api *kube.Connection, podCIDRs []netip.Prefix) error {
	cpus, memory, err := m.Host.Capacity()
	if err != nil {
		return err
	}
	cfg := m.Node.Config
	claimant := cluster.Claimant{
		Name: cfg.Name, Instance: m.Node.Cluster.Instance, Addresses: m.Node.Addresses, PodCIDRs: podCIDRs,
		Metadata: m.Metadata(), Cordoned: cfg.Role == config.TieBreaker,
		Capacity: corev1.ResourceList{
			corev1.ResourcePods:   resource.MustParse("110"),
			corev1.ResourceCPU:    *resource.NewQuantity(cpus, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
		},
	}
	if !cfg.Role.Votes() {
		claimant.Metadata = claimant.Metadata.ForKubelet()
	}
	return cluster.Claim(ctx, api, claimant, operation.Progress(ctx))
}
