package cli

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
)

// reconcile follows a reconcile, and then the required add-ons. Its result is about
// the candidate, which is installed: if another has taken its place, it says only that.
func (f *follower) reconcile(ctx context.Context, c candidate, request control.Request) (control.Result, error) {
	before, err := f.daemon.Status(ctx, false)
	if err != nil {
		return control.Result{}, err
	}
	result, err := f.follow(ctx, request)
	if err == nil && result.Problems == nil && result.State == lifecycle.Ready {
		err = poll(ctx, func() (bool, error) {
			done, err := f.judgeStatus(ctx, before, &result)
			return done || c.replaced(), err
		})
		f.steps.Close()
	}
	if err == nil && c.replaced() {
		result = control.Result{State: result.State, Problems: problem.List{{
			Code: daemon.CodeSuperseded, Severity: problem.Error, Message: "another config has taken the place of this one in " + layout.ConfigFile,
			Remedy: "see 'kubetend status', and apply your config again if you still want it",
		}}}
	}
	return result, err
}

// judgeStatus adds to a result what the status shows, and reports whether there is nothing more to wait for.
func (f *follower) judgeStatus(ctx context.Context, before control.Status, result *control.Result) (done bool, err error) {
	status, err := f.daemon.Status(ctx, false)
	if err != nil {
		return false, err
	}
	// The node is ready, but on its last good config.
	for _, p := range status.Problems {
		if slices.Contains([]problem.Code{desired.CodeConfigInvalid, desired.CodeConfigRefused, desired.CodeConfigRejected}, p.Code) {
			p.Severity = problem.Error
			result.Problems = append(result.Problems, p)
		}
	}
	waiting, failures := status.Addons.Gate()
	if result.Problems = slices.Concat(result.Problems, failures); len(result.Problems) == 0 && waiting != "" {
		f.steps.Waiting("waiting for " + waiting)
		return false, nil
	}
	result.Changed = result.Changed || slices.ContainsFunc(status.Addons, func(now addon.Status) bool {
		return slices.ContainsFunc(before.Addons, func(was addon.Status) bool { return was.Name == now.Name && was.Revision != now.Revision })
	})
	return true, nil
}
