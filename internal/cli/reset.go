package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

func (a *app) resetCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove the node, its pods and all that kubetend made",
		Long: "Remove the node, its pods and all that kubetend made. The cluster's data and keys\n" +
			"are moved to " + layout.AsideDir + ". Your config, hooks and volumes stay.",
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		if !yes {
			if err := a.confirm(ctx, "This ends every pod on this host and removes its cluster."); err != nil {
				return err
			}
		}
		if err := requireRoot(); err != nil {
			return err
		}
		result, err := f.follow(ctx, control.Request{Verb: lifecycle.Reset})
		switch {
		case errors.Is(err, control.ErrNoDaemon):
			result, err = f.resetHere(ctx)
		case err == nil && result.State == lifecycle.Exited:
			// An 'up' that comes next must not find the old daemon.
			err = awaitNoDaemon(ctx)
		}
		if err != nil {
			return err
		}
		return f.finish(result, "This host is not a node.")
	})
}

func (a *app) confirm(ctx context.Context, consequence string) error {
	if file, ok := a.stdin.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return usageError{errors.New(consequence + " There is no terminal to ask on; give --yes to go ahead")}
	}
	fmt.Fprintf(a.stderr, "%s Go ahead? [y/N] ", consequence)
	// A read from the terminal cannot be cancelled, and Ctrl-C must still work.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("not confirmed; nothing was changed")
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

// resetHere resets a node that has no daemon.
func (f *follower) resetHere(ctx context.Context) (result control.Result, err error) {
	if _, err := os.Stat(layout.StateFile); errors.Is(err, fs.ErrNotExist) {
		return control.Result{State: lifecycle.Exited}, nil
	}
	err = withNode(ctx, node.Observer{Event: f.steps.Show}, func(n *node.Node) error {
		result = daemon.ResultOf(n.Serve(ctx, ctx, lifecycle.Job{Verb: lifecycle.Reset, Reason: lifecycle.Operator}, node.ReadInput()))
		return ctx.Err()
	})
	return result, err
}

// finishCutReset completes a reset that lost power after it had removed the
// service, and so has no daemon to complete it.
func (f *follower) finishCutReset(ctx context.Context) error {
	store, err := state.Open(layout.StateFile)
	if err != nil || store.Get().Operation.Name != string(lifecycle.DoReset) {
		return err
	}
	f.steps.Waiting("waiting for a reset to finish")
	if err := awaitNoDaemon(ctx); err != nil {
		return err
	}
	result, err := f.resetHere(ctx)
	if err == nil && result.Problems != nil {
		return result.Problems
	}
	return err
}
