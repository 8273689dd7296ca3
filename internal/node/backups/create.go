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

// Keeper may be used by several goroutines at once. It needs no daemon, other than for the schedule.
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

// Create backs up the cluster, and deletes the backups that expire by that.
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
	// Old backups have to go on a full disk above all.
	if err := k.Clock.Note(); err != nil {
		m.Status.Warn(err.Error())
	}
	all, err := DirOn(k.Disk, cfg).List()
	if err != nil {
		return made, err
	}
	// 'rollback --data' needs the one from before an upgrade, however often that has been tried since.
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
	// A folder that cannot be read is not in force either.
	dropIns, _ := config.DropIns(m.DropInDir)
	if err := errors.Join(errLife, errKeys); err != nil {
		return nil, err
	}
	files := map[string][]byte{NodeFile: life}
	for path, key := range keys {
		files[KeysDir+path] = key
	}
	for _, path := range append(dropIns, m.ConfigFile) {
		// A file that cannot be read is not in force, and what is in force is in the node's record.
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

// Own lists those that the node has made of its cluster. It reports false for a node that makes none.
func (k *Keeper) Own(st state.State) (backup.Entries, bool) {
	if _, err := k.InCluster(true); err != nil {
		return nil, false
	}
	// A folder that cannot be read fails the next backup, which says so.
	all, _ := DirOn(k.Disk, st.Node.Config).List()
	return all.Of(st.Node.Config.Name, st.Cluster.ID), true
}

// Read checks one of the node's own, unless it is encrypted.
func (k *Keeper) Read(name string) (backup.Contents, error) {
	file, err := k.Disk.Open(DirOn(k.Disk, k.Store.Get().Node.Config).Path(name))
	if err != nil {
		return backup.Contents{}, err
	}
	defer file.Close()
	return backup.Read(file, nil, io.Discard)
}
