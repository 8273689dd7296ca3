// Package cli is kubetend's command line.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// app is one invocation of the command line.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	format         format
	printed        bool // a result has gone to standard output
}

// Run executes the command line and returns the exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, format: textFormat}
	parsed := false
	root := &cobra.Command{
		Use:           "kubetend",
		Short:         "Turn this machine into a Kubernetes node and keep it one",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			parsed = err == nil
			return err
		},
	}
	root.PersistentFlags().VarP(&a.format, "output", "o", "output format: text or json")
	root.AddCommand(a.commands()...)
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

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{a.bundleCommand()}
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
