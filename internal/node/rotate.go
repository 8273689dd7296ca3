package node

import (
	"context"
	"errors"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
)

// rotateSteps has the step that changes a driver's secret, if the config does.
func (w *work) rotateSteps() steps {
	rotator, rotates := w.driver.(distro.Rotator)
	if !rotates {
		return nil
	}
	rotate := func(ctx context.Context, from, to config.Config) error {
		if !rotator.Rotates(from, to) {
			return nil
		}
		old, err := w.lastGood(ctx, lifecycle.DoStart)
		if err != nil {
			return err
		}
		if err := old.do(ctx, old.startRuntime, old.startMain, old.waitAPI); err != nil {
			return err
		}
		changed, err := rotator.Rotate(ctx, old.site, to)
		if err != nil || !changed {
			return err
		}
		// They hold the old secret.
		err = old.retrying(ctx, quiet, func(api *kube.Connection) error { return revokeAll(ctx, api, token.ControlPlane) })
		return errors.Join(err, old.stopMain(ctx, quiet))
	}
	return steps{{
		Name: "rotate-token",
		Do: func(ctx context.Context, _ operation.Progress) error {
			return rotate(ctx, w.store.Get().Node.Config, w.entry.Target.Config)
		},
		// The node works with either token, so a failure must not keep it from going back.
		Undo: func(ctx context.Context) error {
			if err := rotate(ctx, w.entry.Target.Config, w.store.Get().Node.Config); err != nil {
				w.warn("the token may still be the rejected config's: " + err.Error())
			}
			return ctx.Err()
		},
	}}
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
