package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// joinOp makes the node a member of a token's cluster. The node's own
// single-node cluster, if any, is saved for a later leave.
func joinOp() Definition {
	return Definition{
		Name: lifecycle.DoJoin, Hooks: lifecycle.Transition, Options: Options{Restarts: true},
		Begin: func(entry *state.Operation, st state.State, d desired.Config) {
			entry.Target, entry.Bundle, entry.Source, entry.From = d.Settings, d.Bundle, d.Digest(), st.Life
			entry.Cluster = state.Membership{ID: d.Token.Cluster, Instance: token.NewID(), Learner: d.Config.Role.Votes(), Others: true, Replicated: true}
		},
		Setup: func(r *Run) {
			enterNewCluster(r)
			r.Member.StallTimeout = time.Duration(r.Node.Config.Join.Watchdog.Stall)
		},
		Steps: func(r *Run) steps {
			hadCluster := r.Entry.From.Node.HasCluster()
			return slices.Concat(
				prepareHostStep(),
				when(!hadCluster && comesEarly(r), steps{{Name: "preload", Do: preload, Undo: releaseHost}}),
				steps{{Name: "contact-cluster", Do: contactCluster}},
				checkAndFetch(preflightJoiner),
				steps{{Name: state.StepEnroll, Do: enroll}},
				renderStep(),
				when(hadCluster, keepRuntimeStep(keepRuntime), backUpStep(r.Entry.From.Node.Settings), stopStep(r), r.hooks, removePodsStep(),
					steps{{Name: state.StepSaveCluster, Do: saveCluster, Undo: unsaveCluster}}),
				when(!hadCluster, claimStep()),
				runtimeSteps(r),
				steps{{Name: "enter-cluster", Do: enterAsJoiner, Undo: exitCluster}},
				installStep(nil),
				steps{{Name: "register-node", Do: registerNode, Undo: unregisterNode}},
				when(votes(r), steps{{Name: "add-learner", Do: addLearner, Undo: dropMember}}),
				launch(r),
				when(votes(r), steps{{Name: state.StepPromote, Do: promote}}),
				serve(r), settle(r), commitStep(commitJoin), readyStep(),
			)
		},
		Outdated: func(r *Run, _ desired.Config, unwanted bool) bool {
			// The join's hooks have already run, so it cannot serve a restart that was requested since.
			st := r.Store.Get()
			return unwanted || st.HooksOwed && !desired.Joining(st) && !r.Entry.Undoing
		},
		Finish:    noteFailedMove,
		AfterUndo: retryJoin,
	}
}

// noteFailedMove has the watchdog decide what follows a join or a leave that has been undone.
func noteFailedMove(r *Run, s *state.State, cause problem.List) {
	if cause != nil {
		desired.NoteFailure(s, r.Entry, cause)
	}
}

// retryJoin does what the watchdog has decided.
func retryJoin(ctx context.Context, r *Run, u Undone) (problem.List, error) {
	retry := r.Store.Get().Retry
	switch {
	case retry.Rebooted && !u.Before.Retry.Rebooted:
		r.Status.Warn("rebooting, as join.watchdog.reboot asks: " + u.Cause.Error())
		if err := r.Host.Reboot(ctx); err != nil {
			r.Status.Warn(err.Error())
		}
	case !retry.GaveUp && retry.Until.IsZero():
		r.Status.Warn(fmt.Sprintf("attempt %d to join has failed, so it starts again: %v", retry.Attempts, u.Cause))
		return nil, nil
	}
	u.Cause = retry.Cause
	return Report(ctx, r, u)
}

func preflightJoiner(ctx context.Context, r *Run) error {
	return checkHost(ctx, r, member.Preflight{Joining: true})
}

func enterAsJoiner(ctx context.Context, r *Run) error {
	// The node is rejoining its old cluster, which may have been restored from a backup meanwhile.
	return enterClusterAnd(ctx, r, func(s *state.State) { s.Rewound = r.Entry.From.Cluster.ID == r.Node.Cluster.ID })
}

func registerNode(ctx context.Context, r *Run) error {
	return r.Member.WithAnyAPI(ctx, r.Member.StallTimeout, func(api *kube.Connection) error {
		if err := r.Member.Claim(ctx, api, nil); err != nil || !r.Node.Config.Role.Votes() {
			return err
		}
		_, err := r.Member.FreeName(ctx, api, r.Node.Config.Name)
		return err
	})
}

func commitJoin(ctx context.Context, r *Run) error {
	return commitAnd(ctx, r, func(s *state.State) {
		s.Retry = state.RetryState{}
		// Do not save a cluster that had removed the node: a leave could not return to it.
		if from := r.Entry.From; from.Node.HasCluster() && from.Cluster.Belongs() {
			s.Saved = state.Saved{Life: from, Dir: savedDir(r), Time: r.Entry.Started}
		}
	})
}
