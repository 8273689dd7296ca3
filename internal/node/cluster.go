package node

import (
	"context"
	"fmt"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/podnet"
)

// The steps in this file need the API, and so come after wait-api.

func (w *work) publishConfig(ctx context.Context, _ operation.Progress) error {
	api, err := w.api()
	if err != nil {
		return err
	}
	return w.driver.Publish(ctx, w.site, api)
}

func (w *work) configureNode(ctx context.Context, progress operation.Progress) error {
	registered := w.nodeProbe(func(*corev1.Node) error { return nil })
	if err := w.wait(ctx, append(w.serving(), registered), progress); err != nil {
		return err
	}
	api, err := w.api()
	if err != nil {
		return err
	}
	want := metadata(w.site.Config)
	if err := kube.TolerateInDNS(ctx, api, want.Taints); err != nil {
		return err
	}
	return kube.SetMetadata(ctx, api, w.site.Config.Name, want)
}

// metadata leaves out kubeadm's control-plane taint, so that the node takes workloads.
func metadata(cfg config.Config) kube.Metadata {
	m := kube.Metadata{Labels: map[string]string{"node-role.kubernetes.io/" + string(cfg.Role): ""}, Annotations: cfg.Annotations}
	maps.Copy(m.Labels, cfg.Labels)
	for _, t := range cfg.Taints {
		m.Taints = append(m.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return m
}

func (w *work) podNetwork(ctx context.Context, progress operation.Progress) error {
	cfg := w.site.Config
	if cfg.Network.CNI != config.CNIBridge {
		return nil
	}
	network := podnet.Network{ClusterCIDRs: cfg.Network.PodCIDRs, Address: w.site.Addresses[0]}
	allotted := w.nodeProbe(func(node *corev1.Node) error {
		network.NodeCIDRs = nil
		for _, text := range node.Spec.PodCIDRs {
			cidr, err := netip.ParsePrefix(text)
			if err != nil {
				return fmt.Errorf("read the Node's pod network: %w", err)
			}
			network.NodeCIDRs = append(network.NodeCIDRs, cidr)
		}
		if network.NodeCIDRs == nil {
			return health.Failing("the Node has not been given a pod CIDR", "", "see 'kubetend logs kube-controller-manager'")
		}
		return nil
	})
	if err := w.wait(ctx, append(w.components(), allotted), progress); err != nil {
		return err
	}
	return podnet.Ensure(network)
}

func (w *work) nodeProbe(check func(*corev1.Node) error) health.Probe {
	return w.apiProbe("node", func(ctx context.Context, api *kube.Connection) error {
		node, err := kube.GetNode(ctx, api, w.site.Config.Name, w.site.Facts.BootID)
		if err != nil {
			return err
		}
		return check(node)
	})
}

func (w *work) apiProbe(name string, check func(context.Context, *kube.Connection) error) health.Probe {
	return health.Probe{Name: name, After: distro.API, Check: func(ctx context.Context) error {
		api, err := w.api()
		if err != nil {
			return err
		}
		return check(ctx, api)
	}}
}
