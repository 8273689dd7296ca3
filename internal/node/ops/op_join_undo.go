package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// This file undoes a join.

// unregisterNode deletes the Node. It only warns if the cluster is
// unreachable, so that the host can still return to its previous state.
func unregisterNode(ctx context.Context, r *Run) error {
	now := current(r)
	if err := stopMain(ctx, now); err != nil {
		return err
	}
	name, instance := now.Node.Config.Name, now.Node.Cluster.Instance
	err := now.Member.WithAnyAPI(ctx, member.Briefly, func(api *kube.Connection) error {
		// Leave a Node that existed before this join to the operator.
		if created, err := cluster.CreatedBy(ctx, api, name, instance); !created {
			return err
		}
		if now.Node.Config.Role.Votes() {
			return cluster.Expel(ctx, api, name, instance)
		}
		return askToLeave(ctx, now, api)
	})
	return leftBehind(ctx, now, err)
}

// dropMember undoes addLearner and promote.
func dropMember(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	now, err := lastGood(ctx, r, r.Options)
	if err != nil {
		return err
	}
	// If the member is one of two voters, it must be up to vote for its own removal.
	mayVote := r.Driver.MayVote(r.Entry)
	// A member whose files do not let it start never had a vote, or has already given it up.
	if damaged, unfit := now.Driver.Damaged(*now.Node, true); mayVote && unfit == nil {
		if err := startRuntime(ctx, now); err != nil {
			return err
		}
		if err := startRepaired(ctx, now, damaged); err != nil {
			return err
		}
	}
	if err = removeOwnMember(ctx, now); mayVote && !forced(r) {
		return err
	}
	return leftBehind(ctx, now, err)
}

// exitCluster undoes enterCluster and what has run since.
func exitCluster(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	if r.Store.Get().Cluster.Instance != r.Entry.Cluster.Instance {
		return nil
	}
	now, err := lastGood(ctx, r, r.Options)
	if err != nil {
		return err
	}
	if err := do(ctx, now, stopMain, startRuntime, removePods); err != nil {
		return err
	}
	if err := retireFiles(ctx, now, asideDir(r)); err != nil {
		return err
	}
	return r.Store.Update(func(s *state.State) {
		s.Node.Stage, s.Cluster = state.Claimed, state.Membership{}
		if r.Entry.From.Node.HasCluster() {
			s.Life = r.Entry.From
		}
	})
}

func unsaveCluster(ctx context.Context, r *Run) error {
	if !r.Entry.PuttingBack {
		// Finish the save first: otherwise half-saved files could not be told from half-restored ones.
		if !slices.Contains(r.Entry.Done, state.StepSaveCluster) {
			if err := saveCluster(ctx, r); err != nil {
				return err
			}
		}
		r.Entry.PuttingBack = true
		if err := saveEntry(r); err != nil {
			return err
		}
	}
	return putBack(r, state.Saved{Life: r.Entry.From, Dir: savedDir(r)})
}
