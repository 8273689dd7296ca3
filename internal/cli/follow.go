package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// follower holds what the commands that start work have in common.
type follower struct {
	*app
	timeout time.Duration
	noWait  bool
	steps   *terminal.Steps
}

// workCommand completes a command that starts work and follows it.
func (a *app) workCommand(cmd *cobra.Command, work func(context.Context, *follower) error) *cobra.Command {
	f := &follower{app: a, steps: terminal.NewSteps(a.stderr)}
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "stop waiting after this long; the daemon continues the work (default: no limit)")
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return as soon as the daemon accepts the request")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.bounded(cmd.Context(), func(ctx context.Context) error { return work(ctx, f) })
	}
	return cmd
}

// bounded runs work under the timeout, and says where it stood if that or
// Ctrl-C ends it.
func (f *follower) bounded(ctx context.Context, work func(context.Context) error) error {
	if f.timeout < 0 {
		return usageError{errors.New("--timeout must not be negative")}
	}
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	err := work(ctx)
	f.steps.Close()
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	when := "when interrupted"
	if errors.Is(err, context.DeadlineExceeded) {
		when = "after " + f.timeout.String()
	}
	return notReadyError{fmt.Errorf("not done %s: %s\nSee 'kubetend status'", when, cmp.Or(f.steps.Current(), "waiting for the daemon to begin"))}
}

// follow sends a request and shows its steps. With --no-wait the result only
// says that work is under way.
func (f *follower) follow(ctx context.Context, request control.Request) (result control.Result, err error) {
	if f.noWait {
		result, err = control.Result{Changed: true, State: lifecycle.Working}, f.daemon.Submit(ctx, request)
	} else {
		result, err = f.daemon.Follow(ctx, request, f.steps.Show)
	}
	f.steps.Close()
	if errors.Is(err, control.ErrNoDaemon) {
		err = fmt.Errorf("%w; 'kubetend up' starts it", err)
	}
	return result, err
}

// finish prints a request's result. The text in done is for one that succeeded.
func (f *follower) finish(result control.Result, done string) error {
	err := f.print(result, func(w io.Writer) {
		switch {
		case result.Problems != nil:
		case result.State == lifecycle.Working:
			fmt.Fprintln(w, "Under way. 'kubetend status' shows the progress.")
		case !result.Changed:
			fmt.Fprintln(w, "Nothing changed.", done)
		default:
			fmt.Fprintln(w, done)
		}
	})
	if result.Problems != nil {
		// These problems say themselves what has become of the change.
		explained := []problem.Code{upgrade.CodeFailed, addon.CodeFailed, addon.CodeConflict}
		if result.Changed && result.State == lifecycle.Ready && !slices.Contains(explained, result.Problems[0].Code) {
			fmt.Fprintln(f.stderr, "The change was undone, and the node is ready as it was before.")
		}
		return result.Problems
	}
	return err
}

func (a *app) verbCommand(verb lifecycle.Verb, short string) *cobra.Command {
	return a.workCommand(&cobra.Command{Use: string(verb), Short: short}, func(ctx context.Context, f *follower) error {
		result, err := f.follow(ctx, control.Request{Verb: verb})
		if err != nil {
			return err
		}
		return f.finish(result, "The node is "+string(result.State)+".")
	})
}

// poll calls done until it reports true or fails.
func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func requireRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("this command needs root; use sudo")
	}
	return nil
}
