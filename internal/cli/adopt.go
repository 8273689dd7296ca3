package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

// adoption is what 'adopt' has been given.
type adoption struct {
	bundle  string
	dryRun  bool
	confirm func(ctx context.Context, consequence string) error
}

// adopted is what it prints as JSON.
type adopted struct {
	control.Result
	Config string   `json:"config,omitempty"`
	Losses []string `json:"losses,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

func (a *app) adoptCommand() *cobra.Command {
	var asked adoption
	cmd := &cobra.Command{
		Use:   "adopt",
		Short: "Take over an existing kubeadm or k3s node without restarting its pods",
		Long: "Take over an existing kubeadm or k3s node without restarting its pods. The command derives\n" +
			"a config from the node and prints it, backs up a control plane, and then runs kubelet or\n" +
			"k3s under kubetend instead of under its own service.",
	}
	cmd.Flags().BoolVar(&asked.dryRun, "dry-run", false, "print the derived config, and change nothing")
	cmd.Flags().StringVar(&asked.bundle, "bundle", "", "take any programs and images that the host lacks from this air-gap bundle")
	asked.confirm = a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error { return f.adopt(ctx, asked) })
}

func (f *follower) adopt(ctx context.Context, asked adoption) error {
	if err := requireRoot(); err != nil {
		return err
	}
	if !asked.dryRun {
		if err := f.finishCutReset(ctx); err != nil {
			return err
		}
	}
	var found ops.Adoption
	err := withAdmin(func(n *admin.Admin) (err error) {
		if n.Store.Get().Node.Stage == state.Untouched {
			found, err = ops.Examine(ctx, n.Env)
		}
		return err
	})
	if err != nil {
		return err
	}
	request := control.Request{Verb: lifecycle.Adopt}
	if request.Bundle, err = bundleFor(asked.bundle, found.Config.Version); err != nil {
		return usageError{err}
	}
	out := adopted{Config: string(found.Text), Losses: found.Losses, Notes: found.Notes}
	if f.format == textFormat {
		f.showAdoption(out)
	}
	if asked.dryRun {
		return f.print(out, func(io.Writer) {})
	}
	replaced := layout.Aside(time.Now(), "config")
	if found.Text != nil {
		if err := f.installDerived(ctx, asked, found, replaced); err != nil {
			return err
		}
	}
	if _, err := f.startDaemon(ctx, request); err != nil {
		return err
	}
	if out.Result, err = f.follow(ctx, request); err != nil {
		return err
	}
	// A daemon that is only stopped leaves its state, and goes on at its next start.
	if out.State == lifecycle.Exited && !host.Exists(layout.StateFile) {
		fmt.Fprintln(f.stderr, "The adoption has been undone. The node is as it was, and kubetend has removed itself.")
		if err = awaitNoDaemon(ctx); found.Text != nil {
			err = errors.Join(err, durable.Remove(layout.ConfigFile), distro.PutBack([]string{layout.ConfigFile}, replaced), host.RemoveEmptyTree(replaced))
		}
		return errors.Join(out.Problems, err, durable.RemoveIfEmpty(layout.ConfigDir))
	}
	if out.Changed = out.Changed || found.Text != nil; f.format == textFormat {
		return f.finish(out.Result, "The node is kubetend's to manage now, and is ready. Its config is "+layout.ConfigFile+".")
	}
	if err := f.print(out, nil); err != nil || out.Problems == nil {
		return err
	}
	return out.Problems
}

func (f *follower) showAdoption(a adopted) {
	fmt.Fprint(f.stdout, terminal.Plain(a.Config))
	for _, note := range a.Notes {
		fmt.Fprintln(f.stderr, terminal.Plain(note))
	}
	for _, loss := range a.Losses {
		fmt.Fprintln(f.stderr, terminal.Plain("The config cannot keep this manual change, in "+loss))
	}
}

func (f *follower) installDerived(ctx context.Context, asked adoption, found ops.Adoption, aside string) error {
	if found.Losses != nil {
		if err := asked.confirm(ctx, "Changes made by hand will be lost at the next upgrade or change of settings."); err != nil {
			return err
		}
	}
	if host.Exists(layout.ConfigFile) {
		fmt.Fprintf(f.stderr, "The existing config is moved to %s.\n", aside)
	}
	if err := distro.SetAside([]string{layout.ConfigFile}, aside); err != nil {
		return err
	}
	_, err := candidate{text: found.Text}.install()
	return err
}

func (a *app) releaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Stop managing the node, and hand it to the standard kubelet or k3s service",
		Long: "Hand the node to the standard kubelet or k3s service, and remove kubetend's service and\n" +
			"state. Pods keep running. Your config and the backups are kept.",
	}
	confirm := a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		// No data is at stake, so a script need not say yes.
		if terminal.Is(f.stdin) {
			if err := confirm(ctx, "After this, nothing repairs, renews or backs up this node."); err != nil {
				return err
			}
		}
		return f.end(ctx, lifecycle.Release, "kubetend does not manage this host.")
	})
}
