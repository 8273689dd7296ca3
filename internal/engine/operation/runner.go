package operation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// StepFailed is the code of a step's failure that has none of its own.
const StepFailed problem.Code = "step-failed"

// Runner runs one operation at a time.
type Runner[S any] struct {
	Journal     Journal
	Breakpoints Breakpoints
	Publish     func(event.Event)
	// GiveWay is done when another request preempts the operation. Unlike
	// cancellation, it lets an uninterruptible step finish.
	GiveWay context.Context
}

// Run starts op, or resumes it if record is from an earlier run. It returns
// nil, ErrInterrupted, an *UndoneError, or a failure that leaves op pending.
func (r Runner[S]) Run(ctx context.Context, op Operation[S], record state.Record) error {
	return r.begin(op, record).report(func(x *run[S]) error {
		if x.record.Undoing {
			return x.undo(ctx)
		}
		return x.forward(ctx)
	})
}

// Abandon takes a pending operation out of the journal, undoing it unless it is
// past its point of no return.
func (r Runner[S]) Abandon(ctx context.Context, op Operation[S], record state.Record) error {
	x := r.begin(op, record)
	x.publish(event.Event{Type: event.Notice, Message: "giving up the unfinished " + op.Name + ": something else has been asked for"})
	if op.pastReturn(x.record) {
		return r.Journal.Finish(nil)
	}
	x.record.Undoing, x.record.Cause = true, nil
	return x.undo(ctx)
}

// run is one pass over an operation.
type run[S any] struct {
	Runner[S]
	op     Operation[S]
	record state.Record
}

func (r Runner[S]) begin(op Operation[S], record state.Record) *run[S] {
	record.Name = op.Name
	record.Begun, record.Done = slices.Clone(record.Begun), slices.Clone(record.Done)
	return &run[S]{Runner: r, op: op, record: record}
}

func (x *run[S]) report(pass func(*run[S]) error) error {
	x.publish(event.Event{Type: event.OperationStarted, Steps: x.op.StepNames()})
	start := time.Now()
	err := pass(x)
	end := event.Event{Type: event.OperationDone, Seconds: time.Since(start).Seconds()}
	if err != nil {
		end.Type, end.Message = event.OperationFailed, err.Error()
	}
	x.publish(end)
	return err
}

func (x *run[S]) forward(ctx context.Context) error {
	for rest := x.op.Steps; len(rest) > 0; {
		batch := rest[:x.batchSize(rest)]
		rest = rest[len(batch):]
		if first := batch[0]; slices.Contains(x.record.Done, first.Name) && !first.Rerun {
			x.publish(event.Event{Type: event.StepSkipped, Step: first.Name})
			continue
		}
		err := x.batch(ctx, batch)
		if err == nil {
			continue
		}
		if errors.Is(err, ErrInterrupted) {
			return ErrInterrupted
		}
		cause := problem.From(err, StepFailed, "see 'kubetend logs' for what led to it")
		if x.op.Transient || x.op.pastReturn(x.record) || errors.As(err, new(laterError)) {
			return cause
		}
		x.record.Undoing, x.record.Cause = true, cause
		return x.undo(ctx)
	}
	if x.op.Transient {
		return nil
	}
	return x.Journal.Finish(nil)
}

// batchSize returns how many of the leading steps run in parallel. If a breakpoint
// is set they run one at a time, so that each breakpoint is unambiguous.
func (x *run[S]) batchSize(steps []Step[S]) int {
	size := 1
	for size < len(steps) && steps[size-1].Parallel {
		size++
	}
	if size > 1 && x.Breakpoints.inUse() {
		return 1
	}
	return size
}

// batch runs steps in parallel. The first that fails interrupts the others.
func (x *run[S]) batch(ctx context.Context, steps []Step[S]) error {
	yielding, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.GiveWay, cancel)()
	if !steps[0].Uninterruptible {
		ctx = yielding
	}

	for _, step := range steps {
		if err := x.pass(yielding, Point{Operation: x.op.Name, Step: step.Name}); err != nil {
			return step.blame(err)
		}
		if err := x.note(&x.record.Begun, step); err != nil {
			return step.blame(err)
		}
	}
	if err := x.doAll(ctx, steps); err != nil {
		return err
	}
	for _, step := range steps {
		// This point lies between the work and its journal entry: the worst place for a crash.
		held := x.hold(yielding, Point{Operation: x.op.Name, Step: step.Name, After: true})
		if err := errors.Join(x.note(&x.record.Done, step), held); err != nil {
			return step.blame(err)
		}
	}
	return nil
}

func (x *run[S]) doAll(ctx context.Context, steps []Step[S]) error {
	if len(steps) == 1 {
		return x.do(ctx, steps[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, step := range steps {
		group.Go(func() error { return x.do(ctx, step) })
	}
	return group.Wait()
}

func (x *run[S]) do(ctx context.Context, step Step[S]) error {
	x.publish(event.Event{Type: event.StepStarted, Step: step.Name})
	start := time.Now()
	err := step.do(WithProgress(ctx, func(text string) {
		x.publish(event.Event{Type: event.StepProgress, Step: step.Name, Message: text})
	}), x.op.Subject)
	end := event.Event{Type: event.StepDone, Step: step.Name, Seconds: time.Since(start).Seconds()}
	if err != nil {
		// A parallel step has already reported the failure.
		if errors.As(context.Cause(ctx), new(stepError)) {
			return ErrInterrupted
		}
		if ctx.Err() != nil {
			err = ErrInterrupted
		}
		end.Type, end.Message = event.StepFailed, err.Error()
	}
	x.publish(end)
	return step.blame(err)
}

// do turns a panic into a failure, so that a config which triggers a bug is undone like any other.
func (s Step[S]) do(ctx context.Context, subject S) (err error) {
	defer problem.Recover(&err)
	return s.Do(ctx, subject)
}

func (s Step[S]) undo(ctx context.Context, subject S) (err error) {
	defer problem.Recover(&err)
	return s.Undo(ctx, subject)
}

// blame adds the step's name to a non-nil error.
func (s Step[S]) blame(err error) error {
	if err == nil {
		return nil
	}
	return stepError{fmt.Errorf("%s: %w", s.Name, err)}
}

type stepError struct{ error }

func (e stepError) Unwrap() error { return e.error }

// pass decides whether a step may begin.
func (x *run[S]) pass(ctx context.Context, at Point) error {
	if ctx.Err() != nil || x.GiveWay.Err() != nil {
		return ErrInterrupted
	}
	return x.hold(ctx, at)
}

func (x *run[S]) hold(ctx context.Context, at Point) error {
	err := x.Breakpoints.hold(ctx, at, func() {
		x.publish(event.Event{Type: event.Held, Step: at.Step, Message: at.String()})
	})
	if err != nil && ctx.Err() != nil {
		return ErrInterrupted
	}
	return Later(err)
}

// note adds a step to one of the record's lists.
func (x *run[S]) note(list *[]string, step Step[S]) error {
	if x.op.Transient || slices.Contains(*list, step.Name) {
		return nil
	}
	*list = append(*list, step.Name)
	return Later(x.Journal.Save(x.record))
}

// undo reverts the steps that were begun, in reverse order. It cannot be
// preempted, because whatever comes next needs it finished.
func (x *run[S]) undo(ctx context.Context) error {
	if err := x.Journal.Save(x.record); err != nil {
		return err
	}
	for _, step := range slices.Backward(x.op.Steps) {
		if step.Undo == nil || !slices.Contains(x.record.Begun, step.Name) {
			continue
		}
		if err := step.undo(ctx, x.op.Subject); ctx.Err() != nil {
			return ErrInterrupted
		} else if err != nil {
			failure := problem.From(fmt.Errorf("undo %s: %w", step.Name, err), StepFailed, "remove the cause; the undo is tried again")
			return slices.Concat(x.record.Cause, failure)
		}
		x.record.Begun = slices.DeleteFunc(slices.Clone(x.record.Begun), func(name string) bool { return name == step.Name })
		if err := x.Journal.Save(x.record); err != nil {
			return err
		}
		x.publish(event.Event{Type: event.StepUndone, Step: step.Name})
	}
	if err := x.Journal.Finish(x.record.Cause); err != nil || x.record.Cause == nil {
		return err
	}
	return &UndoneError{x.record.Cause}
}

func (x *run[S]) publish(e event.Event) {
	e.Operation = x.op.Name
	x.Publish(e)
}
