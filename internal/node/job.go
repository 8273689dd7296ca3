package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// Result is how a job ended.
type Result struct {
	// Trigger says in what state it left the node.
	Trigger lifecycle.Trigger
	Changed bool
	// Problems say why the job did not achieve its aim. The node may be ready
	// all the same, under its last good config.
	Problems problem.List
	// Report is what the probes last found, if the node is ready.
	Report health.Report
	// Revision and Epoch are set if the job has recovered quorum or restored a backup.
	Revision int64
	Epoch    int
}

// job is one run of Serve.
type job struct {
	*Node
	giveWay context.Context
	input   desired.Input
	// asked is the operation that a command has asked for, until that has run or has been refused.
	asked lifecycle.Action
	// settled is the value of Settled in [lifecycle.Observed].
	settled bool
	result  Result
}

// Serve does what a job asks, one operation after another. It ends early when
// ctx is done, and at the next safe point when giveWay is.
func (n *Node) Serve(ctx, giveWay context.Context, asked lifecycle.Job, input desired.Input) Result {
	defer n.Sync.Nudge()
	j, before := &job{Node: n, giveWay: giveWay, input: input}, n.Store.Get().Upgrade
	err := j.begin(ctx, asked)
	if err == nil {
		err = j.converge(ctx)
	}
	switch {
	case errors.Is(err, operation.ErrInterrupted):
		j.result.Trigger = lifecycle.JobInterrupted
	case err != nil:
		j.result.Trigger = lifecycle.JobFailed
		j.report(problem.From(err, operation.StepFailed, "see 'kubetend logs' for what led to it"))
	}
	if err := j.reportUpgrade(before); err != nil {
		j.report(problem.From(err, operation.StepFailed, ""))
	}
	if wait := time.Until(n.Store.Get().Retry.Until); wait > 0 {
		n.alarm.Reset(wait)
	}
	return j.result
}

func (j *job) report(problems problem.List) {
	j.result.Problems = slices.Concat(j.result.Problems, problems)
}

// begin records the request, and checks whether the node needs a start.
func (j *job) begin(ctx context.Context, asked lifecycle.Job) error {
	j.asked = ops.AskedBy(asked.Verb)
	err := errors.Join(j.recordVerb(asked.Verb), j.Desired.Note(j.input))
	if asked.Reason == lifecycle.Boot {
		err = errors.Join(err, ops.DropUnpacked(j.Env), j.rejectAfterCrash())
	}
	if err != nil {
		return err
	}
	st := j.Store.Get()
	if j.asked == lifecycle.DoRelease && st.Operation.Name != string(lifecycle.DoRelease) && j.permitted(ops.CheckRelease(j.Deps)) {
		j.input = ops.WithRealEndpoint(j.input, j.Current())
	}
	switch {
	case !st.Cluster.Belongs():
		j.settled = j.last == lifecycle.DoWithdraw
	// A crash needs a full start, which also restores the images.
	case asked.Reason != lifecycle.Crash && !st.Stopped:
		j.result.Report = j.Status.Probe(ctx)
		j.settled = j.result.Report != nil && j.result.Report.Healthy()
	}
	return nil
}

// permitted reports whether refusal is nil. Otherwise it reports the refusal,
// and the job continues without the requested operation.
func (j *job) permitted(refusal error) bool {
	if refusal != nil {
		j.asked = lifecycle.Nothing
		j.report(problem.From(refusal, operation.StepFailed, ""))
	}
	return refusal == nil
}

func (j *job) recordVerb(verb lifecycle.Verb) error {
	was := j.Store.Get()
	stopped, owed := was.Stopped, was.HooksOwed
	switch verb {
	case lifecycle.Stop:
		stopped = true
	case lifecycle.Start, lifecycle.Restart:
		// Stop and start are the two halves of a restart, so start runs the hooks.
		stopped, owed = false, owed || verb == lifecycle.Restart || was.Stopped
	}
	if stopped == was.Stopped && owed == was.HooksOwed {
		return nil
	}
	j.result.Changed = stopped != was.Stopped
	return j.Store.Update(func(s *state.State) { s.Stopped, s.HooksOwed = stopped, owed })
}

func (j *job) converge(ctx context.Context) error {
	for j.result.Trigger != lifecycle.JobRemoved {
		action, entry, err := j.next(ctx)
		switch {
		case err != nil:
			return err
		case action == lifecycle.Nothing:
			return j.finish()
		case action == lifecycle.DoRepair:
			err = j.performRepair(ctx, entry)
		case j.permits(ctx, action):
			err = j.perform(ctx, action, entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// next returns what to do now, with its journal entry. A refusal is an error.
func (j *job) next(ctx context.Context) (lifecycle.Action, state.Operation, error) {
	stage, err := j.nextStage(ctx)
	if err != nil {
		return "", stage, err
	}
	st := j.Store.Get()
	d := j.Desired.Weigh(j.input, st)
	if j.awaited.Store(d.Awaited); d.Known {
		j.Status.Note(status.AboutConfig, slices.Concat(d.Objections, d.Notes))
	} else {
		j.Status.Note(status.AboutConfig, nil)
	}
	have := ops.Observe(j.Env, st, d)
	have.Settled = j.settled
	var due state.Operation
	// An upgrade's prepare stage goes first, because a due operation may need what it fetches.
	if j.Replacement.Review(); j.settled && stage.Stage != upgrade.Prepare {
		due = ops.NextDue(ctx, j.Env)
	}

	// A stopped node ignores config changes, but still obeys a command to recover or leave.
	told := j.asked == lifecycle.DoRecover || d.Request != "" && d.Request == st.Intent.Serial && st.Intent.Token == "" && (d.Move == lifecycle.MoveOut || desired.Joining(st))
	request := j.Repairs.Pending()
	switch action := lifecycle.Classify(lifecycle.Desired{
		Reset: j.asked == lifecycle.DoReset, Recover: j.asked == lifecycle.DoRecover, Release: j.asked == lifecycle.DoRelease,
		Repair: j.asked == lifecycle.DoRepair || request != nil, NewAddress: request != nil && request.Name == repair.Address,
		Stopped: st.Stopped && !told, Restart: st.HooksOwed,
		Adopt: st.Adopting, Restore: st.Restore.Name != "", Unknown: !d.Known, Move: d.Move, Difference: d.Difference,
		Due: lifecycle.Action(due.Name), Upgrade: stage.Name != "", RollBack: stage.Back,
	}, have); action {
	case lifecycle.Nothing:
		return action, state.Operation{}, nil
	case lifecycle.Refuse:
		return action, state.Operation{}, ops.Refusal(j.Env, st, d, have)
	case lifecycle.DoUpgrade:
		return action, stage, nil
	case lifecycle.Action(due.Name):
		return action, due, nil
	default:
		return action, ops.Begin(action, st, d), nil
	}
}

// permits calls the operation's Permit function. It also checks a recovery
// before a pending operation is abandoned for it.
func (j *job) permits(ctx context.Context, action lifecycle.Action) bool {
	if action == lifecycle.Abandon && j.asked == lifecycle.DoRecover {
		action = j.asked
	}
	def, err := ops.Find(action)
	if err != nil || def.Permit == nil {
		return true
	}
	return j.permitted(def.Permit(ctx, ops.NewRun(j.Env, def, state.Operation{Target: j.Store.Get().Node.Settings})))
}

// finish ends a job that has nothing left to do.
func (j *job) finish() error {
	st := j.Store.Get()
	if j.result.Trigger = lifecycle.JobReady; st.Stopped {
		j.result.Trigger = lifecycle.JobStopped
	}
	if j.asked == lifecycle.DoRepair {
		j.result.Problems = problem.List{{Code: operation.StepFailed, Severity: problem.Error, Message: "the node is stopped", Remedy: "run 'kubetend start' first"}}
	}
	if st.Reapply && !st.Stopped {
		return j.Store.Update(func(s *state.State) { s.Reapply = false })
	}
	return nil
}
