package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/backups"
)

func (a *app) asideCommand() *cobra.Command {
	return group("aside", "List and delete old cluster data that kubetend moved aside instead of deleting", a.asideListCommand(), a.asideDeleteCommand())
}

// listedAside is an entry, and what the node still needs it for.
type listedAside struct {
	aside.Entry
	InUse string `json:"inUse,omitempty"`
}

func (a *app) asideListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the set-aside data, with the age and size of each entry", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return withAdmin(func(n *admin.Admin) error {
				list := []listedAside{}
				for _, e := range n.Backups.Aside() {
					e.Size = e.Measure()
					list = append(list, listedAside{e, n.Backups.AsideUse(e)})
				}
				return a.print(struct {
					Entries []listedAside `json:"entries"`
				}{list}, func(w io.Writer) {
					fmt.Fprintln(w, "NAME\tAGE\tSIZE\tIN USE")
					for _, e := range list {
						fmt.Fprintf(w, "%s\t%s\t%.1f MB\t%s\n", e.Name, duration.HumanDuration(time.Since(e.Created)), float64(e.Size)/1e6, cmp.Or(e.InUse, "-"))
					}
				})
			})
		},
	}
}

func (a *app) asideDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME... | --all", Short: "Permanently delete set-aside data"}
	all := cmd.Flags().Bool("all", false, "delete every entry that is not in use")
	confirm := a.yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *all == (len(names) > 0) {
			return usageError{errors.New("give names from 'kubetend aside list', or --all")}
		}
		return withAdmin(func(n *admin.Admin) error {
			chosen, err := chooseAside(n, names)
			if err != nil || len(chosen) == 0 {
				return a.printChange(false, err)
			}
			var paths []string
			for _, e := range chosen {
				paths = append(paths, e.Paths...)
			}
			if err := confirm(cmd.Context(), terminal.Plain("This deletes "+strings.Join(paths, ", ")+", including any cluster data and keys stored there.")); err != nil {
				return err
			}
			for _, e := range chosen {
				err = errors.Join(err, e.Delete())
			}
			return a.printChange(true, err)
		})
	}
	return cmd
}

// chooseAside returns the named entries, or without names all that are not in use.
func chooseAside(n *admin.Admin, names []string) (chosen []aside.Entry, err error) {
	entries := n.Backups.Aside()
	if len(names) == 0 {
		return slices.DeleteFunc(entries, func(e aside.Entry) bool { return n.Backups.AsideUse(e) != "" }), nil
	}
	for _, name := range names {
		at := slices.IndexFunc(entries, func(e aside.Entry) bool { return e.Name == name || slices.Contains(e.Paths, filepath.Clean(name)) })
		if at < 0 {
			return nil, usageError{fmt.Errorf("nothing has been set aside as %q; 'kubetend aside list' shows the names", name)}
		}
		if use := n.Backups.AsideUse(entries[at]); use != "" {
			return nil, &problem.Problem{Code: backups.CodeAsideInUse, Severity: problem.Error, Message: name + " is in use: " + use, Remedy: "delete it once the node no longer needs it"}
		}
		chosen = append(chosen, entries[at])
	}
	return chosen, nil
}
