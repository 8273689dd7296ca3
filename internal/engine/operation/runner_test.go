package operation

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// none is the subject of steps that need none.
type none = struct{}

// bench is a host whose journal and steps can lose power.
type bench struct {
	Runner[none]
	record *state.Record
	cause  problem.List
	calls  []string
	fail   map[string]error
	// power counts down with each write and each call; at zero it is cut.
	power int
}

var errPowerCut = errors.New("power cut")

func newBench(t *testing.T) *bench {
	b := &bench{fail: map[string]error{}, power: -1}
	b.Runner = Runner[none]{
		Journal:     b,
		Breakpoints: Breakpoints{filepath.Join(t.TempDir(), "breakpoints.json")},
		Publish:     func(event.Event) {},
		GiveWay:     t.Context(),
	}
	return b
}

func (b *bench) tick() {
	if b.power--; b.power == 0 {
		runtime.Goexit()
	}
}

func (b *bench) Save(r state.Record) error {
	b.tick()
	r.Begun, r.Done = slices.Clone(r.Begun), slices.Clone(r.Done)
	b.record = &r
	return nil
}

func (b *bench) Finish(cause problem.List) error {
	b.tick()
	b.record, b.cause = nil, cause
	return nil
}

func (b *bench) call(name string) error {
	b.calls = append(b.calls, name)
	b.tick()
	return b.fail[name]
}

func (b *bench) operation(names ...string) Operation[none] {
	op := Operation[none]{Name: "op"}
	for _, name := range names {
		op.Steps = append(op.Steps, Step[none]{
			Name:     name,
			Do:       func(context.Context, none) error { return b.call(name) },
			Undo:     func(context.Context, none) error { return b.call("-" + name) },
			Rerun:    name == "volatile",
			NoReturn: name == "commit",
		})
	}
	return op
}

// boot runs or resumes op.
func (b *bench) boot(ctx context.Context, op Operation[none]) error {
	var record state.Record
	if b.record != nil {
		record = *b.record
	}
	err := errPowerCut
	var host sync.WaitGroup
	host.Go(func() { err = b.Run(ctx, op, record) })
	host.Wait()
	return err
}

func (b *bench) wantCalls(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(b.calls, " "); got != want {
		t.Errorf("calls = %q, want %q", got, want)
	}
}

func TestFailureUndoesLastFirst(t *testing.T) {
	b := newBench(t)
	b.fail["b"] = errors.New("boom")
	err := b.boot(t.Context(), b.operation("a", "b", "commit"))
	if _, ok := errors.AsType[*UndoneError](err); !ok || b.record != nil || b.cause.Error() != "b: boom" {
		t.Errorf("err = %v, record = %v, cause = %v", err, b.record, b.cause)
	}
	b.wantCalls(t, "a b -b -a")
}

func TestAStepThatPanicsIsUndone(t *testing.T) {
	b := newBench(t)
	op := b.operation("a", "b")
	op.Steps[1].Do = func(context.Context, none) error { panic("no address") }
	if err := b.boot(t.Context(), op); err == nil || len(b.cause) != 1 || b.cause[0].Code != problem.CodeBug {
		t.Errorf("err = %v, cause = %v", err, b.cause)
	}
	b.wantCalls(t, "a -b -a")
}

func TestPendingFailuresResume(t *testing.T) {
	for name, c := range map[string]struct {
		middle string
		err    error
	}{
		"past the point of no return": {"commit", errors.New("boom")},
		"marked for later":            {"a", Later(errors.New("boom"))},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			op := b.operation("volatile", c.middle, "z")
			b.fail["z"] = c.err
			if err := b.boot(t.Context(), op); err == nil || b.record == nil {
				t.Fatalf("err = %v, record = %v", err, b.record)
			}
			clear(b.fail)
			if err := b.boot(t.Context(), op); err != nil || b.record != nil {
				t.Fatalf("resumed: err = %v, record = %v", err, b.record)
			}
			b.wantCalls(t, "volatile "+c.middle+" z volatile z")
		})
	}
}

func TestEveryPowerCutEndsDoneOrUndone(t *testing.T) {
	for _, failing := range []bool{false, true} {
		for cut := 1; ; cut++ {
			b := newBench(t)
			op := b.operation("a", "volatile", "b", "commit", "c")
			if failing {
				b.fail["b"] = errors.New("boom")
			}
			b.power = cut
			if err := b.boot(t.Context(), op); !errors.Is(err, errPowerCut) {
				if cut < 10 {
					t.Errorf("only %d places were cut", cut)
				}
				break
			}
			err := b.boot(t.Context(), op)
			if b.record != nil || (err != nil) != failing {
				t.Fatalf("cut %d: err = %v, record = %v", cut, err, b.record)
			}
			inEffect := map[string]bool{}
			for _, call := range b.calls {
				name, undo := strings.CutPrefix(call, "-")
				inEffect[name] = !undo
			}
			for _, name := range op.StepNames() {
				if inEffect[name] == failing {
					t.Errorf("cut %d, failing %v: wrong end for %s after %v", cut, failing, name, b.calls)
				}
			}
		}
	}
}

func TestFailedUndoIsResumedWithItsCause(t *testing.T) {
	b := newBench(t)
	op := b.operation("a", "b")
	b.fail["b"], b.fail["-a"] = errors.New("boom"), errors.New("stuck")
	if err := b.boot(t.Context(), op); err == nil || err.Error() != "b: boom\nundo a: stuck" {
		t.Fatalf("err = %v", err)
	}
	clear(b.fail)
	if err := b.boot(t.Context(), op); err == nil || err.Error() != "b: boom" {
		t.Fatalf("resumed: err = %v", err)
	}
	b.wantCalls(t, "a b -b -a -a")
}

func TestAbandon(t *testing.T) {
	for first, want := range map[string]string{"a": "-b -a", "commit": ""} {
		b := newBench(t)
		b.record = &state.Record{Begun: []string{first, "b"}, Done: []string{first}}
		if err := b.Abandon(t.Context(), b.operation(first, "b", "c"), *b.record); err != nil || b.record != nil {
			t.Errorf("err = %v, record = %v", err, b.record)
		}
		b.wantCalls(t, want)
	}
}

func TestTransientOperationWritesNothing(t *testing.T) {
	b := newBench(t)
	b.Journal = nil
	op := b.operation("a", "b")
	op.Transient = true
	b.fail["b"] = errors.New("boom")
	if err := b.boot(t.Context(), op); err == nil || err.Error() != "b: boom" {
		t.Errorf("err = %v", err)
	}
	b.wantCalls(t, "a b")
}

func TestGivingWay(t *testing.T) {
	for _, unbroken := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := newBench(t)
			var giveWay context.CancelFunc
			b.GiveWay, giveWay = context.WithCancel(t.Context())
			op := b.operation("a", "b")
			op.Steps[0].Uninterruptible = unbroken
			op.Steps[0].Do = func(ctx context.Context, _ none) error {
				giveWay()
				synctest.Wait()
				return ctx.Err()
			}
			if err := b.boot(t.Context(), op); !errors.Is(err, ErrInterrupted) {
				t.Fatalf("err = %v", err)
			}
			if finished := slices.Contains(b.record.Done, "a"); finished != unbroken || b.record.Undoing {
				t.Errorf("unbroken %v: record = %+v", unbroken, b.record)
			}
			b.wantCalls(t, "")
		})
	}
}

func TestBreakpointHoldsBetweenWorkAndRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t)
		at, err := ParsePoint("op/a:after")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := b.Breakpoints.Set(Breakpoint{Point: at}); err != nil {
			t.Fatal(err)
		}
		done := make(chan error)
		go func() { done <- b.boot(t.Context(), b.operation("a", "b")) }()
		synctest.Wait()
		if b.wantCalls(t, "a"); len(b.record.Done) != 0 {
			t.Errorf("record = %+v", b.record)
		}
		if _, err := b.Breakpoints.Clear(at); err != nil {
			t.Fatal(err)
		}
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		b.wantCalls(t, "a b")
	})
}

func TestCrashPointKillsOnce(t *testing.T) {
	b := newBench(t)
	if path := os.Getenv("BREAKPOINTS"); path != "" {
		b.Breakpoints.Path = path
		t.Fatal("survived: ", b.boot(t.Context(), b.operation("a")))
	}
	if _, err := b.Breakpoints.Set(Breakpoint{Point{"op", "a", false}, true}); err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "BREAKPOINTS="+b.Breakpoints.Path, "TMPDIR="+t.TempDir())
	out, _ := child.CombinedOutput()
	if child.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Fatalf("%v: %s", child.ProcessState, out)
	}
	if err := b.boot(t.Context(), b.operation("a")); err != nil {
		t.Error(err)
	}
}
