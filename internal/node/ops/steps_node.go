package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file register and configure the node in its cluster.

// checkMembership asks the reachable peers whether the node is still a member,
// before it serves anything. It then starts the controllers, which keep checking.
func checkMembership(ctx context.Context, r *Run) error {
	if r.Store.Get().Node.Stage == state.Member && r.Member.Servers() != nil && !r.Children.Status(r.Driver.Main()).Running {
		if err := r.Member.NoteRemoval(cmp.Or(r.Member.AskPeers(ctx), r.Member.FindOriginal(ctx))); err != nil {
			return err
		}
		registerAgain(ctx, r)
	}
	r.Sync.Start(*r.Node)
	return nil
}

// registerAgain recreates a worker's deleted Node, on a distribution that
// accepts the worker's certificate only while the Node exists.
func registerAgain(ctx context.Context, r *Run) {
	if _, keeps := r.Driver.(distro.NameKeeper); !keeps || r.Node.Config.Role.Votes() {
		return
	}
	// A later wait reports an unreachable cluster.
	if api, err := r.Member.AnyAPI(ctx); err == nil {
		if _, found, err := cluster.GetNode(ctx, api, r.Node.Config.Name); err == nil && !found {
			r.Status.NoteError(status.AboutMetadata, r.Member.Claim(ctx, api, nil))
		}
	}
}

func configureNode(ctx context.Context, r *Run) error {
	var verdict *problem.Problem
	belongs := r.Member.APIProbe("membership", func(ctx context.Context, api *kube.Connection) (err error) {
		verdict, err = r.Member.AskAPI(ctx, api)
		return err
	})
	if err := r.Member.Wait(ctx, append(r.Member.Serving(), belongs)); err != nil || verdict != nil {
		return errors.Join(err, r.Member.NoteRemoval(verdict))
	}
	registered := r.Member.NodeProbe(func(*corev1.Node) error { return nil })
	if err := r.Member.Wait(ctx, append(r.Member.Serving(), registered)); err != nil {
		return err
	}
	name := r.Node.Config.Name
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		// An upgrade, or an undone leave, may have left a drain request and a cordon.
		cordon := cluster.Uncordon
		if r.Node.Config.Role == config.TieBreaker {
			cordon = cluster.Cordon
		}
		// The next node must hear of a failed upgrade before it gets the disruption lock.
		if err := errors.Join(r.Member.SetMetadata(ctx, api), cluster.Tell(ctx, api, name, r.Status.Progress(r.Store.Get())), cordon(ctx, api, name)); err != nil {
			return err
		}
		return cluster.Ask(ctx, api, name, cluster.NoRequest)
	})
}

func podNetwork(ctx context.Context, r *Run) error {
	// Pods start as soon as they have a network, so the routes come first.
	err := r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		view, err := cluster.Look(ctx, api)
		if err != nil {
			return err
		}
		return r.Member.Absorb(view)
	})
	cfg := r.Node.Config
	// The forward-rules check reports a failure.
	if r.Repairs.Allow(repair.ForwardRules) == nil {
		_ = r.PodNetwork.Admit(ctx, member.ForwardedPods(cfg))
	}
	if err != nil || cfg.Network.CNI != config.CNIBridge {
		return err
	}
	network := podnet.Network{ClusterCIDRs: cfg.Network.PodCIDRs, Address: r.Node.Addresses[0]}
	allotted := r.Member.NodeProbe(func(node *corev1.Node) error {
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
	if err := r.Member.Wait(ctx, append(r.Member.Components(), allotted)); err != nil {
		return err
	}
	r.Started.SetNetwork(network)
	return r.PodNetwork.Ensure(network)
}

// setAsideReplicas moves aside the volume data that a restored cluster does
// not know about. Longhorn would count it as used space forever.
func setAsideReplicas(ctx context.Context, r *Run) error {
	if !r.Store.Get().Rewound {
		return nil
	}
	err := r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		moved, err := r.Volumes.SetAsideUnknown(ctx, api.Objects, r.Node.Config, filepath.Base(asideDir(r)))
		if moved != nil {
			r.Status.Warn(fmt.Sprintf("the cluster does not know of %d of Longhorn's replicas on this node; they are kept in %s", len(moved), strings.Join(moved, ", ")))
		}
		return err
	})
	if err != nil {
		// The next start retries, so this is no reason to keep the node down.
		r.Status.Warn("Longhorn's replicas have not been compared with the cluster: " + err.Error())
		return ctx.Err()
	}
	return r.Store.Update(func(s *state.State) { s.Rewound = false })
}
