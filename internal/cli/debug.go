package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/operation"
)

func (a *app) debugCommand() *cobra.Command {
	breakpoints := operation.Breakpoints{Path: layout.BreakpointFile}
	return group("debug", "Tools for finding faults",
		group("break", "Pause operations at breakpoints, which need no running daemon and persist across reboots",
			a.breakSetCommand(breakpoints), a.breakClearCommand(breakpoints), a.breakListCommand(breakpoints)))
}

// change is the result of a command that has nothing else to report.
type change struct {
	Changed bool `json:"changed"`
}

func (a *app) printChange(changed bool, err error) error {
	if err != nil {
		return err
	}
	return a.print(change{changed}, func(w io.Writer) {
		if !changed {
			fmt.Fprintln(w, "Nothing changed.")
		}
	})
}

func (a *app) breakSetCommand(breakpoints operation.Breakpoints) *cobra.Command {
	var crash bool
	cmd := &cobra.Command{
		Use:     "set OPERATION/STEP[:after]",
		Short:   "Pause before a step or, with :after, once the step has run but is not yet recorded as done",
		Example: "  kubetend debug break set init/start-kubelet\n  kubetend debug break set reconfigure/install-files:after --crash",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			point, err := operation.ParsePoint(args[0])
			if err != nil {
				return usageError{err}
			}
			n, err := daemon.OpenAdmin(nil)
			if err != nil {
				return err
			}
			defer n.Close()
			names, err := n.StepNames(point.Operation)
			if err != nil {
				return usageError{err}
			}
			if !slices.Contains(names, point.Step) {
				return usageError{fmt.Errorf("%s has no step %q; it has: %s", point.Operation, point.Step, strings.Join(names, ", "))}
			}
			return a.printChange(breakpoints.Set(operation.Breakpoint{Point: point, Crash: crash}))
		},
	}
	cmd.Flags().BoolVar(&crash, "crash", false, "make the daemon kill itself at the breakpoint, once, instead of pausing")
	return cmd
}

func (a *app) breakClearCommand(breakpoints operation.Breakpoints) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "clear OPERATION/STEP[:after] | --all",
		Short: "Remove a breakpoint, and resume the operation that is paused there",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if all == (len(args) == 1) {
				return usageError{errors.New("name one breakpoint, or give --all")}
			}
			if all {
				return a.printChange(breakpoints.ClearAll())
			}
			point, err := operation.ParsePoint(args[0])
			if err != nil {
				return usageError{err}
			}
			return a.printChange(breakpoints.Clear(point))
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "remove every breakpoint")
	return cmd
}

func (a *app) breakListCommand(breakpoints operation.Breakpoints) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the breakpoints",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			list, err := breakpoints.List()
			if err != nil {
				return err
			}
			return a.print(struct {
				Breakpoints []operation.Breakpoint `json:"breakpoints"`
			}{list}, func(w io.Writer) {
				for _, b := range list {
					if b.Crash {
						fmt.Fprintln(w, b.Point, "(crash)")
					} else {
						fmt.Fprintln(w, b.Point)
					}
				}
			})
		},
	}
}
