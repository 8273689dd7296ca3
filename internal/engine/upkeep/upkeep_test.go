package upkeep

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// bench is a keeper with one check, whose subject is broken.
type bench struct {
	Keeper
	mu      sync.Mutex
	ledger  state.Ledger
	events  []string
	broken  bool
	held    error
	repairs int
	entries int
}

func (b *bench) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *bench) Ledger() (l state.Ledger) {
	b.locked(func() { l = maps.Clone(b.ledger) })
	return l
}

func (b *bench) Enter(name string, times []time.Time) error {
	b.locked(func() { b.ledger[name] = times; b.entries++ })
	return nil
}

func start(t *testing.T, c Check, held error, repair func(*bench) error) *bench {
	b := &bench{ledger: state.Ledger{}, broken: true, held: held}
	b.History, b.Unwell, b.CPUTime = b, func() bool { return false }, free
	b.Publish = func(e event.Event) { b.locked(func() { b.events = append(b.events, string(e.Type)+" "+e.Message) }) }
	b.Permit = func(string) (release func(), err error) {
		b.locked(func() { err = b.held })
		return func() {}, err
	}
	c.Name = "thing"
	c.Detect = func(context.Context) (err error) {
		b.locked(func() {
			if b.broken {
				err = &problem.Problem{Code: "broken", Message: "it is broken"}
			}
		})
		return err
	}
	c.Repair = func(context.Context) (_ string, err error) {
		b.locked(func() { b.repairs++; err = repair(b) })
		return "mended it", err
	}
	go b.Keep(t.Context(), c)
	return b
}

func (b *bench) after(t *testing.T, d time.Duration, repairs int, problems string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var have []string
	for _, p := range b.Problems() {
		have = append(have, strings.TrimSpace(string(p.Code)+" "+p.Evidence))
	}
	if b.repairs != repairs || strings.Join(have, ", ") != problems {
		t.Errorf("got %d repairs and %q, want %d and %q", b.repairs, have, repairs, problems)
	}
}

func mend(b *bench) error { b.broken = false; return nil }

func TestARepairWaitsOutTheGraceAndIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, Check{Grace: time.Minute}, nil, mend)
		b.after(t, 59*time.Second, 0, "")
		b.after(t, time.Hour, 1, "")
		if want := "repaired found: it is broken; done: mended it"; strings.Join(b.events, "\n") != want {
			t.Errorf("got the events %q, want %q", b.events, want)
		}
	})
}

func TestRepairsStopAtTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, Check{Budget: 2}, nil, func(*bench) error { return errors.New("no luck") })
		b.after(t, 0, 1, "broken Its repair has failed: no luck")
		b.after(t, 59*time.Minute, 2, "broken, repair-budget-spent no luck")
		if len(b.events) != 3 {
			t.Errorf("got the events %q, want two failures and one giving up", b.events)
		}
		b.after(t, 2*time.Minute, 4, "broken, repair-budget-spent no luck")
		b.locked(func() { b.broken = false })
		b.after(t, time.Minute, 4, "")
	})
}

func TestAHeldRepairSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := start(t, Check{Budget: 1}, HeldError("maintenance is on"), func(b *bench) error {
			if b.repairs < 3 {
				return HeldError("n2 holds the disruption lock")
			}
			return mend(b)
		})
		b.after(t, time.Minute, 0, "broken Its repair is held back: maintenance is on.")
		b.locked(func() { b.held = nil })
		b.after(t, 30*time.Second, 2, "broken Its repair is held back: n2 holds the disruption lock.")
		b.after(t, time.Minute, 3, "")
		// The first attempt is recorded and then removed, and the second writes nothing.
		if b.entries != 3 || len(b.ledger["thing"]) != 1 {
			t.Errorf("%d entries have left %v", b.entries, b.ledger)
		}
	})
}

func TestChargesStopAtTheBudgetUntilTheHourHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		told := 0
		k := &Keeper{History: &bench{ledger: state.Ledger{}}, Publish: func(event.Event) { told++ }}
		for i := range defaultBudget + 1 {
			if allowed, err := k.Charge("it"); err != nil || allowed != (i < defaultBudget) {
				t.Fatalf("charge %d: %v, %v", i+1, allowed, err)
			}
		}
		time.Sleep(defaultWindow)
		if allowed, _ := k.Charge("it"); !allowed || told != 1 {
			t.Errorf("an hour later: %v, after %d events", allowed, told)
		}
	})
}

func TestChecksThatTakeTimeStayOnTheBeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 18*time.Second)
		defer cancel()
		began := time.Now()
		var looks []string
		k := Keeper{Unwell: func() bool { return false }, CPUTime: free}
		k.Keep(ctx, Check{Every: 5 * time.Second, Detect: func(context.Context) error {
			looks = append(looks, time.Since(began).String())
			time.Sleep(300 * time.Millisecond)
			return nil
		}})
		if got := strings.Join(looks, " "); got != "0s 5s 10s 15s" {
			t.Errorf("looked at %s", got)
		}
	})
}

func TestARestEndsAtItsSignOrItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		began, sign := time.Now(), time.After(7100*time.Millisecond)
		var looks []string
		k := Keeper{Unwell: func() bool { return false }, CPUTime: free}
		k.Keep(ctx, Check{
			Every:  250 * time.Millisecond,
			Detect: func(context.Context) error { looks = append(looks, time.Since(began).String()); return nil },
			Rest: func(ctx context.Context) {
				select {
				case <-sign:
				case <-ctx.Done():
				}
			},
		})
		if got := strings.Join(looks, " "); got != "0s 5s 7.1s" {
			t.Errorf("looked at %s", got)
		}
	})
}

func free() time.Duration { return 0 }

func TestAnUnwellNodeHurriesAsFarAsItCanAfford(t *testing.T) {
	for cost, want := range map[time.Duration]int{10 * time.Millisecond: 30, time.Second: 6, 5 * time.Second: 4} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 59*time.Second)
			defer cancel()
			looks := 0
			k := Keeper{Unwell: func() bool { return true }, CPUTime: func() time.Duration { return time.Duration(looks) * cost }}
			k.Keep(ctx, Check{Detect: func(context.Context) error { looks++; return nil }})
			if looks != want {
				t.Errorf("%d looks that cost %s each, want %d", looks, cost, want)
			}
		})
	}
}
