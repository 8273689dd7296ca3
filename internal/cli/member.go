package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/state"
)

// withAdmin opens the node beside any daemon, for work that changes nothing on this host.
func withAdmin(work func(*admin.Admin) error) error {
	if err := requireRoot(); err != nil {
		return err
	}
	n, err := daemon.OpenAdmin(func(e event.Event) {
		if e.Type == event.Deleted {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			// Without a daemon there are no events.
			_ = control.NewClient(layout.Socket).Report(ctx, e)
		}
	})
	if err != nil {
		return err
	}
	defer n.Close()
	return work(n)
}

func (a *app) memberCommand() *cobra.Command {
	return group("member", "List and remove the cluster's nodes", a.memberListCommand(), a.memberRemoveCommand())
}

func (a *app) memberListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the cluster's nodes, and show which are voting members of the datastore",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withAdmin(func(n *admin.Admin) error {
				roster, err := n.Members(cmd.Context())
				if err != nil {
					return err
				}
				return a.print(roster, func(w io.Writer) {
					fmt.Fprintln(w, "NAME\tROLE\tADDRESS\tVERSION\tNODE\tDATASTORE")
					for _, m := range roster.Members {
						fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", m.Name, m.Role, cmp.Or(m.Address, "-"), cmp.Or(m.Version, "-"), nodeText(m), cmp.Or(datastoreText(m), "-"))
					}
					fmt.Fprintf(w, "\n%s\n", safetyText(roster))
				})
			})
		},
	}
}

func nodeText(m cluster.Member) string {
	if m.Ready {
		return "ready"
	}
	return "not ready"
}

func datastoreText(m cluster.Member) string {
	if m.Datastore != "" && !m.DatastoreUp {
		return m.Datastore + " (down)"
	}
	return m.Datastore
}

func safetyText(r cluster.MemberStatus) string {
	return fmt.Sprintf("%d of %d voters up; %d can fail", r.VotersUp, r.Voters, r.Tolerates)
}

func (a *app) memberRemoveCommand() *cobra.Command {
	f := &follower{app: a, steps: terminal.NewSteps(a.stderr)}
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a dead node from the cluster",
		Args:  cobra.ExactArgs(1),
	}
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "give up after this long; it is safe to run again (default: no limit)")
	confirm := a.yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := confirm(cmd.Context(), fmt.Sprintf("This removes %q and its pods from the cluster, and the node can come back only by joining again.", args[0])); err != nil {
			return err
		}
		return withAdmin(func(n *admin.Admin) error {
			var changed bool
			err := f.bounded(cmd.Context(), func(ctx context.Context) (err error) {
				changed, err = n.RemoveMember(operation.WithProgress(ctx, f.steps.Waiting), args[0])
				return err
			})
			if err != nil {
				return asUsage(err, admin.CodeNoSuchMember)
			}
			return a.print(change{changed}, func(w io.Writer) {
				if changed {
					fmt.Fprintf(w, "%s has been removed.\n", args[0])
				} else {
					fmt.Fprintf(w, "Nothing changed. %s has been removed already.\n", args[0])
				}
			})
		})
	}
	return cmd
}

func (a *app) leaveCommand() *cobra.Command {
	request := control.Request{Verb: lifecycle.Leave}
	cmd := &cobra.Command{
		Use:   "leave",
		Short: "Take this node out of its cluster, and run it as a single-node cluster",
		Long: "Drain this node, take it out of its cluster, and restore the single-node cluster that it ran\n" +
			"before it joined. If it ran none, it starts an empty cluster. To leave without running any\n" +
			"cluster afterwards, use 'kubetend reset'.",
	}
	cmd.Flags().BoolVar(&request.Fresh, "fresh", false, "start an empty cluster instead of restoring the node's earlier cluster")
	cmd.Flags().BoolVar(&request.Force, "force", false, "skip the drain, and leave even if the cluster is unreachable")
	confirm := a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		if err := confirm(ctx, leaveConsequence(request.Fresh)); err != nil {
			return err
		}
		result, err := f.follow(ctx, request)
		if err != nil {
			return err
		}
		return f.finish(result, "The node runs its own single-node cluster, and is "+string(result.State)+".")
	})
}

func leaveConsequence(fresh bool) string {
	var st state.State
	// Only root can read it, and only root gets any further.
	if store, err := state.OpenInstalled(); err == nil {
		st = store.Get()
	}
	text := "This ends every pod on this node, which leaves its cluster and starts an empty cluster."
	if st.Saved.Dir != "" && !fresh {
		text = fmt.Sprintf("This ends every pod on this node, which leaves its cluster and goes back to its own cluster, as saved %s ago.",
			time.Since(st.Saved.Time).Round(time.Second))
	}
	if st.Saved.Dir != "" && st.HoldsLastCopy() {
		text += " It is the last node of the cluster that it leaves, so that cluster ends."
	}
	return text
}

func (a *app) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(lifecycle.Recover),
		Short: "Continue the cluster from this control plane alone after quorum is lost",
		Long: "Make this control plane the datastore's only voting member, with the data that it holds.\n" +
			"Run the command on one surviving control plane only. Switch the others off first, because\n" +
			"kubetend cannot stop a control plane that it cannot reach.",
	}
	confirm := a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		if err := confirm(ctx, "This removes the other control planes from the cluster, and loses any write that this node has not seen."); err != nil {
			return err
		}
		result, err := f.follow(ctx, control.Request{Verb: lifecycle.Recover})
		if err != nil {
			return err
		}
		return f.finish(result, fmt.Sprintf("The cluster continues from revision %d, in epoch %d. Join two more control planes to make it HA again.", result.Revision, result.Epoch))
	})
}
