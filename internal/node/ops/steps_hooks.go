package ops

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// hookSteps makes each hook a step, so that the journal knows which have run.
func hookSteps(r *Run, reason lifecycle.Reason) (steps, error) {
	if reason == "" {
		return nil, nil
	}
	hooks, err := hook.List(layout.HooksDir, r.Node.Config.Hooks.Dirs...)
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
	const maxLogSize = 1 << 20
	if err := oweHooks(r, true); err != nil {
		return err
	}
	path := supervisor.LogPath(layout.LogDir, "hooks")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	err = h.Run(ctx, string(reason), time.Duration(r.Node.Config.Hooks.Timeout), log)
	if _, err := logfile.Rotate(path, maxLogSize); err != nil {
		r.Status.Warn(err.Error())
	}
	return err
}
