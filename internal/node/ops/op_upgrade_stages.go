package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file change the node during an upgrade, and undo those changes.

// drainTimeout is long, because giving up halts the rollout until an operator intervenes.
const drainTimeout = 15 * time.Minute

// lockForStage takes the disruption lock and then checks the cluster again, because the previous
// holder's upgrade may have failed. A rollback waits for the lock, but not for an unreachable API.
func lockForStage(ctx context.Context, r *Run) error {
	now := current(r)
	if !now.Node.Cluster.Others {
		return nil
	}
	lock := tryLock
	if r.Entry.Back {
		lock = lockToGoBack
	}
	if err := lock(ctx, r); err != nil {
		return err
	}
	s := now.Member.Situation(ctx)
	if move := upgrade.Next(r.Store.Get().Upgrade, s); move.Stage != r.Entry.Stage || !r.Entry.Back && s.View.Lock.Holder != s.Name {
		return putOff(cmp.Or(move.Obstacle, &problem.Problem{Message: "the cluster has changed"}))
	}
	// Make a new backup: the existing one may date from the start of a long wait.
	return r.Store.Update(func(st *state.State) {
		if upgrade.Unmoved(st.Upgrade, s) {
			st.Upgrade.Backup = ""
		}
	})
}

// lockToGoBack waits for the lock, but not for an API.
func lockToGoBack(ctx context.Context, r *Run) error {
	now := r.Current()
	return operation.Later(now.Until(ctx, 0, func(ctx context.Context) error {
		if api, err := now.AnyAPI(ctx); err == nil && r.Children.Status(r.Driver.Main()).Running {
			return askForLock(ctx, r, api)
		}
		return nil
	}))
}

// BackUpForUpgrade makes a backup, unless this upgrade attempt already has one.
func BackUpForUpgrade(ctx context.Context, e Env) error {
	if !e.Store.Get().Upgrade.LacksBackup() {
		return nil
	}
	made, err := e.Backups.Create(ctx, backup.Before(string(lifecycle.DoUpgrade)))
	if err != nil {
		return err
	}
	return e.Store.Update(func(s *state.State) {
		s.Upgrade.Backup, s.Upgrade.BackupDue = cmp.Or(s.Upgrade.Backup, made.Name), false
	})
}

// swapFiles leaves kubelet running, because a restarted kubelet reports every pod as unready for a while.
func swapFiles(ctx context.Context, r *Run) error {
	if swapper, swaps := r.Member.Files.(distro.Swapper); swaps {
		return swapper.Swap(ctx, *r.Node, r.Member.Running())
	}
	return installFiles(ctx, r)
}

// drainForUpgrade drains the node, unless no other node can run its pods.
func drainForUpgrade(ctx context.Context, r *Run) error {
	drain := &cluster.Drain{Returning: true, Notice: r.Status.Notice}
	return r.Member.Until(ctx, drainTimeout, func(ctx context.Context) error {
		if !r.Node.Cluster.Others {
			return nil
		}
		api, err := r.Member.AnyAPI(ctx)
		if err != nil && r.Entry.Back {
			return nil
		}
		var view cluster.View
		if err == nil {
			view, err = cluster.Look(ctx, api)
		}
		if err != nil || !slices.ContainsFunc(view.Hosts(), func(name string) bool { return name != r.Node.Config.Name }) {
			return err
		}
		// Without the disruption lock, the leader would take a worker's drain request for part of a leave.
		if !r.Node.Config.Role.Votes() && view.Lock.Holder != r.Node.Config.Name {
			return nil
		}
		return evict(ctx, r, api, drain)
	})
}

// restoreDatastore puts back the old program, and on a lone node the data from just before.
func restoreDatastore(ctx context.Context, r *Run) error {
	if r.Entry.Snapshot {
		old, err := lastGood(ctx, r, Options{})
		if err != nil {
			return err
		}
		if err := do(ctx, old, stopMain, startRuntime, stopControlPlane, useRebuilt); err != nil {
			return err
		}
		r.Status.Notice("the datastore is back as it was before its upgrade; the new version's data is kept in " + asideDir(old))
		if err := old.Member.Remember(func(m *state.Membership) { m.Member = 0 }); err != nil {
			return err
		}
	}
	return restoreFiles(ctx, r)
}

// clearForKubelet stops the control plane before kubelet changes its minor version. The
// new kubelet would not recognise those pods as its own, and would start duplicates.
func clearForKubelet(ctx context.Context, r *Run) error {
	if release.MinorsAhead(r.Node.Config.Version, r.Store.Get().Node.Config.Version) == 0 {
		return nil
	}
	return stopControlPlane(ctx, r)
}

func restoreKubelet(ctx context.Context, r *Run) error {
	if err := restoreFiles(ctx, r); err != nil || !r.Entry.Began("start-"+r.Driver.Main()) || !r.Node.Config.Role.Votes() {
		return err
	}
	if err := r.Member.ChooseRuntime(ctx); err != nil {
		return err
	}
	return clearForKubelet(ctx, r)
}

func upgradeAddons(ctx context.Context, r *Run) error {
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error { return r.Driver.PublishAddons(ctx, *r.Node, api) })
}

func commitStage(ctx context.Context, r *Run) error {
	switch r.Entry.Stage {
	case upgrade.Addons:
		return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
			_, err := cluster.Update(ctx, api, func(record *cluster.Record) error {
				record.Addons = r.Node.Config.Version
				encryptAfterUpgrade(r, record)
				return nil
			})
			return err
		})
	case upgrade.Datastore, upgrade.Whole:
		if bridge := r.Node.ComponentVersions.Bridge; bridge != "" {
			r.Status.Notice("etcd runs " + bridge + ", a required intermediate version")
		}
		if err := dropRebuilt(ctx, r); err != nil {
			return err
		}
	}
	return r.Store.Update(func(s *state.State) {
		recordNode(r, s, state.Member)
		s.Upgrade.Windowed = false
	})
}

// encryptAfterUpgrade turns on encryption at rest in a cluster that is older than
// that default. Each control plane then applies the change under the disruption lock.
func encryptAfterUpgrade(r *Run, record *cluster.Record) {
	encrypter, can := r.Driver.(distro.Encrypter)
	if recordEncryption(r, record); can && !record.StaysClear && len(r.Store.Get().Upgrade.Onward) == 0 && encrypter.MayEncrypt(*r.Node) {
		record.Shared = maps.Collect(maps.All(record.Shared))
		record.Shared[config.KeyEncryptAtRest] = json.RawMessage("true")
	}
}
