package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file let one survivor go on alone.

// CodeHasQuorum refuses a recovery that would split a working cluster.
const CodeHasQuorum problem.Code = "has-quorum"

func (w *work) checkLost(s etcd.Survey) error {
	if ousted := cluster.JudgeByDatastore(w.site.Cluster, s); ousted != nil {
		return ousted
	}
	if s.Recovery.Blocks(w.site.Config.Name) {
		return cluster.Recovering(s.Recovery)
	}
	if s.Agreed {
		return &problem.Problem{
			Code: CodeHasQuorum, Severity: problem.Error,
			Message: "the cluster has a quorum: " + s.Quorum().String(),
			Remedy:  "nothing needs recovering; 'kubetend member remove' takes out a member that is gone",
		}
	}
	return nil
}

// checkQuorumLost waits out an election. It also lets the member apply the end of
// its log, which the rebuild does not read; if it does not run, its keys must do.
func (w *work) checkQuorumLost(ctx context.Context, progress operation.Progress) (refusal error) {
	d := w.datastore()
	defer d.Close()
	client := health.NewClient(nil)
	defer client.CloseIdleConnections()
	start, steady, last := time.Now(), time.Now(), ""
	err := w.until(ctx, 2*briefly, progress, func(ctx context.Context) error {
		if refusal = w.checkLost(d.survey(ctx)); refusal != nil {
			return nil
		}
		bounded, cancel := context.WithTimeout(ctx, peerTimeout)
		defer cancel()
		if applied, err := d.Applied(bounded, client); err != nil || applied != last {
			steady, last = time.Now(), applied
		}
		if time.Since(steady) > d.Election || time.Since(start) > briefly {
			return nil
		}
		return health.Failing("the voters may yet elect a leader", "", "")
	})
	if err != nil {
		return err
	}
	return refusal
}

// checkStillLost keeps a recovery that was held up from overruling peers that
// have come back meanwhile, and have taken writes.
func (w *work) checkStillLost(ctx context.Context, _ operation.Progress) error {
	if slices.Contains(w.entry.Done, stepBeginEpoch) {
		return nil
	}
	d := w.datastore()
	defer d.Close()
	s := d.Survey(ctx, d.urls[1:])
	if !slices.Contains(w.entry.Begun, stepSwapDatastore) {
		return w.checkLost(s)
	}
	if s.Agreed {
		return w.oust(cluster.Outvoted())
	}
	return nil
}

func (w *work) stopControlPlane(ctx context.Context, _ operation.Progress) error {
	w.stopWatch()
	// Removing a pod kills it, and etcd would lose what it has not yet committed.
	if pods := w.driver.ControlPlanePods(w.site); pods != nil {
		return w.client.EndPods(ctx, pods)
	}
	return nil
}

func (w *work) rebuildDatastore(ctx context.Context, _ operation.Progress) (err error) {
	var snapshot string
	if w.entry.Unpacked != "" {
		snapshot = filepath.Join(w.entry.Unpacked, unpackedDatastore)
	}
	seed, lift := w.site.Cluster.Instance+w.entry.Started.String(), cmp.Or(w.entry.Lift, etcd.EpochLift)
	w.entry.Revision, err = w.driver.Store(w.site).Rebuild(ctx, snapshot, w.site.Config.Name, seed, lift)
	return err
}

func (w *work) dropRebuilt(context.Context) error { return w.driver.Store(w.site).DropRebuilt() }

func (w *work) useRebuilt(context.Context, operation.Progress) error {
	return w.driver.Store(w.site).UseRebuilt(w.asideDir())
}

func (w *work) swapDatastore(ctx context.Context, progress operation.Progress) error {
	if err := w.useRebuilt(ctx, progress); err != nil {
		return err
	}
	w.notice(fmt.Sprintf("going on from revision %d; the datastore as it was is kept in %s", w.entry.Revision, w.asideDir()))
	if err := w.store.Update(func(s *state.State) { s.Stopped = false }); err != nil {
		return err
	}
	return w.remember(func(m *state.Membership) {
		from := w.entry.From.Cluster
		m.Epoch, m.EpochID, m.Former, m.Member = from.Epoch+1, cluster.NewEpochID(w.entry.Started, m.Instance), cluster.FormerVoters(from), 0
	})
}

func (w *work) beginEpoch(ctx context.Context, progress operation.Progress) error {
	if !w.hasMember() {
		return nil
	}
	d := w.datastore()
	defer d.Close()
	probes := w.serving()
	return w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		err := d.BeginEpoch(ctx, w.site.Cluster.Epoch, w.site.Cluster.EpochID)
		if err == nil {
			return nil
		}
		if crashing := health.Crashes(health.Run(ctx, probes).Problems()); crashing != nil {
			return crashing
		}
		return health.Failing("etcd has not started", err.Error(), "see 'kubetend logs etcd'")
	})
}

// removeFormerPeers uses only the node's own API server: theirs may still answer.
func (w *work) removeFormerPeers(ctx context.Context, progress operation.Progress) error {
	return w.retrying(ctx, progress, func(api *kube.Connection) error {
		view, err := cluster.Look(ctx, api)
		if err != nil {
			return err
		}
		names := slices.Collect(maps.Keys(view.Servers))
		for _, n := range view.Nodes {
			if n.Role.Votes() {
				names = append(names, n.Name)
			}
		}
		for _, name := range names {
			if n, _ := view.Node(name); name != w.site.Config.Name {
				if err := errors.Join(cluster.Expel(ctx, api, name, n.Instance), cluster.DropPods(ctx, api, name)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
