package node

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/problem"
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
}

// job is one run of Serve.
type job struct {
	*Node
	giveWay context.Context
	input   Input

	reset, restart bool
	settled        bool
	result         Result
}

// Serve does what a job asks, one operation after another. It ends early when
// ctx is done, and at the next safe point when giveWay is.
func (n *Node) Serve(ctx, giveWay context.Context, asked lifecycle.Job, input Input) Result {
	j := &job{Node: n, giveWay: giveWay, input: input, reset: asked.Verb == lifecycle.Reset}
	err := j.recordIntent(asked)
	if err == nil {
		// A crash calls for a full start, which also looks after the images.
		if asked.Reason != lifecycle.Crash && !n.store.Get().Stopped {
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
	return j.result
}

func (j *job) recordIntent(asked lifecycle.Job) error {
	was := j.store.Get()
	stopped, retry := was.Stopped, false
	switch asked.Verb {
	case lifecycle.Stop:
		stopped = true
	case lifecycle.Start, lifecycle.Restart:
		// Stop and start are the two halves of a restart, so start runs the hooks.
		j.restart, stopped = asked.Verb == lifecycle.Restart || was.Stopped, false
	case lifecycle.Reconcile:
		retry = asked.Reason == lifecycle.Operator && was.Rejected.Digest != ""
	case lifecycle.Reset:
	}
	if stopped == was.Stopped && !retry {
		return nil
	}
	j.result.Changed = stopped != was.Stopped
	return j.store.Update(func(s *state.State) {
		s.Stopped = stopped
		if retry {
			s.Rejected = state.Rejection{}
		}
	})
}

func (j *job) converge(ctx context.Context) error {
	for {
		st := j.store.Get()
		d := j.desire(j.input, st)
		if d.known {
			j.locked(func() { j.notes = d.objections })
		}
		have := j.observe(st, d)
		have.Settled = j.settled

		action := lifecycle.Classify(lifecycle.Desired{
			Reset: j.reset, Stopped: st.Stopped, Restart: j.restart || st.HooksOwed, Unknown: !d.known, Difference: d.difference,
		}, have)
		switch action {
		case lifecycle.Nothing:
			j.result.Trigger = lifecycle.JobReady
			if st.Stopped {
				j.result.Trigger = lifecycle.JobStopped
			}
			return nil
		case lifecycle.Refuse:
			return j.refusal(d, have)
		}
		if err := j.perform(ctx, action, st, d); err != nil || j.result.Trigger == lifecycle.JobRemoved {
			return err
		}
	}
}

// perform runs one operation. It returns nil if the job can go on.
func (j *job) perform(ctx context.Context, action lifecycle.Action, st state.State, d desire) error {
	entry := entryFor(action, st, d)
	name := lifecycle.Action(entry.Name)
	w := j.newWork(entry)
	op, err := w.operation(name)
	if err != nil {
		return err
	}
	runner := operation.Runner{
		Journal:     journal{j.Node, entry},
		Breakpoints: operation.Breakpoints{Path: layout.BreakpointFile},
		Publish:     j.publish,
		GiveWay:     j.giveWay,
	}
	j.setProbes(nil)
	j.settled = false
	j.result.Changed = j.result.Changed || !op.Transient
	if action == lifecycle.Abandon {
		return runner.Abandon(ctx, op, entry.Record)
	}

	err = runner.Run(ctx, op, entry.Record)
	j.result.Changed = j.result.Changed || w.repaired
	// Whatever restarts the node's processes serves a restart that was asked for.
	if _, hooks := name.HookReason(); hooks || name == lifecycle.DoInit {
		j.restart = false
	}
	if undone, ok := errors.AsType[*operation.UndoneError](err); ok && st.Node.Stage == state.Member {
		// Go on to bring the node up under its last good config.
		j.result.Problems = undone.Cause
		return nil
	}
	// An operation that was abandoned before a power cut ends undone, without an error.
	j.settled = err == nil && !entry.Undoing
	switch {
	case !j.settled:
	case name == lifecycle.DoReset:
		j.result.Trigger = lifecycle.JobRemoved
	case name != lifecycle.DoStop:
		j.setProbes(w.readiness())
		j.result.Report = w.report
	}
	return err
}

// entryFor returns the journal entry that an action starts or continues.
func entryFor(action lifecycle.Action, st state.State, d desire) state.Operation {
	entry := state.Operation{Record: operation.Record{Name: string(action)}, Started: time.Now().UTC(), Target: st.Node.Settings}
	switch action {
	case lifecycle.Resume, lifecycle.Abandon:
		return st.Operation
	case lifecycle.DoInit, lifecycle.DoUpdate, lifecycle.DoReconfigure:
		entry.Target, entry.Bundle = d.Settings, d.bundle
	}
	return entry
}

// journal implements [operation.Journal] for one entry.
type journal struct {
	*Node
	entry state.Operation
}

func (j journal) Save(record operation.Record) error {
	j.entry.Record = record
	return j.store.Update(func(s *state.State) { s.Operation = j.entry })
}

func (j journal) Finish(cause problem.List) error {
	if j.entry.Name == string(lifecycle.DoReset) {
		return errors.Join(j.store.Delete(), durable.RemoveIfEmpty(layout.StateDir))
	}
	if cause != nil {
		j.forgetBundle(j.entry.Bundle)
	}
	return j.store.Update(func(s *state.State) {
		s.Operation = state.Operation{}
		if cause != nil && s.Node.Stage == state.Member {
			s.Rejected = state.Rejection{Digest: j.entry.Target.Config.Digest(), Cause: cause}
		}
	})
}

func (n *Node) forgetBundle(path string) {
	n.locked(func() {
		if n.bundle == path {
			n.bundle = ""
		}
	})
}
