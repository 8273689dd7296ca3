package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
)

// backupSource finds one backup and opens it.
type backupSource struct {
	name, identityFile string
	config             config.Config
}

func (s *backupSource) identityFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.identityFile, "identity", "i", "", "a file with the age private key of an encrypted backup")
}

func (s *backupSource) identities() ([]age.Identity, error) {
	if s.identityFile == "" {
		return nil, nil
	}
	text, err := config.ReadFile(s.identityFile)
	if err != nil {
		return nil, usageError{err}
	}
	identities, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		// The parser's error may quote a part of the key.
		return nil, usageError{fmt.Errorf("%s is not a file of age private keys", s.identityFile)}
	}
	return identities, nil
}

// use looks for the backup as a file, then in the backup directory, then in the bucket.
func (s *backupSource) use(ctx context.Context, read func(io.Reader, []age.Identity) error) error {
	identities, err := s.identities()
	if err != nil {
		return err
	}
	_, named := backup.ParseName(s.name)
	file, err := os.Open(s.name)
	if named && errors.Is(err, fs.ErrNotExist) {
		file, err = os.Open(backups.DirOf(s.config).Path(s.name))
	}
	if err == nil {
		defer file.Close()
		return read(file, identities)
	}
	if !named || !errors.Is(err, fs.ErrNotExist) || s.config.Backup.S3.URL == "" {
		return usageError{fmt.Errorf("%w; 'kubetend backup list' shows the backups", err)}
	}
	bucket, err := backup.OpenBucket(s.config)
	if err != nil {
		return err
	}
	defer bucket.Close()
	object, err := bucket.Open(ctx, s.name)
	if err != nil {
		return err
	}
	defer object.Close()
	return read(object, identities)
}

// check reads all of the backup, and writes nothing.
func (s *backupSource) check(ctx context.Context) (contents backup.Contents, err error) {
	err = s.use(ctx, func(r io.Reader, identities []age.Identity) error {
		contents, err = backup.Read(r, identities, io.Discard)
		return err
	})
	return contents, err
}

// restoration is what a restore has been given.
type restoration struct {
	backupSource
	file, bundle string
	confirm      func(ctx context.Context, consequence string) error
}

func (a *app) backupRestoreCommand() *cobra.Command {
	var r restoration
	cmd := &cobra.Command{
		Use:   "restore NAME|FILE",
		Short: "Restore a cluster from a backup, with this host as its only control plane",
		Long: "Restore a cluster from a backup, with this host as its only control plane. The host must be\n" +
			"a control plane already, or not be a node at all.\n" +
			"Its current cluster data is moved to " + layout.AsideDir + ". Other control planes have to join again.",
		Args: cobra.ExactArgs(1),
	}
	fileFlag(cmd, &r.file)
	cmd.Flags().StringVar(&r.bundle, "bundle", "", "take programs and images from this air-gap bundle")
	r.identityFlag(cmd)
	r.confirm = a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		r.name = cmd.Flags().Arg(0)
		return f.restore(ctx, r)
	})
}

func (f *follower) restore(ctx context.Context, r restoration) error {
	if err := requireRoot(); err != nil {
		return err
	}
	c, err := f.readCandidate(r.file, layout.DropInDir)
	if err != nil {
		return err
	}
	if err := f.awaitStorage(ctx, c); err != nil {
		return err
	}
	if err := f.finishCutReset(ctx); err != nil {
		return err
	}
	if r.config = c.Config; r.file == "" {
		if r.config, err = f.backupConfig(""); err != nil {
			return err
		}
	}
	request, err := r.prepare(ctx, c.Input)
	if err != nil {
		return err
	}
	if _, err := c.install(); err != nil {
		return err
	}
	if _, err := f.startDaemon(ctx, request); err != nil {
		return err
	}
	result, err := f.follow(ctx, request)
	if err != nil {
		return err
	}
	return f.finish(result, "The cluster is restored, with this node as its only control plane.")
}

// prepare writes nothing until the backup has proved whole and fit, and the operator has agreed.
func (r restoration) prepare(ctx context.Context, input desired.Input) (request control.Request, err error) {
	request.Verb = lifecycle.Restore
	if request.Bundle, err = bundleFor(r.bundle, ""); err != nil {
		return request, usageError{err}
	}
	contents, err := r.check(ctx)
	if err != nil {
		return request, err
	}
	err = withAdmin(func(n *admin.Admin) error {
		if _, err := ops.PlanRestore(n.Env, contents, request.Bundle, input); err != nil {
			return err
		}
		consequence := "This ends every pod on this host, and replaces any cluster that it has with " + describeBackup(contents.Manifest) +
			". All writes since are lost, and other control planes have to join again."
		if err := r.confirm(ctx, terminal.Plain(consequence)); err != nil {
			return err
		}
		return r.use(ctx, func(file io.Reader, identities []age.Identity) (err error) {
			request.Unpacked, err = ops.Unpack(n.Env, file, identities)
			return err
		})
	})
	return request, err
}
