// Package operation runs lists of named steps so that losing power at any
// point is safe: the next run finishes the list or undoes it.
package operation

import (
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// Operation is a list of steps.
type Operation[S any] struct {
	Name  string
	Steps []Step[S]
	// Subject is given to each step.
	Subject S
	// Transient operations are neither journalled nor undone. They only make the
	// node match its stored state, as the next boot would.
	Transient bool
}

// Step is one repeatable piece of an operation.
type Step[S any] struct {
	Name string
	// Do may be interrupted at any instant, and is then called again.
	Do func(ctx context.Context, subject S) error
	// Undo must cope with a Do that never ran or did not finish. It is nil for
	// a step that leaves nothing to take back.
	Undo func(ctx context.Context, subject S) error

	// Rerun marks a step whose effect does not outlast a boot, such as
	// starting a process. It runs again whenever its operation is resumed.
	Rerun bool
	// NoReturn marks the point of no return: once this step has begun, a
	// failure leaves the operation pending instead of undoing it.
	NoReturn bool
	// Uninterruptible marks a step that another request cannot interrupt.
	Uninterruptible bool
	// Parallel lets a Rerun step run at the same time as the next step.
	Parallel bool
}

// Together makes Rerun steps run in parallel. None of them may depend on another.
func Together[S any](steps ...Step[S]) []Step[S] {
	steps = slices.Clone(steps)
	for i := range len(steps) - 1 {
		steps[i].Parallel = true
	}
	return steps
}

type progressKey struct{}

// WithProgress returns a context that sends progress messages to report.
func WithProgress(ctx context.Context, report func(text string)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// Progress returns the function that was given to [WithProgress], or one that does nothing.
func Progress(ctx context.Context) func(text string) {
	if report, ok := ctx.Value(progressKey{}).(func(string)); ok {
		return report
	}
	return func(string) {}
}

// Report sends a progress message to the function that was given to [WithProgress].
func Report(ctx context.Context, text string) { Progress(ctx)(text) }

// StepNames lists the steps in order.
func (op Operation[S]) StepNames() []string {
	names := make([]string, len(op.Steps))
	for i, step := range op.Steps {
		names[i] = step.Name
	}
	return names
}

func (op Operation[S]) pastReturn(r state.Record) bool {
	return slices.ContainsFunc(op.Steps, func(s Step[S]) bool { return s.NoReturn && slices.Contains(r.Begun, s.Name) })
}

// Journal keeps the record on disk. Its methods return once it is synced.
type Journal interface {
	Save(state.Record) error
	// Finish removes the record. If the operation was undone for a failure,
	// cause is that failure.
	Finish(cause problem.List) error
}

// ErrInterrupted means that the operation was preempted or cancelled. It stays in the journal.
var ErrInterrupted = errors.New("interrupted")

// UndoneError means that the operation failed and has been undone.
type UndoneError struct{ Cause problem.List }

func (e *UndoneError) Error() string { return e.Cause.Error() }

func (e *UndoneError) Unwrap() error { return e.Cause }

// Later marks a step's failure as one that time or the operator may cure: the
// operation stays pending instead of being undone. Later(nil) is nil.
func Later(err error) error {
	if err == nil {
		return nil
	}
	return laterError{err}
}

type laterError struct{ error }

func (e laterError) Unwrap() error { return e.error }

// Final removes the mark that [Later] adds.
func Final(err error) error {
	if later, ok := errors.AsType[laterError](err); ok {
		return Final(later.error)
	}
	return err
}
