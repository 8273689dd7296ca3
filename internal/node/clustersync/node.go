package clustersync

import (
	"cmp"
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/node/status"
)

// nodeKeeper keeps this node's Node object in line with its config and role.
type nodeKeeper struct {
	drain   *cluster.Drain // of a tie-breaker, until it is done
	drained bool
}

func (k *nodeKeeper) reconcile(ctx context.Context, r round) (time.Duration, error) {
	cfg := r.Node.Config
	own, found := r.view.Node(cfg.Name)
	switch {
	case !cfg.Role.Votes():
		r.Status.NoteError(status.AboutVersion, cluster.CheckSkew(cfg.Version, r.view.Version, false))
		if r.Status.Noted(status.AboutMetadata) {
			return 0, r.SetMetadata(ctx, r.api)
		}
	// While an operation is under way, this config may be the old one.
	case found && (own.Instance != r.Node.Cluster.Instance || own.Role != cfg.Role && own.Role != config.TieBreaker) && r.state.Operation.Name == "":
		return busyInterval, r.SetMetadata(ctx, r.api)
	case found && cfg.Role == config.TieBreaker && (!own.Cordoned || !k.drained):
		if err := k.empty(ctx, r, own); err != nil {
			return busyInterval, err
		}
	}
	return 0, nil
}

func (k *nodeKeeper) empty(ctx context.Context, r round, own cluster.Node) error {
	err := cluster.Cordon(ctx, r.api, own.Name)
	if err == nil {
		k.drain = cmp.Or(k.drain, &cluster.Drain{Notice: r.Status.Notice})
		err = k.drain.Step(ctx, r.api, own)
	}
	if k.drained = err == nil; k.drained {
		k.drain = nil
	}
	return err
}
