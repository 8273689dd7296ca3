package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

func (a *app) resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove the node, its pods and everything that kubetend set up on this host",
		Long: "Remove the node, its pods and everything that kubetend set up. The cluster's data and keys\n" +
			"are moved to " + layout.AsideDir + ". Your config, hooks and volumes stay.",
	}
	confirm := a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		if err := confirm(ctx, "This ends every pod on this host, and takes the host out of its cluster. If this is the only node, the cluster is removed."); err != nil {
			return err
		}
		return f.end(ctx, lifecycle.Reset, "This host is not a node.")
	})
}

// end serves a request after which there is no daemon.
func (f *follower) end(ctx context.Context, verb lifecycle.Verb, done string) error {
	if err := requireRoot(); err != nil {
		return err
	}
	result, err := f.follow(ctx, control.Request{Verb: verb})
	switch {
	case errors.Is(err, control.ErrNoDaemon):
		result, err = f.endHere(ctx, verb)
	case err == nil && result.State == lifecycle.Exited:
		// An 'up' that comes next must not find the old daemon.
		err = awaitNoDaemon(ctx)
	}
	if err != nil {
		return err
	}
	return f.finish(result, done)
}

func awaitNoDaemon(ctx context.Context) error {
	return poll(ctx, func() (bool, error) {
		release, err := daemon.Lock(ctx)
		if err == nil {
			release()
		}
		if errors.Is(err, daemon.ErrRunning) {
			return false, nil
		}
		return true, err
	})
}

// endHere resets or releases a node that has no daemon.
func (f *follower) endHere(ctx context.Context, verb lifecycle.Verb) (result control.Result, err error) {
	if !host.Exists(layout.StateFile) && !host.Exists(layout.StateCopy) {
		return control.Result{State: lifecycle.Exited}, nil
	}
	// A daemon goes on to tend a node that it may not release. A command must not.
	if verb == lifecycle.Release {
		if err := withAdmin(func(n *admin.Admin) error { return ops.CheckRelease(n.Deps) }); err != nil {
			return result, err
		}
	}
	// Stop the service, or an init that is about to restart the daemon would create a new node.
	if err := service.Stop(ctx); err != nil {
		return result, err
	}
	err = withNode(ctx, daemon.Observer{Event: f.steps.Show}, func(n *node.Node) error {
		result = daemon.ResultOf(n.Serve(ctx, ctx, lifecycle.Job{Verb: verb, Reason: lifecycle.Operator}, daemon.ReadInput()))
		return ctx.Err()
	})
	return result, err
}

// finishCutReset completes a reset or a release that lost power after it had removed the
// service, and so has no daemon to complete it.
func (f *follower) finishCutReset(ctx context.Context) error {
	store, err := state.OpenInstalled()
	if err != nil || !lifecycle.Action(store.Get().Operation.Name).Ends() {
		return err
	}
	f.steps.Waiting("waiting for a " + store.Get().Operation.Name + " to finish")
	if err := awaitNoDaemon(ctx); err != nil {
		return err
	}
	result, err := f.endHere(ctx, lifecycle.Reconcile)
	if err == nil && result.Problems != nil {
		return result.Problems
	}
	return err
}
