package ops

import (
	"context"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// convertOp moves a first node's data to etcd, so that voters can join it.
func convertOp() Definition {
	return Definition{
		Name: lifecycle.DoConvert, Hooks: lifecycle.Transition,
		Due: func(_ context.Context, e Env, _ *state.Operation) bool {
			m := e.Current()
			return m.Node.Cluster.MustGrow() && m.Node.Config.Role.Votes() && !m.HasEtcd()
		},
		Steps: func(r *Run) steps {
			converter, converts := r.Driver.(distro.Converter)
			c := conversion{converter}
			return when(converts,
				retryOnFailure(prepare(), keepRuntimeStep(keepRuntimeForHooks)),
				backUpStep(r.Entry.Target), stopStep(r), r.hooks,
				steps{{Name: "copy-datastore", Do: c.copyData, Undo: c.goBack}},
				retryUnless(cannotRun, renderStep(), installStep(nil), runtimeSteps(r), launch(r), serve(r)),
				steps{{Name: "retire-store", Do: c.retire, NoReturn: true}},
				settle(r), readyStep(),
			)
		},
		// Once etcd has started, it may have accepted writes that an undo would lose.
		Outdated: func(r *Run, _ desired.Config, unwanted bool) bool {
			return unwanted && !r.Entry.Began("start-"+r.Driver.Main())
		},
		Finish: func(_ *Run, s *state.State, cause problem.List) {
			if cause != nil {
				s.Cluster.Declined, s.Retry = s.Cluster.Grow, state.RetryState{GaveUp: true, Cause: cause}
			}
		},
	}
}

type conversion struct{ distro.Converter }

func (c conversion) copyData(ctx context.Context, r *Run) error {
	if err := c.Convert(ctx, *r.Node, asideDir(r)); err != nil {
		return err
	}
	return r.Member.Remember(func(m *state.Membership) { m.Replicated = true })
}

func (c conversion) goBack(ctx context.Context, r *Run) error {
	if err := stopMain(ctx, r); err != nil {
		return err
	}
	if err := c.UndoConversion(asideDir(r)); err != nil {
		return err
	}
	r.Status.Notice("going back to the old store; what etcd has is kept in " + asideDir(r))
	if err := r.Member.Remember(func(m *state.Membership) { m.Replicated = false }); err != nil {
		return err
	}
	return restoreFiles(ctx, r)
}

func (c conversion) retire(_ context.Context, r *Run) error {
	r.Status.Notice("the data is in etcd now, and the old store is kept in " + asideDir(r))
	return c.FinishConversion(asideDir(r))
}

// cannotRun selects the failures of a process that never ran properly. It has
// accepted no writes, so an undo loses none.
func cannotRun(err error) bool {
	return crashing(err) || problem.From(err, "", "")[0].Code == supervisor.CodePortHeld
}
