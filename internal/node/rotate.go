package node

import (
	"context"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/token"
)

// rotateSteps has the step that changes a driver's secret, if the config does.
func (w *work) rotateSteps() steps {
	rotator, rotates := w.driver.(distro.Rotator)
	if !rotates {
		return nil
	}
	return steps{{Name: "rotate-token", Do: func(ctx context.Context, progress operation.Progress) error {
		to := w.entry.Target.Config
		if !rotator.Rotates(w.store.Get().Node.Config, to) {
			return nil
		}
		old, err := w.lastGood(ctx, lifecycle.DoStart)
		if err != nil {
			return err
		}
		if err := old.do(ctx, old.startRuntime, old.startMain, old.waitAPI); err != nil {
			return err
		}
		if err := rotator.Rotate(ctx, old.site, to); err != nil {
			return err
		}
		// They hold the old secret.
		return old.retrying(ctx, progress, func(api *kube.Connection) error { return revokeAll(ctx, api, token.ControlPlane) })
	}}}
}

func revokeAll(ctx context.Context, api *kube.Connection, kind token.Kind) error {
	issued, err := cluster.Tokens(ctx, api)
	for _, t := range issued {
		if t.Role == kind && err == nil {
			_, err = cluster.Revoke(ctx, api, t.ID)
		}
	}
	return err
}
