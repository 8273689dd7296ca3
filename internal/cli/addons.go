package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/config"
)

func (a *app) addonsCommand() *cobra.Command {
	return group("addons", "Inspect the cluster's add-ons", a.addonsListCommand(), a.addonsGraphCommand(), a.vncCommand())
}

func (a *app) addons(ctx context.Context) (addon.Statuses, error) {
	status, err := a.daemon.Status(ctx, false)
	if err == nil && !config.Role(status.Role).Votes() {
		err = errors.New("a worker has no information about add-ons; run this on a control plane")
	}
	return append(addon.Statuses{}, status.Addons...), err
}

func (a *app) addonsListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show each add-on's state, and why it is not ready",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := a.addons(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(struct {
				Addons addon.Statuses `json:"addons"`
			}{all}, func(w io.Writer) { writeAddons(w, all) })
		},
	}
}

func writeAddons(w io.Writer, all addon.Statuses) {
	fmt.Fprintln(w, "NAME\tSTATE\tVERSION\tOBJECTS\tDETAIL")
	for _, s := range all {
		details := strings.Split(s.Reason+"\n"+s.Evidence, "\n")
		if u := s.Upgrade; u.State != "" {
			details = append(details, fmt.Sprintf("upgrade from %s to %s: %s", u.From, u.To, u.State))
		}
		if s.Kept != nil {
			details = append(details, "kept: "+strings.Join(s.Kept, ", "))
		}
		details = slices.DeleteFunc(details, func(line string) bool { return line == "" })
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\n", s.Name, s.State, cmp.Or(s.Version, "-"), s.Objects, strings.Join(details, "\n\t\t\t\t"))
	}
}

// summarizeAddons names those that are not ready.
func summarizeAddons(all addon.Statuses) string {
	parts := []string{""}
	for _, s := range all {
		if s.State != addon.Ready {
			parts = append(parts, s.Name+" "+string(s.State))
		}
	}
	parts[0] = fmt.Sprint(len(all)+1-len(parts), " ready")
	return strings.Join(parts, ", ")
}

func (a *app) addonsGraphCommand() *cobra.Command {
	var file, output string
	cmd := &cobra.Command{
		Use:   "graph",
		Short: "Show the add-ons' dependencies, which decide the order of installation",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if output != "mermaid" && a.format.Set(output) != nil {
				return usageError{fmt.Errorf("--output %q: use text, json or mermaid", output)}
			}
			var all addon.Statuses
			if file == "" {
				all, err = a.addons(cmd.Context())
			} else {
				var c candidate
				c, err = a.readCandidate(file, dropInsBeside(file))
				all = addon.StatusesOf(c.Config.Addons)
			}
			if err != nil {
				return err
			}
			graph := all.Graph()
			if output == "mermaid" {
				return a.print(graph, graph.WriteMermaid)
			}
			return a.print(graph, graph.WriteText)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "read the add-ons from this config file, which needs no daemon (default: the cluster's add-ons)")
	cmd.Flags().StringVarP(&output, "output", "o", string(textFormat), "output format: text, json or mermaid")
	return cmd
}
