package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// perform runs one operation. It returns nil if the job can go on.
func (j *job) perform(ctx context.Context, action lifecycle.Action, entry state.Operation) error {
	def, err := ops.Find(lifecycle.Action(entry.Name))
	if err != nil {
		return err
	}
	before, r := j.Store.Get(), ops.NewRun(j.Env, def, entry)
	r.Resetting = r.Resetting || j.asked == lifecycle.DoReset
	op, err := ops.Build(def, r)
	if err != nil {
		return err
	}
	runner := operation.Runner[*ops.Run]{
		Journal:     ops.Journal{Definition: def, Run: r},
		Breakpoints: j.Breakpoints,
		Publish:     j.Status.Publish,
		GiveWay:     j.giveWay,
	}
	if entry.Stage == upgrade.Prepare {
		// The prepare stage does not touch the running node.
		return j.afterPreparing(entry, runner.Run(ctx, op, entry.Record))
	}
	if !op.Transient && !def.AllowsRepairs {
		release, err := j.Repairs.Exclude(j.giveWay)
		if err != nil {
			return operation.ErrInterrupted
		}
		defer release()
	}
	j.Status.SetProbes(nil)
	j.settled, j.last = false, lifecycle.Nothing
	j.result.Changed = j.result.Changed || !op.Transient
	if action == lifecycle.Abandon {
		return runner.Abandon(ctx, op, ops.CommitIfFinal(ctx, def, r, op.Steps))
	}

	err = runner.Run(ctx, op, entry.Record)
	j.reportRestore(r, err)
	j.result.Changed = j.result.Changed || r.Repaired
	// A resumed repair may not be the repair that was requested.
	if def.Name == j.asked && (action != lifecycle.Resume || entry.Repair == "") {
		j.asked = lifecycle.Nothing
	}
	undone, wasUndone := errors.AsType[*operation.UndoneError](err)
	switch {
	case wasUndone:
		return j.afterUndo(ctx, def, r, ops.Undone{Cause: undone.Cause, Before: before, Input: j.input})
	// A node that has just learnt of its removal withdraws next.
	case err != nil && before.Cluster.Belongs() && !j.Store.Get().Cluster.Belongs() && !errors.Is(err, operation.ErrInterrupted):
		return nil
	// An operation that was abandoned before a power cut ends undone, without an error.
	case err != nil || entry.Undoing:
		return err
	}
	// No check is waiting to report a resumed repair.
	if action == lifecycle.Resume && entry.Repair != "" {
		j.Repairs.Tell(entry.Repair, "a repair that was cut short", "finished it")
	}
	j.afterSuccess(ctx, def, r)
	return nil
}

func (j *job) afterUndo(ctx context.Context, def ops.Definition, r *ops.Run, u ops.Undone) error {
	decide := def.AfterUndo
	if decide == nil {
		decide = ops.Report
	}
	problems, err := decide(ctx, r, u)
	if problems != nil {
		j.result.Problems = problems
	}
	return err
}

func (j *job) afterSuccess(ctx context.Context, def ops.Definition, r *ops.Run) {
	j.settled, j.last = !def.NeedsStart, def.Name
	if def.Name.Ends() {
		j.result.Trigger = lifecycle.JobRemoved
		return
	}
	if def.BeginsEpoch {
		j.result.Revision, j.result.Epoch = r.Entry.Revision, r.Node.Cluster.Epoch
	}
	if j.settled && r.Member.Report != nil {
		j.Status.SetProbes(r.Member.Monitoring())
		j.result.Report = r.Member.Report
	}
	if def.AfterSuccess != nil {
		def.AfterSuccess(ctx, r)
	}
}

// reportRestore reports the end of a restore at once, because the job may
// belong to another command and have much more to do.
func (j *job) reportRestore(r *ops.Run, err error) {
	undone, wasUndone := errors.AsType[*operation.UndoneError](err)
	if r.Entry.Unpacked == "" || j.Restored == nil || !wasUndone && (err != nil || r.Entry.Undoing) {
		return
	}
	result := Result{Trigger: lifecycle.JobReady, Changed: true, Revision: r.Entry.Revision, Epoch: r.Node.Cluster.Epoch}
	if wasUndone {
		result = Result{Trigger: lifecycle.JobFailed, Problems: undone.Cause}
	}
	j.Restored(filepath.Base(r.Entry.Unpacked), result)
}

// performRepair makes the operator's repair, or else the one that a check waits for.
func (j *job) performRepair(ctx context.Context, entry state.Operation) error {
	if j.asked == lifecycle.DoRepair {
		entry.Repair, entry.NeedsLock = repair.Certificates, j.Repairs.NeedsLock(ctx)
		return j.perform(ctx, lifecycle.DoRepair, entry)
	}
	request := j.Repairs.Take()
	if request == nil {
		return nil
	}
	// The check reports a failed repair, so keep it out of the job's result.
	earlier := j.result.Problems
	defer func() { j.result.Problems = earlier }()
	entry.Repair, entry.NeedsLock, j.result.Problems = request.Name, request.Locks, nil
	err := j.perform(ctx, lifecycle.DoRepair, entry)
	switch undone := j.result.Problems; {
	case undone != nil && undone[0].Code == cluster.CodeLockHeld:
		request.Answer(upkeep.HeldError(undone[0].Message))
	case undone != nil:
		request.Answer(errors.New(problem.Quote(undone)))
	case errors.Is(err, operation.ErrInterrupted):
		request.Answer(fmt.Errorf("it was %w, and goes on by itself", err))
	default:
		request.Answer(err)
	}
	return err
}
