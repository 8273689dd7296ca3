package ops

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/state"
)

// hookSteps makes each hook a step, so that the journal knows which have run.
func hookSteps(r *Run, reason lifecycle.Reason) (steps, error) {
	if reason == "" {
		return nil, nil
	}
	hooks, err := r.Hooks.List(r.Node.Config.Hooks)
	var list steps
	for _, h := range hooks {
		list = append(list, step{Name: "hook:" + h.Name, Uninterruptible: true, Do: func(ctx context.Context, r *Run) error {
			err := runHook(ctx, r, h, reason)
			if err != nil && !h.Required && ctx.Err() == nil {
				r.Status.Warn(err.Error())
				return nil
			}
			return err
		}})
	}
	list = append(list, step{Name: state.StepEndHooks, Do: func(_ context.Context, r *Run) error { return oweHooks(r, false) }})
	return retryOnFailure(list), err
}

func oweHooks(r *Run, owed bool) error {
	return r.Store.Update(func(s *state.State) { s.HooksOwed = owed })
}

func runHook(ctx context.Context, r *Run, h hook.Hook, reason lifecycle.Reason) error {
	if err := oweHooks(r, true); err != nil {
		return err
	}
	return r.Hooks.Run(ctx, h, reason, time.Duration(r.Node.Config.Hooks.Timeout))
}
