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
type Operation struct {
	Name  string
	Steps []Step
	// Transient operations are neither journalled nor undone. They only bring
	// the node to where its stored state says it is, as the next boot would.
	Transient bool
}

// Step is one repeatable piece of an operation.
type Step struct {
	Name string
	// Do may be cut at any instant and is then called again.
	Do func(ctx context.Context, progress Progress) error
	// Undo must cope with a Do that never ran or did not finish. It is nil for
	// a step that leaves nothing to take back.
	Undo func(ctx context.Context) error

	// Volatile marks a step whose effect does not outlast a boot, such as
	// starting a process. It runs again whenever its operation is resumed.
	Volatile bool
	// NoReturn marks the point of no return: once this step has begun, a
	// failure leaves the operation pending instead of undoing it.
	NoReturn bool
	// Unbroken marks a step that does not give way to another request.
	Unbroken bool
	// Beside marks a volatile step that may run at the same time as the next.
	Beside bool
}

// Together lets volatile steps run side by side. None may need another's work.
func Together(steps ...Step) []Step {
	steps = slices.Clone(steps)
	for i := range len(steps) - 1 {
		steps[i].Beside = true
	}
	return steps
}

// Progress says what a running step is doing or waiting for.
type Progress func(text string)

// StepNames lists the steps in order.
func (op Operation) StepNames() []string {
	names := make([]string, len(op.Steps))
	for i, step := range op.Steps {
		names[i] = step.Name
	}
	return names
}

func (op Operation) pastReturn(r state.Record) bool {
	return slices.ContainsFunc(op.Steps, func(s Step) bool { return s.NoReturn && slices.Contains(r.Begun, s.Name) })
}

// Journal keeps the record on disk. Its methods return once it is synced.
type Journal interface {
	Save(state.Record) error
	// Finish removes the record. If the operation was undone for a failure,
	// cause is that failure.
	Finish(cause problem.List) error
}

// ErrInterrupted means that the operation gave way or was cancelled. It stays
// in the journal.
var ErrInterrupted = errors.New("interrupted")

// UndoneError means that the operation failed and has been taken back.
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
