package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file move a first node's data to etcd, so that voters can join it.

// conversionPatience is how long a command waits for a conversion that gets no further.
const conversionPatience = 5 * time.Minute

func (w *work) convertSteps(b blocks) steps {
	converter, converts := w.driver.(distro.Converter)
	if !converts {
		return nil
	}
	copyData := func(ctx context.Context, _ operation.Progress) error {
		if err := converter.Convert(ctx, w.site, w.asideDir()); err != nil {
			return err
		}
		return w.remember(func(m *state.Membership) { m.Replicated = true })
	}
	goBack := func(ctx context.Context) error {
		if err := w.stopMain(ctx, quiet); err != nil {
			return err
		}
		if err := converter.UndoConversion(w.asideDir()); err != nil {
			return err
		}
		w.notice("going back to the old store; what etcd has is kept in " + w.asideDir())
		if err := w.remember(func(m *state.Membership) { m.Replicated = false }); err != nil {
			return err
		}
		return w.restoreFiles(ctx)
	}
	retire := func(context.Context, operation.Progress) error {
		w.notice("the data is in etcd now, and the old store is kept in " + w.asideDir())
		return converter.FinishConversion(w.asideDir())
	}
	return slices.Concat(patiently(slices.Concat(b.host, b.prepare, b.keep)), b.backUp, b.stop, b.hooks,
		steps{{Name: "copy-datastore", Do: copyData, Undo: goBack}}, patientlyUnless(cannotRun, slices.Concat(b.render, b.install, b.runtime, b.launch, b.serving)),
		steps{{Name: "retire-store", Do: retire, NoReturn: true}}, b.settle, b.ready)
}

// cannotRun picks out the failures of a process that has taken no writes, which an undo would drop.
func cannotRun(err error) bool {
	return crashing(err) || problem.From(err, "", "")[0].Code == supervisor.CodePortHeld
}

// askToGrow has the daemon convert a store that takes no voters.
func (w *work) askToGrow(ctx context.Context, api *kube.Connection, grant token.Grant) error {
	if grant.Kind != token.ControlPlane || w.hasMember() {
		return nil
	}
	_, err := cluster.Update(ctx, api, func(r *cluster.Record) error { r.Grow = grant.ID; return nil })
	return err
}

// AwaitGrowth waits until voters can join with a token that CreateToken has
// returned. It calls waiting once if that is not so yet.
func (n *Node) AwaitGrowth(ctx context.Context, t token.Token, waiting func()) error {
	if t.Kind != token.ControlPlane || n.current().hasMember() {
		return nil
	}
	waiting()
	failed := false
	return health.Waiter{Patience: conversionPatience, Waiting: func(string, problem.List) {}, Hopeless: func(error) bool { return failed }}.Until(ctx, func(context.Context) error {
		// It is the daemon that changes the file.
		store, err := state.OpenInstalled()
		if failed = err != nil; failed {
			return err
		}
		switch st := store.Get(); {
		case st.Cluster.Replicated && st.Operation.Name != string(lifecycle.DoConvert):
			return nil
		case st.Cluster.Declined == t.ID:
			failed = true
			return append(problem.List{*health.Failing("the node could not move its data to etcd, and goes on as it was", "", "remove the cause, and make another token")}, st.Setback.Cause...)
		default:
			return health.Failing(fmt.Sprintf("the node has not moved its data to etcd (steps done: %d)", len(st.Operation.Done)), quote(st.Operation.Cause), "see 'kubetend status'")
		}
	})
}
