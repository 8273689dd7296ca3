package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file connect the node's pods and clients with the other nodes.

func (w *work) podNetwork(ctx context.Context, progress operation.Progress) error {
	// Pods start as soon as they have a network, so the routes come first.
	err := w.retrying(ctx, progress, func(api *kube.Connection) error {
		view, err := cluster.Look(ctx, api)
		if err != nil {
			return err
		}
		return w.absorb(view)
	})
	cfg := w.site.Config
	// Its check tells of a failure.
	if w.allowRepair(checkForwardRules) == nil {
		_ = podnet.Admit(ctx, forwardedPods(cfg))
	}
	if err != nil || cfg.Network.CNI != config.CNIBridge {
		return err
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
	w.locked(func() { w.pods = network })
	return podnet.Ensure(network)
}

// forwardedPods returns the networks that kubetend lets through the host's forward
// chains. An add-on's pod network sees to that itself, and so does EVE.
func forwardedPods(cfg config.Config) []netip.Prefix {
	if cfg.Network.CNI == config.CNINone || cfg.EVE.Enabled {
		return nil
	}
	return cfg.Network.PodCIDRs
}

func (n *Node) findDroppedPods(ctx context.Context) error {
	return podnet.CheckAdmitted(ctx, forwardedPods(n.store.Get().Node.Config))
}

func (n *Node) admitPods(ctx context.Context) (string, error) {
	return "admitted the pods' networks at the end of that chain", podnet.Admit(ctx, forwardedPods(n.store.Get().Node.Config))
}

// absorb brings what the node keeps of its cluster in line with a view: its
// record, its list of API servers and its routes. It writes only what differs.
func (w *work) absorb(view cluster.View) error {
	w.absorbing.Lock()
	defer w.absorbing.Unlock()
	cfg := w.site.Config
	err := w.remember(func(m *state.Membership) {
		if cluster.Learn(m, view.Record) {
			m.Others = view.HasOthers(cfg.Name)
		}
	})
	if err = errors.Join(err, w.driver.Reach(w.site)); cfg.Network.CNI != config.CNIBridge {
		return err
	}
	var peers []podnet.Peer
	for _, n := range view.Nodes {
		if n.Name != cfg.Name {
			peers = append(peers, podnet.Peer{Name: n.Name, Addresses: n.Addresses, PodCIDRs: n.PodCIDRs})
		}
	}
	// The watch tries again, and one node's bad route must not keep another from starting.
	w.noteError(aboutRoutes, podnet.Route(cfg.Network.PodCIDRs, peers))
	return err
}
