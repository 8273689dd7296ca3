package ops

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// announcementLasts is how long a restore's announcement is valid. It is ample time to reach the new epoch.
const announcementLasts = 15 * time.Minute

// restoreOp makes the host the only control plane of a backup's cluster.
func restoreOp() Definition {
	return Definition{
		Name: lifecycle.DoRestore, Hooks: lifecycle.Transition, Options: Options{Restarts: true, Share: shareAll}, BeginsEpoch: true,
		Begin: func(entry *state.Operation, st state.State, _ desired.Config) {
			st.Restore.Started, st.Restore.From = entry.Started, st.Life
			*entry = st.Restore
		},
		Setup: enterNewCluster,
		Steps: func(r *Run) steps {
			hadCluster := r.Entry.From.Node.HasCluster()
			list := slices.Concat(
				prepare(), renderStep(), rebuildStep("rebuild-datastore"),
				when(hadCluster,
					steps{{Name: "announce-restore", Do: announceRestore, Undo: withdrawAnnouncement, Rerun: true}},
					keepRuntimeStep(keepRuntime), backUpStep(r.Entry.From.Node.Settings), noReturn(true, stopStep(r)), r.hooks, removePodsStep(),
					steps{{Name: state.StepSaveCluster, Do: saveCluster}}),
				when(!hadCluster, claimStep()),
				runtimeSteps(r),
				steps{{Name: "enter-cluster", Do: enterCluster, NoReturn: true}, {Name: state.StepSwapDatastore, Do: useRebuilt}},
				installStep(nil), goOnAlone(r),
				steps{{Name: "reset-record", Do: resetRecord}},
				settle(r), commitStep(commit), readyStep(),
			)
			if r.Entry.Binding {
				// Never undo this restore: the host would go on to found an empty cluster.
				return retryOnFailure(list)
			}
			return list
		},
		Outdated: func(r *Run, _ desired.Config, _ bool) bool { return r.Entry.Unpacked != r.Store.Get().Restore.Unpacked },
		Finish: func(r *Run, s *state.State, _ problem.List) {
			// A later restore request may have replaced this one.
			if s.Restore.Unpacked == r.Entry.Unpacked {
				s.Restore = state.Operation{}
			}
		},
	}
}

// announceRestore fails if another node is restoring or has restored, and
// otherwise announces this restore to the other voters.
func announceRestore(ctx context.Context, r *Run) error {
	now := current(r)
	if !now.Member.HasEtcd() || now.Node.Cluster.ID != r.Entry.Cluster.ID || now.Member.Servers() == nil || r.Entry.Began("stop-"+r.Driver.Main()) {
		return nil
	}
	d := now.Member.Datastore()
	defer d.Close()
	s, name := d.SurveyAll(ctx), now.Node.Config.Name
	if s.Epoch > now.Node.Cluster.Epoch || s.Agreed && !cluster.SharesEpoch(now.Node.Cluster, s) {
		return cluster.Recovered(s)
	}
	standing := s.Recovery
	if s.Agreed {
		var err error
		if standing, err = d.Announce(ctx, s, etcd.Recovery{Node: name, Until: time.Now().Add(announcementLasts).UTC()}); err != nil {
			return err
		}
	}
	if standing.Blocks(name) {
		return cluster.Recovering(standing)
	}
	return nil
}

// withdrawAnnouncement cancels the announcement. If etcd is unreachable, the announcement expires by itself.
func withdrawAnnouncement(ctx context.Context, r *Run) error {
	if now := current(r); now.Member.HasEtcd() {
		d := now.Member.Datastore()
		defer d.Close()
		if s := d.SurveyAll(ctx); s.Recovery.Node == now.Node.Config.Name {
			_, _ = d.Announce(ctx, s, etcd.Recovery{Node: s.Recovery.Node})
		}
	}
	return ctx.Err()
}

// resetRecord drops what was under way in the cluster when the backup was made.
func resetRecord(ctx context.Context, r *Run) error {
	if err := r.Store.Update(func(s *state.State) { s.Rewound = true }); err != nil {
		return err
	}
	return r.Member.WithAPI(ctx, func(api *kube.Connection) error {
		_, err := cluster.Update(ctx, api, func(record *cluster.Record) error {
			record.Lock, record.Target, record.Grow, record.Addons = cluster.Lock{}, cluster.Target{}, "", r.Node.Config.Version
			return nil
		})
		// The backup may be another node's.
		_, errName := r.Member.FreeName(ctx, api, r.Node.Config.Name)
		return errors.Join(err, errName)
	})
}
