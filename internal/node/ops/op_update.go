package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// updateOp applies a config whose changes need no restart.
func updateOp() Definition {
	return Definition{
		Name: lifecycle.DoUpdate, Options: Options{OnlyWaits: true, Share: shareChanges}, AllowsRepairs: true,
		Begin: aimAtConfig,
		Steps: func(r *Run) steps {
			// An update restarts nothing, so a component that is down is no reason to undo it.
			return slices.Concat(prepare(), retryOnFailure(runtimeSteps(r), startNode(r)), commitStep(commit), readyStep())
		},
		Outdated: func(r *Run, _ desired.Config, unwanted bool) bool {
			// An update cannot serve a requested restart.
			return unwanted || r.Store.Get().HooksOwed && !r.Entry.Undoing
		},
		Finish:    rejectConfig,
		AfterUndo: reportOwnConfig,
	}
}

// rejectConfig keeps a failed config from being retried automatically.
func rejectConfig(r *Run, s *state.State, cause problem.List) {
	if cause != nil {
		reject(s, r.Entry.Target.Config.Digest(), cause)
	}
}

// reportOwnConfig does not blame the job's config for the failure of an earlier one.
func reportOwnConfig(ctx context.Context, r *Run, u Undone) (problem.List, error) {
	if u.Input.Err == nil && desired.SettingsOf(u.Input, r.Store.Get()).Asked.Digest() != r.Entry.Target.Asked.Digest() {
		r.Status.Warn("the config before this one has been undone: " + u.Cause.Error())
		return nil, nil
	}
	return Report(ctx, r, u)
}
