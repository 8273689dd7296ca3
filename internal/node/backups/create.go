// Package backups makes a node's backups, follows their schedule, and looks after the data that has been set aside.
package backups

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// Keeper makes and prunes backups. It is safe for concurrent use, and needs a daemon only for the schedule.
type Keeper struct {
	*member.Deps
	scheduling *semaphore.Weighted // held while a scheduled backup is made

	mu    sync.Mutex
	due   time.Time
	aside aside.Total
}

// New returns the keeper of a node.
func New(deps *member.Deps) *Keeper { return &Keeper{Deps: deps, scheduling: semaphore.NewWeighted(1)} }

func (k *Keeper) locked(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

// What a backup holds besides the datastore.
const (
	NodeFile  = "node.json"
	KeysDir   = "keys"
	configDir = "config"
)

// DirOf returns the folder of backups that a config names on this host.
func DirOf(cfg config.Config) backup.Dir { return DirOn(durable.Host(), cfg) }

// DirOn is DirOf for the host with that disk.
func DirOn(disk durable.Disk, cfg config.Config) backup.Dir {
	return backup.Dir{Disk: disk, Name: cmp.Or(cfg.Backup.Dir, layout.BackupDir)}
}

// Create backs up the cluster, and then deletes the backups that have expired.
func (k *Keeper) Create(ctx context.Context, reason backup.Reason) (backup.Entry, error) {
	m, err := k.InCluster(true)
	if err != nil {
		return backup.Entry{}, err
	}
	release, err := k.Storage.Lock(ctx, layout.BackupLock)
	if err != nil {
		return backup.Entry{}, fmt.Errorf("wait for another backup: %w", err)
	}
	defer release()

	made, err := Write(ctx, m, reason)
	if err != nil {
		return made, fmt.Errorf("make a backup: %w", err)
	}
	cfg := m.Node.Config
	// Only warn: expired backups must be deleted, especially on a full disk.
	if err := k.Clock.Note(); err != nil {
		m.Status.Warn(err.Error())
	}
	all, err := DirOn(k.Disk, cfg).List()
	if err != nil {
		return made, err
	}
	// Keep the backup from before the last upgrade, however often the upgrade was
	// retried: 'rollback --data' needs it.
	st := k.Store.Get()
	expired := all.Of(cfg.Name, m.Node.Cluster.ID).Expired(cfg.Backup.Keep, made.Created)
	return made, DirOn(k.Disk, cfg).Remove(slices.DeleteFunc(expired, func(e backup.Entry) bool { return e.Name == st.Upgrade.Made(st.Node.Parts()).Backup }))
}

// Write adds a backup to a node's folder, and deletes none.
func Write(ctx context.Context, m *member.Member, reason backup.Reason) (_ backup.Entry, err error) {
	cfg := m.Node.Config
	contents := backup.Contents{Manifest: backup.Manifest{
		Created: time.Now().UTC().Truncate(time.Second), Reason: reason, Node: cfg.Name, Cluster: m.Node.Cluster.ID,
		Distribution: string(cfg.Distribution), Version: m.Node.Parts().ControlPlane,
	}}
	if contents.Files, err = filesToBackUp(m); err != nil {
		return backup.Entry{}, err
	}
	defer func() { err = errors.Join(err, m.Disk.RemoveAll(layout.SnapshotFile)) }()
	if contents.Manifest.Revision, err = m.Driver.Store(m.Node).Snapshot(ctx, layout.SnapshotFile); err != nil {
		return backup.Entry{}, err
	}
	snapshot, err := m.Disk.Open(layout.SnapshotFile)
	if err != nil {
		return backup.Entry{}, err
	}
	defer snapshot.Close()
	return DirOn(m.Disk, cfg).Add(contents, snapshot, cfg.Backup.Recipients)
}

func filesToBackUp(m *member.Member) (map[string][]byte, error) {
	st := m.Store.Get()
	life, errLife := json.MarshalIndent(state.Life{Node: st.Node, Cluster: st.Cluster}, "", "  ")
	keys, errKeys := m.Driver.Keys()
	// Drop-ins in an unreadable folder are not in force, so the backup does not need them.
	dropIns, _ := config.DropIns(m.DropInDir)
	if err := errors.Join(errLife, errKeys); err != nil {
		return nil, err
	}
	files := map[string][]byte{NodeFile: life}
	for path, key := range keys {
		files[KeysDir+path] = key
	}
	for _, path := range append(dropIns, m.ConfigFile) {
		// Skip an unreadable file: it is not in force, and NodeFile holds the config that is.
		if text, err := config.ReadFile(path); err == nil {
			files[configDir+strings.TrimPrefix(path, layout.ConfigDir)] = text
		}
	}
	return files, nil
}

// Copy brings the config's bucket, if it has one, up to date.
func (k *Keeper) Copy(ctx context.Context) error {
	st := k.Store.Get()
	bucket, err := backup.OpenBucket(st.Node.Config)
	if err != nil || bucket == nil {
		return err
	}
	defer bucket.Close()
	return bucket.Sync(ctx, DirOn(k.Disk, st.Node.Config), st.Node.Config.Name, st.Cluster.ID)
}

// Own lists the backups that this node has made of its cluster. It reports false for a node that makes none.
func (k *Keeper) Own(st state.State) (backup.Entries, bool) {
	if _, err := k.InCluster(true); err != nil {
		return nil, false
	}
	// If the folder is unreadable, the next backup fails and reports that.
	all, _ := DirOn(k.Disk, st.Node.Config).List()
	return all.Of(st.Node.Config.Name, st.Cluster.ID), true
}

// Read reads and verifies one of the node's backups. It cannot read an encrypted backup.
func (k *Keeper) Read(name string) (backup.Contents, error) {
	file, err := k.Disk.Open(DirOn(k.Disk, k.Store.Get().Node.Config).Path(name))
	if err != nil {
		return backup.Contents{}, err
	}
	defer file.Close()
	return backup.Read(file, nil, io.Discard)
}
