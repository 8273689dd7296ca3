package ops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// leaveOp takes the node out of its cluster, and brings back the one that it had before, if it had one.
func leaveOp() Definition {
	return Definition{
		Name: lifecycle.DoLeave, Hooks: lifecycle.Transition, NeedsStart: true,
		Begin: func(entry *state.Operation, st state.State, d desired.Config) {
			entry.Target, entry.From = d.Settings, st.Life
			if d.Request != st.Intent.Serial || !st.Intent.Fresh {
				entry.Restore = st.Saved
			}
		},
		Setup: func(r *Run) { r.Node.Cluster = r.Entry.From.Cluster },
		Steps: func(r *Run) steps {
			return slices.Concat(
				steps{{Name: "bring-up", Do: bringUpToLeave, Rerun: true}},
				backUpStep(r.Entry.Target),
				when(hadPeers(r),
					when(votes(r), steps{{Name: state.StepCheckQuorum, Do: checkQuorum}}, lockStep(lockToLeave)),
					steps{{Name: "drain", Do: drain}}),
				steps{{Name: state.StepLeaveCluster, Do: leaveCluster}},
				noReturn(true, stopStep(r)),
				when(hadPeers(r), steps{{Name: "delete-node", Do: deleteNode}}),
				r.hooks, removePodsStep(), dismantle(),
				steps{{Name: "stand-alone", Do: standAlone}},
			)
		},
		Finish: noteFailedMove,
	}
}

func bringUpToLeave(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	return bringUp(ctx, r, state.StepLeaveCluster)
}

// checkQuorum makes sure that the cluster can do without this voter.
func checkQuorum(ctx context.Context, r *Run) error {
	if !r.Member.HasEtcd() {
		return cluster.CheckRemoval(etcd.Quorum{Voters: 1}, etcd.Member{Name: r.Node.Config.Name})
	}
	d := r.Member.Datastore()
	defer d.Close()
	err := r.Member.Until(ctx, member.Briefly, func(ctx context.Context) error {
		s, err := d.Agreed(ctx)
		if own, listed := d.Own(s, r.Node.Cluster); err == nil && listed {
			return cluster.CheckRemoval(s.Quorum(), own)
		}
		return err
	})
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == cluster.CodeNoQuorum {
		if forced(r) {
			return nil
		}
		p.Remedy += "; 'kubetend leave --force' leaves without telling the cluster"
	}
	return err
}

func lockToLeave(ctx context.Context, r *Run) error {
	if r.Member.Servers() == nil {
		return nil
	}
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		api, err := r.Current().AnyAPI(ctx)
		if forced(r) {
			return nil
		} else if err != nil {
			return err
		}
		return askForLock(ctx, r, api)
	})
}

// drain needs no undo: the start that follows a failure uncordons the Node.
func drain(ctx context.Context, r *Run) error {
	// Check again, because other voters may have left while this node waited for the lock.
	if r.Node.Config.Role.Votes() {
		if err := checkQuorum(ctx, r); err != nil {
			return err
		}
	}
	reached, drain := time.Now(), &cluster.Drain{Notice: r.Status.Notice}
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		if forced(r) {
			return nil
		}
		api, err := r.Member.AnyAPI(ctx)
		if err != nil {
			// A worker may leave undrained if the API stays unreachable: the cluster loses nothing irreplaceable.
			if !r.Node.Config.Role.Votes() && time.Since(reached) > member.Briefly {
				return nil
			}
			return err
		}
		reached = time.Now()
		return evict(ctx, r, api, drain)
	})
}

// standAlone brings back the saved cluster, or else leaves a host on which the
// next operation founds one.
func standAlone(_ context.Context, r *Run) error {
	if r.Store.Get().Cluster.Instance != r.Entry.From.Cluster.Instance {
		return nil
	}
	saved := r.Entry.Restore
	if _, err := r.Disk.Stat(saved.Dir); saved.Dir != "" && errors.Is(err, fs.ErrNotExist) && !r.Entry.PuttingBack {
		r.Status.Warn("the saved cluster is gone, so the node starts empty: " + err.Error())
		saved = state.Saved{}
	}
	life := state.Life{Node: r.Entry.From.Node}
	life.Node.Stage = state.Claimed
	if saved.Dir != "" {
		r.Status.Notice(fmt.Sprintf("restoring the cluster that was saved %s ago", time.Since(saved.Time).Round(time.Second)))
		r.Entry.PuttingBack, life = true, saved.Life
		if err := saveEntry(r); err != nil {
			return err
		}
		if err := putBack(r, saved); err != nil {
			return err
		}
	}
	return r.Store.Update(func(s *state.State) {
		s.Rewound = true
		s.Life, s.Saved, s.Stopped, s.Retry, s.Rejected = life, state.Saved{}, false, state.RetryState{}, nil
	})
}
