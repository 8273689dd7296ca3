package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/linux"
)

// diagnosis is the result of doctor.
type diagnosis struct {
	// Healthy means that there are warnings at most.
	Healthy  bool         `json:"healthy"`
	Problems problem.List `json:"problems"`
}

func (a *app) doctorCommand() *cobra.Command {
	var file, code string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host for problems; changes nothing and needs no daemon",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("explain") {
				return a.explainCode(problem.Code(code))
			}
			// The faults of the installed config are findings like any other.
			c, err := a.readCandidate(file, layout.DropInDir)
			if err != nil && file != "" {
				return err
			}
			found, err := a.diagnose(cmd.Context(), c.Input)
			if err != nil {
				return err
			}
			d := diagnosis{Healthy: !found.Blocking(), Problems: append(problem.List{}, found...)}
			err = a.print(d, func(w io.Writer) {
				if writeProblems(w, found); len(found) == 0 {
					fmt.Fprintln(w, "No problems found.")
				}
			})
			if err != nil || d.Healthy {
				return err
			}
			return errShown
		},
	}
	fileFlag(cmd, &file)
	cmd.Flags().StringVar(&code, "explain", "", "explain the problem `CODE` and its remedy instead of checking the host")
	cmd.MarkFlagsMutuallyExclusive("file", "explain")
	return cmd
}

func (a *app) diagnose(ctx context.Context, input desired.Input) (problem.List, error) {
	if err := linux.CheckStorage(input.Config.Host.WaitFor); err != nil {
		return problem.From(err, linux.CodeStorageAwaited, "check host.waitFor"), nil
	}
	n, err := daemon.OpenAdmin(nil)
	if err != nil {
		return nil, err
	}
	defer n.Close()
	found, err := n.Doctor(ctx, input)
	if err != nil {
		return nil, err
	}
	status, err := a.status(ctx, true)
	if err != nil || status.State == stateDown && !n.Store.Get().Node.HasCluster() {
		return found, err
	}
	// The daemon adds what only it has seen. Its preflight results are older than ours, so skip those.
	for _, p := range status.Problems {
		if p.Code == codeNoDaemon {
			p.Severity = problem.Warning
		}
		if !slices.Contains(daemon.Loader().Checks, string(p.Code)) && !slices.ContainsFunc(found, func(q problem.Problem) bool { return q.Code == p.Code && q.Message == p.Message }) {
			found = append(found, p)
		}
	}
	return found, nil
}
