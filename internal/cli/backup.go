package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/state"
)

func (a *app) backupCommand() *cobra.Command {
	return group("backup", "Make, check and restore backups of the cluster",
		a.backupCreateCommand(), a.backupListCommand(), a.backupVerifyCommand(), a.backupRestoreCommand())
}

func (a *app) backupCreateCommand() *cobra.Command {
	f := &follower{app: a, steps: terminal.NewSteps(a.stderr)}
	cmd := &cobra.Command{Use: "create", Short: "Make a backup, copy it to the S3 bucket if one is configured, and print its name", Args: cobra.NoArgs}
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "give up after this long (default: no limit)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withAdmin(func(n *admin.Admin) error {
			return f.bounded(cmd.Context(), func(ctx context.Context) error {
				made, err := n.Backups.Create(ctx, backup.Manual)
				if err != nil {
					return err
				}
				result := struct {
					change
					listedBackup
				}{change{true}, listedBackup{Entry: made, Path: backups.DirOf(n.Store.Get().Node.Config).Path(made.Name)}}
				if err = n.Backups.Copy(ctx); err != nil {
					err = fmt.Errorf("the backup is on this host only: %w", err)
				}
				result.InBucket = err == nil && n.Store.Get().Node.Config.Backup.S3.URL != ""
				return errors.Join(err, a.print(result, func(w io.Writer) { fmt.Fprintln(w, made.Name) }))
			})
		})
	}
	return cmd
}

// listedBackup is a backup and where it is.
type listedBackup struct {
	backup.Entry
	// Path is absent unless it is on this host.
	Path     string `json:"path,omitempty"`
	InBucket bool   `json:"inBucket"`
}

func (a *app) backupListCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{Use: "list", Short: "List the backups on this host and in the configured S3 bucket", Args: cobra.NoArgs}
	fileFlag(cmd, &file)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := a.backupConfig(file)
		if err != nil {
			return err
		}
		dir := backups.DirOf(cfg)
		local, errLocal := dir.List()
		var remote backup.Entries
		bucket, errRemote := backup.OpenBucket(cfg)
		if errRemote == nil && bucket != nil {
			defer bucket.Close()
			remote, errRemote = bucket.List(cmd.Context())
		}
		list := []listedBackup{}
		for _, e := range local.Merge(remote) {
			listed := listedBackup{Entry: e, InBucket: remote.Has(e.Name)}
			if local.Has(e.Name) {
				listed.Path = dir.Path(e.Name)
			}
			list = append(list, listed)
		}
		return errors.Join(errLocal, errRemote, a.print(struct {
			Backups []listedBackup `json:"backups"`
		}{list}, func(w io.Writer) { writeBackups(w, list) }))
	}
	return cmd
}

func writeBackups(w io.Writer, list []listedBackup) {
	fmt.Fprintln(w, "NAME\tAGE\tSIZE\tWHERE")
	for _, b := range list {
		where := "here"
		if b.Path == "" {
			where = "bucket"
		} else if b.InBucket {
			where += ", bucket"
		}
		fmt.Fprintf(w, "%s\t%s\t%.1f MB\t%s\n", b.Name, duration.HumanDuration(time.Since(b.Created)), float64(b.Size)/1e6, where)
	}
}

// backupConfig returns the config that says where backups are: the given one,
// else the one in force, else the installed one.
func (a *app) backupConfig(file string) (config.Config, error) {
	if store, err := state.OpenInstalled(); err == nil && file == "" && store.Get().Node.Stage == state.Member {
		return store.Get().Node.Config, nil
	}
	c, err := a.readCandidate(file, layout.DropInDir)
	return c.Config, err
}

func (a *app) backupVerifyCommand() *cobra.Command {
	var s backupSource
	var file string
	cmd := &cobra.Command{Use: "verify NAME|FILE", Short: "Check that a backup is complete and undamaged", Args: cobra.ExactArgs(1)}
	fileFlag(cmd, &file)
	s.identityFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		s.name = args[0]
		if s.config, err = a.backupConfig(file); err != nil {
			return err
		}
		contents, err := s.check(cmd.Context())
		if err != nil {
			return err
		}
		return a.print(contents.Manifest, func(w io.Writer) {
			fmt.Fprintf(w, "The backup is complete and undamaged. It holds %s.\n", describeBackup(contents.Manifest))
		})
	}
	return cmd
}

func describeBackup(m backup.Manifest) string {
	return fmt.Sprintf("cluster %s on Kubernetes %s, as %s had it at %s (revision %d)", m.Cluster, m.Version, m.Node, m.Created.Format(time.RFC3339), m.Revision)
}
