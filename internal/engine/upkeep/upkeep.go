// Package upkeep runs small periodic checks in the background, and makes the
// repairs that are safe, within a budget.
package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of the mechanism itself.
const (
	CodeCheckFailed problem.Code = "check-failed"
	CodeBudgetSpent problem.Code = "repair-budget-spent"
)

const (
	defaultEvery  = 15 * time.Second
	defaultBudget = 5
	defaultWindow = time.Hour
	// fastInterval is the pause while the node is unhealthy, or while a fault is in its grace period.
	fastInterval = 2 * time.Second
	// afterFailure is the least time between a repair that failed and the next.
	afterFailure  = 30 * time.Second
	longestRest   = 5 * time.Second
	detectTimeout = 10 * time.Minute
)

// Check looks for one kind of fault.
type Check struct {
	// Name identifies it in events, and switches its repair off.
	Name string
	// Every is the pause between two runs of Detect. The default is 15 seconds.
	Every time.Duration
	// Rest, if set, extends each pause by blocking for as long as it knows that
	// Detect would find nothing. Its context ends within 5 seconds.
	Rest func(context.Context)
	// Unhurried keeps the pause at Every even while the node is unhealthy.
	Unhurried bool
	// Grace is how long a fault has to last before it counts.
	Grace time.Duration
	// Detect changes nothing. It returns nil, or the problems that it has found.
	Detect func(context.Context) error
	// Repair fixes the fault and describes what it did. It is nil if no repair is safe.
	Repair func(context.Context) (done string, err error)
	// Budget is how many repairs may begin within Window. The default is 5 in an hour.
	Budget int
	Window time.Duration
}

// Find runs the detector once.
func (c Check) Find(ctx context.Context) problem.List {
	ctx, cancel := context.WithTimeout(ctx, detectTimeout)
	defer cancel()
	if err := c.detect(ctx); err != nil {
		return slices.Clone(problem.From(err, CodeCheckFailed, "remove the cause; the check "+c.Name+" runs again by itself"))
	}
	return nil
}

func (c Check) detect(ctx context.Context) (err error) {
	defer problem.Recover(&err)
	return c.Detect(ctx)
}

// HeldError says why a repair may not begin now. A repair that returns it does not count against its budget.
type HeldError string

func (e HeldError) Error() string { return string(e) }

// History stores the times of past repairs, so that a restart does not reset a budget.
type History interface {
	Ledger() state.Ledger
	// Enter replaces a check's repair times. They count even if they could not be stored.
	Enter(name string, times []time.Time) error
}

// Keeper runs checks. Its fields must be set.
type Keeper struct {
	// Permit lets a repair begin, or returns a [HeldError]. release is called when it has ended.
	Permit func(name string) (release func(), err error)
	// Unwell reports whether the checks should run more often.
	Unwell func() bool
	// CPUTime returns the CPU time that the process has used.
	CPUTime func() time.Duration
	History History
	Publish func(event.Event)

	mu    sync.Mutex
	found map[string]problem.List
}

// Keep runs the checks until ctx is done. It may be called concurrently with other checks.
func (k *Keeper) Keep(ctx context.Context, checks ...Check) {
	var wg sync.WaitGroup
	defer wg.Wait()
	began := time.Now()
	for _, check := range checks {
		wg.Go(func() {
			defer k.post(check.Name, nil)
			w := watcher{Keeper: k, Check: check, began: began}
			for w.round(ctx); w.pause(ctx); {
				w.round(ctx)
			}
		})
	}
}

// Problems lists what the checks have found and not yet cured.
func (k *Keeper) Problems() (list problem.List) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(k.found)) {
		list = append(list, k.found[name]...)
	}
	return list
}

// Charge counts a repair that is made outside any check against the default
// budget. If the budget is used up, it publishes an event and reports false.
func (k *Keeper) Charge(name string) (allowed bool, err error) {
	spent := k.spent(name, defaultWindow)
	if len(spent) >= defaultBudget {
		k.Publish(event.Event{Type: event.RepairFailed, Repair: name, Message: spentMessage(name, len(spent), defaultWindow)})
		return false, nil
	}
	return true, k.History.Enter(name, append(spent, time.Now()))
}

func spentMessage(name string, repairs int, window time.Duration) string {
	return fmt.Sprintf("the repair %s has been tried %d times within %s, and the fault is still there or back", name, repairs, window)
}

// spent returns the repair times within the window. A time in the future
// counts too: it is from before the clock was set back.
func (k *Keeper) spent(name string, window time.Duration) []time.Time {
	return slices.DeleteFunc(slices.Clone(k.History.Ledger()[name]), func(t time.Time) bool { return time.Since(t).Abs() >= window })
}

func (k *Keeper) post(name string, found problem.List) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.found == nil {
		k.found = map[string]problem.List{}
	}
	k.found[name] = found
}

// watcher is the state of one running check.
type watcher struct {
	*Keeper
	Check
	began   time.Time // the same for all checks of one Keep call
	since   time.Time // when the fault was first seen
	outcome string    // of the last repair
	failed  time.Time // when a repair last failed
	gaveUp  bool
	held    bool // whether the last repair returned a HeldError

	looked time.Time     // when Detect was last called
	used   time.Duration // the process's CPU time at that moment
}

// aligned shortens a pause so that it ends together with those of the other
// checks. Waking the process costs more than most checks do.
func (w *watcher) aligned(pause time.Duration) time.Duration {
	return pause - time.Since(w.began)%min(pause, time.Second)
}

// pause reports false if ctx ends first.
func (w *watcher) pause(ctx context.Context) bool {
	for left := cmp.Or(w.Every, defaultEvery); left > 0; left -= fastInterval {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(w.aligned(min(left, fastInterval))):
		}
		if !w.Unhurried && (w.Unwell() && w.affordable() || time.Since(w.since) < w.Grace+fastInterval) {
			break
		}
	}
	if w.Rest != nil {
		ctx, cancel := context.WithTimeout(ctx, w.aligned(longestRest))
		defer cancel()
		w.Rest(ctx)
	}
	return ctx.Err() == nil
}

// affordable reports whether the process has used at most a tenth of a core since Detect
// was last called. On a slow machine, frequent checks would keep the node unhealthy.
func (w *watcher) affordable() bool { return w.CPUTime()-w.used <= time.Since(w.looked)/10 }

func (w *watcher) round(ctx context.Context) {
	w.looked, w.used = time.Now(), w.CPUTime()
	found := w.Find(ctx)
	if w.since.IsZero() {
		w.since = time.Now()
	}
	switch {
	case ctx.Err() != nil:
	case found == nil:
		w.since, w.gaveUp = time.Time{}, false
		w.post(w.Name, nil)
	case time.Since(w.since) < w.Grace:
	// If the check itself failed, nothing is known to be broken, so do not repair.
	case w.Repair == nil || found[0].Code == CodeCheckFailed || found[0].Code == problem.CodeBug:
		w.post(w.Name, found)
	default:
		w.post(w.Name, w.repair(ctx, found))
	}
}

// repair attempts the repair, and returns the problems that remain.
func (w *watcher) repair(ctx context.Context, found problem.List) problem.List {
	window := cmp.Or(w.Window, defaultWindow)
	spent := w.spent(w.Name, window)
	if len(spent) >= cmp.Or(w.Budget, defaultBudget) {
		return append(found, w.giveUp(len(spent), window))
	}
	if time.Since(w.failed) < afterFailure {
		return withNote(found, "Its repair has failed: "+w.outcome)
	}
	release, err := w.Permit(w.Name)
	if err != nil {
		return withNote(found, "Its repair is held back: "+err.Error()+".")
	}
	defer release()

	w.gaveUp = false
	w.post(w.Name, withNote(found, "It is being repaired."))
	done, err := w.charged(ctx, spent)
	if held, ok := errors.AsType[HeldError](err); ok || ctx.Err() != nil {
		return withNote(found, "Its repair is held back: "+string(held)+".")
	}
	kind := event.Repaired
	if w.outcome = done; err != nil {
		kind, w.outcome, w.failed = event.RepairFailed, err.Error(), time.Now()
	}
	w.Publish(event.Event{Type: kind, Repair: w.Name, Message: "found: " + strings.ReplaceAll(found.Error(), "\n", "; ") + "; " + verb(err) + ": " + w.outcome})
	if err != nil {
		return withNote(found, "Its repair has failed: "+w.outcome)
	}
	// The next round shows whether it has helped.
	w.since = time.Now()
	return nil
}

// charged makes the repair, and records it in the history unless it was held back or cancelled.
// It records first, so that a repair that kills the daemon still counts. After a hold it
// records afterwards instead: a hold can last for days, and each round would write to the disk.
func (w *watcher) charged(ctx context.Context, spent []time.Time) (string, error) {
	withThis, ahead := append(slices.Clone(spent), time.Now()), !w.held
	var errHistory error
	if ahead {
		errHistory = w.History.Enter(w.Name, withThis)
	}
	done, err := w.Repair(ctx)
	_, w.held = errors.AsType[HeldError](err)
	switch counts := !w.held && ctx.Err() == nil; {
	case ahead && !counts:
		if err := w.History.Enter(w.Name, spent); err != nil {
			return "", err
		}
	case counts && !ahead:
		errHistory = w.History.Enter(w.Name, withThis)
	}
	// A repair has succeeded even if a full disk prevented recording it.
	if err == nil {
		return done, nil
	}
	return "", errors.Join(err, errHistory)
}

func verb(err error) string {
	if err != nil {
		return "failed"
	}
	return "done"
}

func (w *watcher) giveUp(repairs int, window time.Duration) problem.Problem {
	p := problem.Problem{
		Code: CodeBudgetSpent, Severity: problem.Error, Evidence: w.outcome,
		Message: spentMessage(w.Name, repairs, window),
		Remedy:  "find the cause with 'kubetend events'; 'kubetend up' allows more repairs at once",
	}
	if !w.gaveUp {
		w.gaveUp = true
		w.Publish(event.Event{Type: event.RepairFailed, Repair: w.Name, Message: p.Message})
	}
	return p
}

func withNote(found problem.List, note string) problem.List {
	found = slices.Clone(found)
	found[0].Evidence = strings.TrimSpace(found[0].Evidence + "\n" + note)
	return found
}
