package clustersync

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/status"
)

// nodeKeeper keeps this node's Node object in line with its config and role.
type nodeKeeper struct {
	drain *cluster.Drain // of a tie-breaker, while pods are left
	// podCIDRs are those that the Node was last seen with.
	podCIDRs []netip.Prefix
}

func (k *nodeKeeper) reconcile(ctx context.Context, r round) (time.Duration, error) {
	cfg := r.Node.Config
	own, found := r.view.Node(cfg.Name)
	if found {
		k.podCIDRs = own.PodCIDRs
	}
	switch {
	case !found:
		return idleInterval, k.registerAgain(ctx, r)
	case !cfg.Role.Votes():
		r.Status.NoteError(status.AboutVersion, cluster.CheckSkew(cfg.Version, r.view.Version, false))
		if r.Status.Noted(status.AboutMetadata) {
			return 0, r.SetMetadata(ctx, r.api)
		}
	// While an operation is under way, this config may be the old one.
	case (own.Instance != r.Node.Cluster.Instance || own.Role != cfg.Role && own.Role != config.TieBreaker) && r.state.Operation.Name == "":
		return busyInterval, r.SetMetadata(ctx, r.api)
	case cfg.Role == config.TieBreaker:
		// A pod that names the node, or tolerates its cordon, can arrive at any time.
		if err := k.empty(ctx, r, own); err != nil {
			return busyInterval, err
		}
		return 2 * idleInterval, nil
	}
	return 0, nil
}

func (k *nodeKeeper) empty(ctx context.Context, r round, own cluster.Node) error {
	err := cluster.Cordon(ctx, r.api, own.Name)
	if err == nil {
		k.drain = cmp.Or(k.drain, &cluster.Drain{Notice: r.Status.Notice})
		err = k.drain.Step(ctx, r.api, own)
	}
	if err == nil {
		k.drain = nil
	}
	return err
}

// registerAgain recreates a Node that was deleted by mistake, which a kubelet does only when it starts.
// With the same addresses for its pods, and soon enough, the pods keep running.
func (k *nodeKeeper) registerAgain(ctx context.Context, r round) error {
	// Deleting the Node of such a voter removes its member of the datastore.
	if _, removes := r.Driver.(distro.NameKeeper); removes && r.Node.Config.Role.Votes() || !r.state.Idle() {
		return nil
	}
	// A removal is in the record before the Node goes, and the view may not show it yet.
	if verdict, err := r.AskAPI(ctx, r.api); err != nil || verdict != nil {
		return err
	}
	taken := slices.ContainsFunc(r.view.Nodes, func(n cluster.Node) bool {
		return slices.ContainsFunc(n.PodCIDRs, func(cidr netip.Prefix) bool { return slices.Contains(k.podCIDRs, cidr) })
	})
	if taken {
		k.podCIDRs = nil
	}
	if err := r.Claim(ctx, r.api, k.podCIDRs); err != nil {
		return err
	}
	r.Status.Notice("registered the Node again, which had been deleted; 'kubetend leave' or 'kubetend member remove' takes a node out for good")
	return nil
}
