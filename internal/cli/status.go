package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

const (
	codeNoDaemon problem.Code = "daemon-down"
	// stateDown stands in for the state of a daemon that does not answer.
	stateDown lifecycle.State = "down"

	// statusTimeout is enough for a round of probes, with another ahead of it.
	statusTimeout = 15 * time.Second
)

// status asks the daemon, or describes a node that has none.
func (a *app) status(ctx context.Context, fresh bool) (control.Status, error) {
	bounded, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := a.daemon.Status(bounded, fresh)
	down := problem.Problem{Code: codeNoDaemon, Severity: problem.Error, Remedy: "start it with 'kubetend up'"}
	switch {
	case errors.Is(err, control.ErrNoDaemon), errors.Is(err, control.ErrLost):
		down.Message = control.ErrNoDaemon.Error()
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		down.Message, down.Remedy = "the kubetend daemon does not answer", "end the process in "+layout.PIDFile+", then run 'kubetend up'"
	default:
		return status, err
	}
	// What is stored only adds detail, and only root can read it.
	if store, err := state.OpenInstalled(); err == nil {
		status = daemon.Describe(store.Get())
	}
	status.State, status.Problems = stateDown, problem.List{down}
	return status, nil
}

func (a *app) printStatus(status control.Status) error {
	if err := a.print(status, func(w io.Writer) { writeStatus(w, status) }); err != nil || status.Ready {
		return err
	}
	return notReadyError{errShown}
}

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the node's state and problems; exits with status 3 unless the node is ready",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if watch {
				return a.watch(cmd.Context())
			}
			status, err := a.status(cmd.Context(), false)
			if err != nil {
				return err
			}
			return a.printStatus(status)
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the status on screen, with certificates, backups and events, until you press q or Ctrl-C")
	return cmd
}

func writeStatus(w io.Writer, s control.Status) {
	fmt.Fprintf(w, "State:\t%s\n", s.State)
	if s.Name != "" {
		fmt.Fprintf(w, "Node:\t%s, %s at %s\n", s.Name, s.Role, cmp.Or(s.Address, "an address yet to be chosen"))
		fmt.Fprintf(w, "Kubernetes:\t%s (%s)\n", s.Version, s.Distribution)
	}
	if s.ControlPlane != "" {
		fmt.Fprintf(w, "Control plane:\t%s\n", s.ControlPlane)
	}
	if s.Upgrade.State != "" {
		fmt.Fprintf(w, "Upgrade:\t%s\n", progressText(s.Upgrade))
	}
	writeMembership(w, s)
	if len(s.Addons) > 0 {
		fmt.Fprintf(w, "Add-ons:\t%s\n", summarizeAddons(s.Addons))
	}
	if s.Aside.Entries > 0 {
		fmt.Fprintf(w, "Set aside:\t%.1f MB; see 'kubetend aside list'\n", float64(s.Aside.Size)/1e6)
	}
	if s.Operation != nil {
		fmt.Fprintf(w, "Operation:\t%s\n", describe(s.Operation))
	}
	groups := map[bool][]string{}
	for _, c := range s.Components {
		groups[c.Healthy] = append(groups[c.Healthy], c.Name)
	}
	if groups[true] != nil {
		fmt.Fprintf(w, "Healthy:\t%s\n", strings.Join(groups[true], ", "))
	}
	if groups[false] != nil {
		fmt.Fprintf(w, "Not healthy:\t%s\n", strings.Join(groups[false], ", "))
	}
	for _, c := range s.Children {
		text := "not running"
		if c.Running {
			text = fmt.Sprintf("pid %d, up %s", c.PID, time.Since(c.Since).Round(time.Second))
		}
		if c.Restarts > 0 {
			text += fmt.Sprintf(", restarts: %d (last: %s)", c.Restarts, c.LastExit)
		}
		fmt.Fprintf(w, "%s:\t%s\n", c.Name, text)
	}
	writeProblems(w, s.Problems)
}

func writeMembership(w io.Writer, s control.Status) {
	if r := s.Cluster; r != nil {
		fmt.Fprintf(w, "Cluster:\t%s, epoch %d; %s\n", r.ID, r.Epoch, safetyText(*r))
		var voters []string
		workers, ready := 0, 0
		for _, m := range r.Members {
			if m.Datastore != "" {
				voters = append(voters, m.Name+" "+datastoreText(m))
			} else if workers++; m.Ready {
				ready++
			}
		}
		if len(r.Members) > 1 {
			fmt.Fprintf(w, "Members:\t%s; %d of %d other nodes ready\n", strings.Join(voters, ", "), ready, workers)
		}
		if r.Lock.Holder != "" {
			fmt.Fprintf(w, "Lock:\t%s, for its %s\n", r.Lock.Holder, r.Lock.For)
		}
	}
	if s.Intent != "" {
		fmt.Fprintf(w, "Intent:\t%s, set by a command; this overrides the config's join section\n", s.Intent)
	}
	if !s.Saved.IsZero() {
		fmt.Fprintf(w, "Saved:\tthe node's earlier single-node cluster as of %s, which 'kubetend leave' brings back\n", s.Saved.Format(time.RFC3339))
	}
}

func describe(op *control.Operation) string {
	if op.Held != "" {
		return "held at the breakpoint " + op.Held
	}
	return strings.TrimSuffix(op.Name+"/"+op.Step+": "+op.Detail, ": ")
}

func (a *app) waitCommand() *cobra.Command {
	f := &follower{app: a, steps: terminal.NewSteps(a.stderr)}
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until the node and its required add-ons are ready; exits with status 3 on timeout",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var last control.Status
			err := f.bounded(cmd.Context(), func(ctx context.Context) error {
				return poll(ctx, func() (bool, error) {
					status, err := a.status(ctx, true)
					if err != nil {
						return false, err
					}
					last = status
					why := whyNotReady(status)
					if why != "" {
						f.steps.Waiting(why)
					}
					return why == "", nil
				})
			})
			if last.State == "" {
				return err
			}
			shown := a.printStatus(last)
			return cmp.Or(err, shown)
		},
	}
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Minute, "give up after this long; 0 means never")
	return cmd
}

// whyNotReady returns "" if the node and its required add-ons are ready.
func whyNotReady(s control.Status) string {
	switch addons, _ := s.Addons.Gate(); {
	case s.Ready:
		return addons
	case s.Operation != nil:
		return describe(s.Operation)
	case s.Problems.Blocking():
		return s.Problems[0].Message
	default:
		return "the node is " + string(s.State)
	}
}
