package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file take a node out of its cluster.

// forced reports whether the node is to go even if its cluster cannot be told.
// It reads the state each time, so that a second command can free a first.
func (w *work) forced() bool {
	intent := w.store.Get().Intent
	return w.resetting || w.action() == lifecycle.DoReset || intent.Force && intent.Token == ""
}

// bringUp starts as much of the node as will start. These operations are for
// nodes in trouble, so they have to do without preflight.
func (w *work) bringUp(ctx context.Context, progress operation.Progress) error {
	if w.action() == lifecycle.DoLeave {
		w.stopWatch()
	}
	if err := errors.Join(w.inspect(ctx), ctx.Err()); err != nil {
		return operation.Later(err)
	}
	if err := w.startRuntime(ctx, progress); err != nil {
		return operation.Later(err)
	}
	st := w.store.Get()
	past := slices.Contains(w.entry.Done, stepLeaveCluster) || w.action() == lifecycle.DoRecover && slices.Contains(w.entry.Done, stepCheckQuorum)
	if past || st.Stopped || st.HooksOwed || !st.Cluster.Belongs() {
		return nil
	}
	damaged, unfit := w.driver.Damaged(w.site, true)
	if unfit != nil {
		w.warn(unfit.Error())
		return nil
	}
	return w.startMended(ctx, damaged, progress)
}

// startMended first replaces what a power cut has left of the files, if it can.
func (w *work) startMended(ctx context.Context, damaged []string, progress operation.Progress) error {
	if damaged != nil {
		now, err := w.lastGood(ctx, lifecycle.DoStart)
		if err == nil {
			err = now.verifyFiles(ctx, progress)
		}
		if err != nil {
			w.warn(err.Error())
		}
	}
	return w.startMain(ctx, progress)
}

// drain needs no undo: the start that follows a failure takes the cordon off.
func (w *work) drain(ctx context.Context, progress operation.Progress) error {
	// Others may have left while it waited for its turn.
	if w.site.Config.Role.Votes() {
		if err := w.checkQuorum(ctx, progress); err != nil {
			return err
		}
	}
	reached, drain := time.Now(), &cluster.Drain{Notice: w.notice}
	return w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		if w.forced() {
			return nil
		}
		api, err := w.anyAPI(ctx)
		if err != nil {
			// The cluster loses nothing that it cannot replace when a worker just goes.
			if !w.site.Config.Role.Votes() && time.Since(reached) > briefly {
				return nil
			}
			return err
		}
		reached = time.Now()
		return w.evict(ctx, api, drain)
	})
}

// evict takes one step in draining the node, and fails until that is done.
func (w *work) evict(ctx context.Context, api *kube.Connection, drain *cluster.Drain) error {
	name := w.site.Config.Name
	node, found, err := cluster.GetNode(ctx, api, name)
	if err != nil || !found || node.Instance != w.site.Cluster.Instance {
		return err
	}
	if err := cluster.Cordon(ctx, api, name); err != nil {
		return err
	}
	switch {
	case w.site.Config.Role.Votes():
		return drain.Step(ctx, api, node)
	case node.Request != cluster.RequestDrain || node.Answer == "":
		if !drain.Returning {
			err = drain.Describe(ctx, api, name)
		}
		return cmp.Or(err, cluster.Ask(ctx, api, name, cluster.RequestDrain), unanswered())
	case node.Answer != cluster.Drained:
		return cluster.Draining(node.Answer)
	}
	return drain.Describe(ctx, api, name)
}

func unanswered() error {
	return health.Failing("no control plane has answered this node's request", "", "see 'kubetend status' on the control planes")
}

// leaveCluster gives up the node's vote, if it has one.
func (w *work) leaveCluster(ctx context.Context, progress operation.Progress) error {
	w.stopWatch()
	if m := w.site.Cluster; !w.site.Config.Role.Votes() || !m.Others || !m.Belongs() || w.servers() == nil && w.forced() {
		return nil
	}
	err := w.removeOwnMember(ctx, progress)
	if w.forced() {
		return w.leftBehind(ctx, err)
	}
	// Only a refusal proves that it still has its vote, and so can turn back.
	if cluster.Refusal(err) {
		return err
	}
	return operation.Later(err)
}

func (w *work) deleteNode(ctx context.Context, progress operation.Progress) error {
	if w.servers() == nil {
		return nil
	}
	// Its own API server has lost its datastore.
	w.peersOnly = true
	patience := w.patience()
	if _, err := w.anyAPI(ctx); err != nil || w.forced() {
		patience = briefly
	}
	return w.leftBehind(ctx, w.withAPI(ctx, patience, progress, func(api *kube.Connection) error {
		if w.site.Config.Role.Votes() {
			return cluster.Expel(ctx, api, w.site.Config.Name, w.site.Cluster.Instance)
		}
		return w.askToLeave(ctx, api)
	}))
}

// askToLeave has the warden delete a worker's Node, and fails until it is gone.
func (w *work) askToLeave(ctx context.Context, api *kube.Connection) error {
	node, found, err := cluster.GetNode(ctx, api, w.site.Config.Name)
	if err != nil || !found || node.Instance != w.site.Cluster.Instance {
		return err
	}
	return cmp.Or(cluster.Ask(ctx, api, node.Name, cluster.RequestLeave), unanswered())
}

// standAlone brings back the saved cluster, or else leaves a host on which the
// next operation founds one.
func (w *work) standAlone(context.Context, operation.Progress) error {
	if w.store.Get().Cluster.Instance != w.entry.From.Cluster.Instance {
		return nil
	}
	saved := w.entry.Restore
	if _, err := os.Stat(saved.Dir); saved.Dir != "" && errors.Is(err, os.ErrNotExist) && !w.entry.PuttingBack {
		w.warn("the saved cluster is gone, so the node starts empty: " + err.Error())
		saved = state.Saved{}
	}
	life := state.Life{Node: w.entry.From.Node}
	life.Node.Stage = state.Claimed
	if saved.Dir != "" {
		w.notice(fmt.Sprintf("restoring the cluster that was saved %s ago", time.Since(saved.Time).Round(time.Second)))
		w.entry.PuttingBack, life = true, saved.Life
		if err := w.saveEntry(); err != nil {
			return err
		}
		if err := w.putBack(saved); err != nil {
			return err
		}
	}
	return w.store.Update(func(s *state.State) {
		s.Rewound = true
		s.Life, s.Saved, s.Stopped, s.Setback, s.Rejected = life, state.Saved{}, false, state.Setback{}, nil
	})
}

func (w *work) putBack(saved state.Saved) error {
	if err := w.driver.PutBack(siteOf(saved.Life), saved.Dir); err != nil {
		return err
	}
	return host.RemoveEmptyTree(saved.Dir)
}

// permit says why an operation that was asked for may not begin.
func (w *work) permit(ctx context.Context, action lifecycle.Action) error {
	st := w.store.Get()
	votes := st.Node.Stage == state.Member && w.site.Config.Role.Votes()
	if action == lifecycle.DoRecover && !votes {
		return &problem.Problem{
			Code: CodeNotAControlPlane, Severity: problem.Error,
			Message: "this node holds no copy of a cluster's data", Remedy: "run it on a control plane that has survived",
		}
	}
	if action == lifecycle.DoRecover && !w.hasMember() {
		return w.checkLost(etcd.Survey{Agreed: true, Members: []etcd.Member{{Up: true}}})
	}
	if !votes || !w.hasMember() || !st.Cluster.Belongs() || action == lifecycle.DoReset && w.servers() == nil {
		return nil
	}
	d := w.datastore()
	defer d.Close()
	s := d.survey(ctx)
	if action == lifecycle.DoRecover {
		return w.checkLost(s)
	}
	if own, listed := d.own(s, st.Cluster); listed && s.Agreed && s.Quorum().Voters > 1 {
		return cluster.CheckRemoval(s.Quorum(), own)
	}
	return nil
}
