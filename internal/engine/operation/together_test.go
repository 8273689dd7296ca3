package operation

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/kubetend/kubetend/internal/base/event"
)

// These steps would deadlock if they ran one at a time, and synctest would report that.
func TestStepsRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, meet := newBench(t), make(chan struct{})
		op := b.operation("a")
		op.Steps = append(op.Steps, Together(
			Step[none]{Name: "send", Rerun: true, Do: func(context.Context, none) error { meet <- struct{}{}; return nil }},
			Step[none]{Name: "receive", Rerun: true, Do: func(context.Context, none) error { <-meet; return nil }},
		)...)
		op.Steps = append(op.Steps, b.operation("z").Steps...)
		if err := b.boot(t.Context(), op); err != nil || b.record != nil {
			t.Errorf("err = %v, record = %v", err, b.record)
		}
		b.wantCalls(t, "a z")
	})
}

func TestAFailureEndsTheStepsBesideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		op := b.operation("a")
		op.Steps = append(op.Steps, Together(
			Step[none]{Name: "slow", Rerun: true, Do: func(ctx context.Context, _ none) error { <-ctx.Done(); return Later(b.call("ended")) }},
			Step[none]{Name: "bad", Rerun: true, Do: func(context.Context, none) error { return errors.New("boom") }},
		)...)
		b.fail["ended"] = context.Canceled
		b.Publish = func(e event.Event) {
			if e.Type == event.StepFailed && e.Step != "bad" {
				t.Errorf("%s is said to have failed", e.Step)
			}
		}
		err := b.boot(t.Context(), op)
		if _, undone := errors.AsType[*UndoneError](err); !undone || b.cause.Error() != "bad: boom" {
			t.Errorf("err = %v, cause = %v", err, b.cause)
		}
		b.wantCalls(t, "a ended -a")
	})
}

func TestABreakpointMakesStepsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		op := b.operation("a", "b")
		op.Steps = Together(op.Steps...)
		if _, err := b.Breakpoints.Set(Breakpoint{Point: Point{Operation: "op", Step: "b"}}); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- b.boot(ctx, op) }()
		synctest.Wait()
		cancel()
		if err := <-result; !errors.Is(err, ErrInterrupted) {
			t.Errorf("err = %v", err)
		}
		b.wantCalls(t, "a")
	})
}
