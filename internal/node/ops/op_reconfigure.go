package ops

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// reconfigureOp applies a config whose changes restart components.
func reconfigureOp() Definition {
	return Definition{
		Name: lifecycle.DoReconfigure, Hooks: lifecycle.ConfigChange, Options: Options{Restarts: true, Share: shareChanges},
		Begin: aimAtConfig,
		Steps: func(r *Run) steps {
			_, rotates := r.Driver.(distro.Rotator)
			return slices.Concat(
				prepare(), renderStep(),
				retryOnFailure(when(votes(r), lockStep(lockForRestart)), keepRuntimeStep(keepRuntimeForHooks)),
				backUpStep(r.Entry.Target),
				when(rotates, steps{{Name: "rotate-token", Do: rotateToken, Undo: rotateTokenBack}}),
				stopStep(r), r.hooks, installStep(restoreFiles),
				runtimeSteps(r), launch(r), serve(r),
				settle(r, step{Name: "prove-proxy", Do: proveProxy, Rerun: true}),
				commitStep(commit), readyStep(),
			)
		},
		Finish:    rejectConfig,
		AfterUndo: reportOwnConfig,
	}
}

// proveProxy checks that kube-proxy runs with changed settings, before they become the cluster's.
func proveProxy(ctx context.Context, r *Run) error {
	if bytes.Equal(r.Node.Config.Shared()["KubeProxyConfiguration"], r.Store.Get().Node.Config.Shared()["KubeProxyConfiguration"]) {
		return nil
	}
	rolled := r.Member.APIProbe(kube.KubeProxy, func(ctx context.Context, api *kube.Connection) error { return kube.ProxyTakesSettings(ctx, api) })
	return r.Member.Wait(ctx, append(r.Member.Components(), rolled))
}

func rotateToken(ctx context.Context, r *Run) error {
	return rotate(ctx, r, r.Store.Get().Node.Config, r.Entry.Target.Config)
}

// rotateTokenBack only warns of a failure, as the node works with either token.
func rotateTokenBack(ctx context.Context, r *Run) error {
	if err := rotate(ctx, r, r.Entry.Target.Config, r.Store.Get().Node.Config); err != nil {
		r.Status.Warn("the token may still be the rejected config's: " + err.Error())
	}
	return ctx.Err()
}

// rotate changes the driver's secret, if the two configs call for different ones.
func rotate(ctx context.Context, r *Run, from, to config.Config) error {
	rotator, rotates := r.Driver.(distro.Rotator)
	if !rotates || !rotator.Rotates(from, to) {
		return nil
	}
	old, err := lastGood(ctx, r, Options{OnlyWaits: true})
	if err != nil {
		return err
	}
	if err := do(ctx, old, startRuntime, startMain, waitAPI); err != nil {
		return err
	}
	changed, err := rotator.Rotate(ctx, *old.Node, to)
	if err != nil || !changed {
		return err
	}
	// Revoke the control-plane tokens, which contain the old secret.
	err = old.Member.WithAPI(ctx, func(api *kube.Connection) error { return revokeAll(ctx, api, token.ControlPlane) })
	return errors.Join(err, stopMain(ctx, old))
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
