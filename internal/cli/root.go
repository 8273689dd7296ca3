// Package cli is kubetend's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/sctl"
)

// app is one invocation of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	daemon         *control.Client
	format         format
	printed        bool // a result has gone to standard output
}

// RunAs is Run for a program that has been called by that name, which may be one of k3s-sctl's.
func RunAs(ctx context.Context, name string, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if sctl.Goes(name) {
		return sctl.NewCommand(stdout, stderr).Run(ctx, name, args)
	}
	return Run(ctx, args, stdin, stdout, stderr)
}

// Run executes the command line and returns the exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, format: textFormat, daemon: control.NewClient(layout.Socket)}
	parsed := false
	root := a.rootCommand()
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if !parsed {
		err = usageError{fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())}
	}
	a.report(err)
	return exitStatus(err)
}

// Commands returns the command line to be described, not run.
func Commands() *cobra.Command { return (&app{format: textFormat}).rootCommand() }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubetend",
		Short:         "Turn this machine into a Kubernetes node and keep it healthy",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().VarP(&a.format, "output", "o", "output format: text or json")
	root.AddCommand(a.commands()...)
	return root
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.upCommand(), a.runCommand(), a.apiProxyCommand(),
		a.validateCommand(), a.planCommand(), a.applyCommand(), a.schemaCommand(),
		a.statusCommand(), a.waitCommand(), a.eventsCommand(), a.logsCommand(), a.doctorCommand(),
		a.supportBundleCommand(), a.kubeconfigCommand(), a.versionCommand(),
		a.verbCommand(lifecycle.Restart, "Stop kubelet, run the hooks, and start kubelet again; pods keep running"),
		a.verbCommand(lifecycle.Stop, "Stop kubelet until you run 'kubetend start'; pods keep running"),
		a.verbCommand(lifecycle.Start, "Run the hooks and start kubelet after 'kubetend stop'"),
		a.tokenCommand(), a.memberCommand(), a.leaveCommand(), a.recoverCommand(),
		a.upgradeCommand(), a.rollbackCommand(), a.backupCommand(), a.asideCommand(), a.addonsCommand(),
		a.certsCommand(), a.maintenanceCommand(), a.clockCommand(), checkEtcdCommand(), checkContainerdCommand(),
		a.adoptCommand(), a.releaseCommand(), a.resetCommand(), a.bundleCommand(), a.debugCommand(),
	}
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		// Without a RunE, cobra takes a mistyped subcommand for a request for help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}
