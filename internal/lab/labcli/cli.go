// Package labcli is the lab's command line.
package labcli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/lab"
)

const (
	exitFailed = 1
	exitUsage  = 2
	// exitNoHost is what exec gives for its own failures, as ssh does, to keep
	// them apart from the command's.
	exitNoHost = 255
)

// app is one invocation of the command line.
type app struct {
	name  string
	bin   string
	cache lab.Cache
	lab   *lab.Lab
	// failure is the exit status if the command returns an error, status if not.
	failure, status int
}

// Run executes the command line and returns the exit status.
func Run(args []string) int {
	a := &app{failure: exitUsage}
	root := &cobra.Command{
		Use:               "lab",
		Short:             "Run isolated Linux hosts on this machine",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.PersistentFlags().StringVar(&a.name, "name", lab.DefaultName, "which lab; a running test's is "+lab.TestName)
	root.AddCommand(a.commands()...)
	root.AddCommand(guestCommands()...)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return a.failure
	}
	return a.status
}

// command returns a command that works on the chosen lab until interrupted.
func (a *app) command(use, short string, args cobra.PositionalArgs, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  args,
		RunE: func(cmd *cobra.Command, args []string) error {
			a.failure = exitFailed
			if err := a.open(); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return run(ctx, args)
		},
	}
}

// hostCommand returns a command whose only argument is a host.
func (a *app) hostCommand(name, short string, run func(*lab.Host, context.Context) error) *cobra.Command {
	return a.command(name+" HOST", short, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		h, err := a.lab.Host(args[0])
		if err != nil {
			return err
		}
		return run(h, ctx)
	})
}

func (a *app) open() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	a.bin = filepath.Dir(self)
	if a.cache, err = lab.DefaultCache(); err != nil {
		return err
	}
	a.lab, err = lab.Open(a.cache, a.name, a.bin)
	return err
}
