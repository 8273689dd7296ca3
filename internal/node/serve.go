package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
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
	input   Input

	reset, recover, renew, release bool
	settled                        bool
	result                         Result
}

// Serve does what a job asks, one operation after another. It ends early when
// ctx is done, and at the next safe point when giveWay is.
func (n *Node) Serve(ctx, giveWay context.Context, asked lifecycle.Job, input Input) Result {
	j := &job{Node: n, giveWay: giveWay, input: input, reset: asked.Verb == lifecycle.Reset, recover: asked.Verb == lifecycle.Recover, renew: asked.Verb == lifecycle.Renew}
	defer n.nudgeWatch()
	journey := n.store.Get().Upgrade
	err := errors.Join(j.recordVerb(asked.Verb), n.dropOutdatedIntent(input), n.noteOrigin(input))
	if asked.Reason == lifecycle.Boot {
		err = errors.Join(err, n.dropUnpacked(), n.rejectAfterCrash())
	}
	if asked.Verb == lifecycle.Release && n.store.Get().Operation.Name != string(lifecycle.DoRelease) {
		j.permitRelease(false)
	}
	if err == nil {
		switch st := n.store.Get(); {
		case !st.Cluster.Belongs():
			j.settled = n.withdrawn
		// A crash calls for a full start, which also looks after the images.
		case asked.Reason != lifecycle.Crash && !st.Stopped:
			j.result.Report = n.Probe(ctx)
			j.settled = j.result.Report != nil && j.result.Report.Healthy()
		}
		err = j.converge(ctx)
	}

	switch {
	case errors.Is(err, operation.ErrInterrupted):
		j.result.Trigger = lifecycle.JobInterrupted
	case err != nil:
		j.result.Trigger = lifecycle.JobFailed
		j.result.Problems = slices.Concat(j.result.Problems, problem.From(err, operation.StepFailed, "see 'kubetend logs' for what led to it"))
	}
	if err := j.reportUpgrade(journey); err != nil {
		j.result.Problems = slices.Concat(j.result.Problems, problem.From(err, operation.StepFailed, ""))
	}
	if wait := time.Until(n.store.Get().Setback.Until); wait > 0 {
		n.alarm.Reset(wait)
	}
	return j.result
}

// permitRelease lets the job go on without one that is refused.
func (j *job) permitRelease(final bool) bool {
	st := j.store.Get()
	if err := checkRelease(st, final); err != nil {
		j.release, j.result.Problems = false, slices.Concat(j.result.Problems, problem.From(err, "", ""))
	} else {
		j.release, j.input = true, withRealEndpoint(j.input, st)
	}
	return j.release
}

func (j *job) recordVerb(verb lifecycle.Verb) error {
	was := j.store.Get()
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
	return j.store.Update(func(s *state.State) { s.Stopped, s.HooksOwed = stopped, owed })
}

func (j *job) converge(ctx context.Context) error {
	for {
		stage, err := j.nextStage(ctx, j.store.Get())
		if err != nil {
			return err
		}
		st := j.store.Get()
		d := j.desire(j.input, st)
		if j.awaited.Store(d.awaited); d.known {
			j.note(aboutConfig, slices.Concat(d.objections, d.notes))
		} else {
			j.note(aboutConfig, nil)
		}
		have := j.observe(st, d)
		have.Settled = j.settled
		replacement, replace := j.nextRuntime(ctx, st)

		// A stop holds back the config, but not a command.
		told := j.recover || d.Wish != "" && d.Wish == st.Intent.Serial && st.Intent.Token == "" && (d.move == lifecycle.MoveOut || joining(st))
		action := lifecycle.Classify(lifecycle.Desired{
			Reset: j.reset, Recover: j.recover, Stopped: st.Stopped && !told, Restart: st.HooksOwed,
			Adopt: st.Adopting, Release: j.release, Unknown: !d.known, Move: d.move, Difference: d.difference,
			Repair:  j.renew || j.repair.Load() != nil,
			Restore: st.Restore.Name != "", Convert: st.Cluster.MustGrow() && st.Node.Config.Role.Votes() && !j.current().hasMember(),
			Runtime: replace && stage.Stage != upgrade.Prepare, Upgrade: stage.Name != "", RollBack: stage.Back,
		}, have)
		// Nothing is given up for a recovery that would be refused.
		asked := action
		if action == lifecycle.Abandon && j.recover {
			asked = lifecycle.DoRecover
		}
		switch asked {
		case lifecycle.Nothing:
			j.result.Trigger = lifecycle.JobReady
			if st.Stopped {
				j.result.Trigger = lifecycle.JobStopped
			}
			if j.renew {
				j.result.Problems = problem.List{{Code: operation.StepFailed, Severity: problem.Error, Message: "the node is stopped", Remedy: "run 'kubetend start' first"}}
			}
			if st.Reapply && !st.Stopped {
				return j.store.Update(func(s *state.State) { s.Reapply = false })
			}
			return nil
		case lifecycle.Refuse:
			return j.refusal(st, d, have)
		case lifecycle.DoRepair:
			if err := j.performRepair(ctx, st); err != nil {
				return err
			}
			continue
		case lifecycle.DoRelease:
			if !j.permitRelease(true) {
				continue
			}
		case lifecycle.DoReset, lifecycle.DoRecover:
			if err := j.current().permit(ctx, asked); err != nil {
				j.reset, j.recover, j.result.Problems = false, false, problem.From(err, operation.StepFailed, "")
				continue
			}
		}
		entry := stage
		if action != lifecycle.DoUpgrade {
			entry = entryFor(action, st, d)
		}
		if action == lifecycle.DoRuntime {
			entry.Runtime = replacement
		}
		if err := j.perform(ctx, action, st, entry); err != nil || j.result.Trigger == lifecycle.JobRemoved {
			return err
		}
	}
}

// perform runs one operation. It returns nil if the job can go on.
func (j *job) perform(ctx context.Context, action lifecycle.Action, st state.State, entry state.Operation) error {
	w := j.newWork(entry)
	w.resetting = j.reset
	name, undoing := w.action(), w.entry.Undoing
	op, err := w.operation(name)
	if err != nil {
		return err
	}
	runner := operation.Runner{
		Journal:     journal{w},
		Breakpoints: operation.Breakpoints{Path: layout.BreakpointFile},
		Publish:     j.publish,
		GiveWay:     j.giveWay,
	}
	if entry.Stage == upgrade.Prepare {
		// It leaves the node as it is.
		return j.afterPreparing(entry, runner.Run(ctx, op, entry.Record))
	}
	// A check holds the lock while it waits for its repair.
	if !op.Transient && !name.OnlyWaits() && name != lifecycle.DoRepair {
		j.declineRepair()
		if j.operating.Acquire(j.giveWay, allRepairs) != nil {
			return operation.ErrInterrupted
		}
		defer j.operating.Release(allRepairs)
	}
	j.setProbes(nil)
	j.settled, j.withdrawn = false, false
	j.result.Changed = j.result.Changed || !op.Transient
	if action == lifecycle.Abandon {
		return runner.Abandon(ctx, op, w.entry.Record)
	}
	err = runner.Run(ctx, op, w.entry.Record)
	j.reportRestore(w, err)
	j.result.Changed = j.result.Changed || w.repaired
	j.recover, j.release = j.recover && name != lifecycle.DoRecover, j.release && name != lifecycle.DoRelease
	undone, wasUndone := errors.AsType[*operation.UndoneError](err)
	switch {
	case wasUndone && (name == lifecycle.DoUpgrade || undone.Cause[0].Code == codePutOff):
		return nil
	case wasUndone && j.hasReplaced(w.entry):
		j.warn("the config before this one has been undone: " + undone.Error())
		return nil
	case wasUndone:
		return j.afterUndo(ctx, name, st.Setback, undone.Cause)
	case err != nil && st.Cluster.Belongs() && !j.store.Get().Cluster.Belongs() && !errors.Is(err, operation.ErrInterrupted):
		return nil
	// An operation that was abandoned before a power cut ends undone, without an error.
	case err != nil || undoing:
		return err
	}

	j.settled = name != lifecycle.DoLeave && name != lifecycle.DoRepair
	switch name {
	case lifecycle.DoReset, lifecycle.DoRelease:
		j.result.Trigger = lifecycle.JobRemoved
	case lifecycle.DoWithdraw:
		j.withdrawn = true
	case lifecycle.DoInit:
		j.setProbes(w.monitoring())
		j.result.Report = w.report
		j.backUpIfDue(ctx, new(chore))
	case lifecycle.DoRepair:
		// No check is waiting to tell of it.
		if action == lifecycle.Resume {
			j.tellRepair(entry.Repair, "a repair that was cut short", "finished it")
		}
	case lifecycle.DoRecover, lifecycle.DoRestore:
		j.result.Revision, j.result.Epoch = w.entry.Revision, w.site.Cluster.Epoch
		fallthrough
	default:
		if w.report != nil && j.settled && name != lifecycle.DoStop {
			j.setProbes(w.monitoring())
			j.result.Report = w.report
		}
	}
	return nil
}

// hasReplaced reports whether the job's config is another than the one that an operation was to put in force.
func (j *job) hasReplaced(entry state.Operation) bool {
	action := lifecycle.Action(entry.Name)
	return (action == lifecycle.DoUpdate || action == lifecycle.DoReconfigure) && j.input.Err == nil &&
		settingsOf(j.input, j.store.Get()).Asked.Digest() != entry.Target.Asked.Digest()
}

// reportRestore tells how one has ended. The job may be another command's, and have much more to do.
func (j *job) reportRestore(w *work, err error) {
	undone, wasUndone := errors.AsType[*operation.UndoneError](err)
	if w.action() != lifecycle.DoRestore || j.restored == nil || !wasUndone && (err != nil || w.entry.Undoing) {
		return
	}
	result := Result{Trigger: lifecycle.JobReady, Changed: true, Revision: w.entry.Revision, Epoch: w.site.Cluster.Epoch}
	if wasUndone {
		result = Result{Trigger: lifecycle.JobFailed, Problems: undone.Cause}
	}
	j.restored(filepath.Base(w.entry.Unpacked), result)
}

// afterUndo lets the job go on if there is a node to bring up as it was, or a
// join to try again.
func (j *job) afterUndo(ctx context.Context, name lifecycle.Action, before state.Setback, cause problem.List) error {
	st := j.store.Get()
	if name == lifecycle.DoJoin {
		switch b := st.Setback; {
		case b.Rebooted && !before.Rebooted:
			j.warn("rebooting, as join.watchdog.reboot asks: " + cause.Error())
			if err := host.Reboot(ctx); err != nil {
				j.warn(err.Error())
			}
		case !b.GaveUp && b.Until.IsZero():
			j.publish(event.Event{Type: event.Warning, Message: fmt.Sprintf("attempt %d to join has failed, so it starts again: %v", b.Attempts, cause)})
			return nil
		}
		cause = st.Setback.Cause
	}
	if name == lifecycle.DoAdopt {
		// The reset that follows would delete them.
		if err := distro.SetAside([]string{layout.LogDir}, layout.Aside(time.Now(), "adopt")); err != nil {
			j.warn(err.Error())
		}
	} else if st.Node.Stage != state.Member {
		return cause
	}
	j.result.Problems = cause
	return nil
}
