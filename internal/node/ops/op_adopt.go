package ops

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// adoptOp takes over a node that another tool has made. It changes no file that running pods depend on.
func adoptOp() Definition {
	return Definition{
		Name:  lifecycle.DoAdopt,
		Begin: aimAtConfig,
		Steps: func(r *Run) steps {
			return slices.Concat(
				steps{{Name: "claim-node", Do: claimForeign, Undo: unclaimForeign}},
				prepareHostStep(), checkAndFetch(preflightForeign),
				steps{{Name: "add-files", Do: addOwnFiles, Undo: dropOwnFiles}},
				when(votes(r), steps{{Name: "back-up", Do: backUpForeign}}),
				steps{{Name: state.StepTakeOver, Do: takeOver, Undo: giveBack}},
				runtimeSteps(r), startNode(r),
				// Check again, in case a supervisor has restarted the old process after a delay.
				steps{{Name: "check-host", Do: preflight, Rerun: true}},
				commitStep(commit), readyStep(),
			)
		},
		Finish: func(_ *Run, s *state.State, _ problem.List) {
			// After a failed adoption, remove kubetend. Otherwise it would found a cluster
			// once the other tool's node is gone.
			if s.Adopting = false; s.Node.Stage == state.Untouched {
				s.Operation = Begin(lifecycle.DoReset, *s, desired.Config{})
			}
		},
		AfterUndo: func(_ context.Context, r *Run, u Undone) (problem.List, error) {
			// Save the logs, which the reset that follows would delete.
			if err := r.Storage.SetAside([]string{layout.LogDir}, layout.Aside(time.Now(), r.Entry.Name)); err != nil {
				r.Status.Warn(err.Error())
			}
			return u.Cause, nil
		},
	}
}

// claimForeign examines the node and stores the result, so that later steps do
// not depend on the node being unchanged.
func claimForeign(ctx context.Context, r *Run) error {
	a, err := Examine(ctx, r.Env)
	if err != nil {
		return err
	}
	api, err := r.Kube.Get(a.Access)
	if err != nil {
		return err
	}
	target := &r.Entry.Target
	if err := a.checkConfig(ctx, api, target.Asked); err != nil {
		return err
	}
	target.Config.Version, r.Entry.Keys = a.Config.Version, a.Keys
	if target.Config, err = target.Config.In(a.cluster.Shared); err != nil {
		return err
	}
	if target.Config.Runtime.IsEmbedded() {
		r.Member.Runtime = r.Runtimes.Embed(r.Driver.Folders().Runtime)
	} else if r.Member.Runtime, err = r.Runtimes.Choose(ctx, target.Config.Runtime); err != nil {
		return err
	}
	if err := r.Artifacts.Take(a.Config.Version, a.Programs); err != nil {
		return err
	}
	r.Node.Config, r.Node.Addresses, r.Node.Cluster, r.Node.Keys, r.Node.Founded = target.Config, a.Addresses, a.cluster, a.Keys, true
	return r.Store.Update(func(s *state.State) {
		recordNode(r, s, state.Founded)
		s.Cluster, s.Origin, s.Operation = a.cluster, state.Origin{Service: state.Service(a.Service), Version: a.Config.Version}, r.Entry
	})
}

func unclaimForeign(_ context.Context, r *Run) error {
	return r.Store.Update(func(s *state.State) { s.Life, s.Origin = state.Life{}, state.Origin{} })
}

func preflightForeign(ctx context.Context, r *Run) error {
	return checkHost(ctx, r, member.Preflight{Adopting: !r.Entry.Did(state.StepTakeOver)})
}

func addOwnFiles(ctx context.Context, r *Run) error {
	if err := r.Member.FollowRuntime(ctx); err != nil {
		return err
	}
	if !r.Node.Config.Role.Votes() {
		return errors.Join(r.Driver.Adopt(ctx, *r.Node, nil, asideDir(r)), noteHostSettings(r))
	}
	api, err := r.Member.API()
	if err != nil {
		return err
	}
	// Any record left from before a 'release' is stale, because no node has maintained it.
	if r.Node.Cluster.Revision == 0 {
		if err := cluster.Forget(ctx, api); err != nil {
			return err
		}
	}
	operation.Report(ctx, "the files as they were are in "+asideDir(r))
	return errors.Join(r.Driver.Adopt(ctx, *r.Node, api, asideDir(r)), noteHostSettings(r))
}

func dropOwnFiles(_ context.Context, r *Run) error { return r.Driver.Disown(asideDir(r)) }

func backUpForeign(ctx context.Context, r *Run) error {
	made, err := backups.Write(ctx, r.Member, backup.Before(r.Entry.Name))
	if err == nil {
		operation.Report(ctx, made.Name)
	}
	return err
}

func takeOver(ctx context.Context, r *Run) error {
	return r.Init.Hold(ctx, r.Store.Get().Origin.Service)
}

func giveBack(ctx context.Context, r *Run) error {
	if err := do(ctx, r, unmarkNode, endChildren); err != nil {
		return err
	}
	// Restore the files first, because the original main process may read them.
	return errors.Join(dropOwnFiles(ctx, r), r.Init.Start(ctx, r.Store.Get().Origin.Service))
}
