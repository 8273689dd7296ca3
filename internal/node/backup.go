package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/state"
)

// This file makes backups. It needs no daemon.

// What a backup holds besides the datastore.
const (
	backedUpNode   = "node.json"
	backedUpKeys   = "keys"
	backedUpConfig = "config"
)

// ShelfOf returns the folder of backups that a config names.
func ShelfOf(cfg config.Config) backup.Shelf {
	return backup.Shelf(cmp.Or(cfg.Backup.Dir, layout.BackupDir))
}

// CreateBackup backs up the cluster, and deletes the backups that expire by that.
func (n *Node) CreateBackup(ctx context.Context, reason backup.Reason) (backup.Entry, error) {
	w, err := n.member(true)
	if err != nil {
		return backup.Entry{}, err
	}
	if err := os.MkdirAll(layout.RunDir, 0o755); err != nil {
		return backup.Entry{}, err
	}
	lock := flock.New(layout.BackupLock)
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return backup.Entry{}, fmt.Errorf("wait for another backup: %w", err)
	}
	defer lock.Close()

	made, err := w.writeBackup(ctx, reason)
	if err != nil {
		return made, fmt.Errorf("make a backup: %w", err)
	}
	cfg := w.site.Config
	// Old backups have to go on a full disk above all.
	if err := clock.Host().Note(); err != nil {
		w.warn(err.Error())
	}
	all, err := ShelfOf(cfg).List()
	if err != nil {
		return made, err
	}
	// 'rollback --data' needs the one from before an upgrade, however often that has been tried since.
	st := n.store.Get()
	expired := all.Of(cfg.Name, w.site.Cluster.ID).Expired(cfg.Backup.Keep, made.Created)
	return made, ShelfOf(cfg).Remove(slices.DeleteFunc(expired, func(e backup.Entry) bool { return e.Name == st.Upgrade.Made(st.Node.Parts()).Backup }))
}

func (w *work) writeBackup(ctx context.Context, reason backup.Reason) (_ backup.Entry, err error) {
	cfg := w.site.Config
	contents := backup.Contents{Manifest: backup.Manifest{
		Created: time.Now().UTC().Truncate(time.Second), Reason: reason, Node: cfg.Name, Cluster: w.site.Cluster.ID,
		Distribution: string(cfg.Distribution), Version: w.site.Parts().ControlPlane,
	}}
	if contents.Files, err = w.filesToBackUp(); err != nil {
		return backup.Entry{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(layout.SnapshotFile)) }()
	if contents.Manifest.Revision, err = w.driver.Store(w.site).Snapshot(ctx, layout.SnapshotFile); err != nil {
		return backup.Entry{}, err
	}
	return ShelfOf(cfg).Add(contents, layout.SnapshotFile, cfg.Backup.Recipients)
}

func (w *work) filesToBackUp() (map[string][]byte, error) {
	st := w.store.Get()
	life, errLife := json.MarshalIndent(state.Life{Node: st.Node, Cluster: st.Cluster}, "", "  ")
	keys, errKeys := w.driver.Keys()
	// A folder that cannot be read is not in force either.
	dropIns, _ := config.DropIns(layout.DropInDir)
	if err := errors.Join(errLife, errKeys); err != nil {
		return nil, err
	}
	files := map[string][]byte{backedUpNode: life}
	for path, key := range keys {
		files[backedUpKeys+path] = key
	}
	for _, path := range append(dropIns, layout.ConfigFile) {
		// A file that cannot be read is not in force, and what is in force is in the node's record.
		if text, err := config.ReadFile(path); err == nil {
			files[backedUpConfig+strings.TrimPrefix(path, layout.ConfigDir)] = text
		}
	}
	return files, nil
}

// tryBackUp goes on without one, as the operation may be the cure for a
// datastore that is down or a disk that is full.
func (w *work) tryBackUp(ctx context.Context, _ operation.Progress) error {
	if _, err := w.member(true); err != nil {
		return ctx.Err()
	}
	if _, err := w.CreateBackup(ctx, backup.Before(w.entry.Name)); err != nil && ctx.Err() == nil {
		w.warn("going on without a backup: " + err.Error())
	}
	return ctx.Err()
}

// CopyBackups brings the config's bucket, if it has one, up to date.
func (n *Node) CopyBackups(ctx context.Context) error {
	st := n.store.Get()
	bucket, err := backup.OpenBucket(st.Node.Config)
	if err != nil || bucket == nil {
		return err
	}
	defer bucket.Close()
	return bucket.Sync(ctx, ShelfOf(st.Node.Config), st.Node.Config.Name, st.Cluster.ID)
}
