package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file copy and replace the node's copy of the cluster's data.

// tryBackUp only warns if the backup fails, because the operation may be the
// fix for a datastore that is down or a full disk.
func tryBackUp(ctx context.Context, r *Run) error {
	if _, err := r.InCluster(true); err != nil {
		return ctx.Err()
	}
	if _, err := r.Backups.Create(ctx, backup.Before(r.Entry.Name)); err != nil && ctx.Err() == nil {
		r.Status.Warn("going on without a backup: " + err.Error())
	}
	return ctx.Err()
}

func rebuildDatastore(ctx context.Context, r *Run) (err error) {
	var snapshot string
	if r.Entry.Unpacked != "" {
		snapshot = filepath.Join(r.Entry.Unpacked, unpackedDatastore)
	}
	seed, lift := r.Node.Cluster.Instance+r.Entry.Started.String(), cmp.Or(r.Entry.Lift, etcd.EpochLift)
	r.Entry.Revision, err = r.Driver.Store(*r.Node).Rebuild(ctx, snapshot, r.Node.Config.Name, seed, lift)
	return err
}

func dropRebuilt(_ context.Context, r *Run) error { return r.Driver.Store(*r.Node).DropRebuilt() }

func useRebuilt(_ context.Context, r *Run) error {
	return r.Driver.Store(*r.Node).UseRebuilt(asideDir(r))
}

func rebuildStep(name string) steps {
	return steps{{Name: name, Do: rebuildDatastore, Undo: dropRebuilt}}
}

// goOnAlone starts a node on a rebuilt datastore, as the only voter of a new epoch.
func goOnAlone(r *Run) steps {
	return slices.Concat(launch(r), steps{{Name: state.StepBeginEpoch, Do: beginEpoch}}, serve(r), steps{{Name: "remove-former-peers", Do: removeFormerPeers}})
}

func beginEpoch(ctx context.Context, r *Run) error {
	if !r.Member.HasEtcd() {
		return nil
	}
	d := r.Member.Datastore()
	defer d.Close()
	probes := r.Member.Serving()
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		err := d.BeginEpoch(ctx, r.Node.Cluster.Epoch, r.Node.Cluster.EpochID)
		if err == nil {
			return nil
		}
		if crashing := health.Crashes(health.Run(ctx, probes).Problems()); crashing != nil {
			return crashing
		}
		return health.Failing("etcd has not started", err.Error(), "see 'kubetend logs etcd'")
	})
}

// removeFormerPeers uses only the node's own API server, because the former peers' servers may still answer.
func removeFormerPeers(ctx context.Context, r *Run) error {
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		view, err := cluster.Look(ctx, api)
		if err != nil {
			return err
		}
		names := slices.Collect(maps.Keys(view.Servers))
		for _, n := range view.Nodes {
			if n.Role.Votes() {
				names = append(names, n.Name)
			}
		}
		for _, name := range names {
			if n, _ := view.Node(name); name != r.Node.Config.Name {
				if err := errors.Join(cluster.Expel(ctx, api, name, n.Instance), cluster.DropPods(ctx, api, name)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
