// Package upkeep runs small checks beside the operations, and makes the repairs
// that are safe, within a budget.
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
	// hurry is the pause while the node is unwell, or a fault waits out its grace.
	hurry = 2 * time.Second
	// afterFailure is the least time between a repair that failed and the next.
	afterFailure  = 30 * time.Second
	longestRest   = 5 * time.Second
	detectTimeout = 10 * time.Minute
)

// Check looks for one kind of fault.
type Check struct {
	// Name identifies it in events, and switches its repair off.
	Name string
	// Every is the pause between two looks. The default is 15 seconds.
	Every time.Duration
	// Rest, if set, lengthens each pause for as long as it knows that a look would
	// find nothing. Its context ends within 5 seconds.
	Rest func(context.Context)
	// Unhurried keeps to that while the node is unwell.
	Unhurried bool
	// Grace is how long a fault has to last before it counts.
	Grace time.Duration
	// Detect changes nothing. It returns nil, or the problems that it has found.
	Detect func(context.Context) error
	// Repair says what it has done. It is nil if no repair is safe.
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

// HeldError says why a repair may not begin now. One that returns it has spent nothing.
type HeldError string

func (e HeldError) Error() string { return string(e) }

// History keeps the ledger, so that no restart refills a budget.
type History interface {
	Ledger() state.Ledger
	// Enter replaces a check's times. They count even if they could not be stored.
	Enter(name string, times []time.Time) error
}

// Keeper runs checks. Its fields must be set.
type Keeper struct {
	// Permit lets a repair begin, or returns a [HeldError]. release is called when it has ended.
	Permit func(name string) (release func(), err error)
	// Unwell reports whether the checks should look more often.
	Unwell func() bool
	// CPUTime is what the process has used.
	CPUTime func() time.Duration
	History History
	Publish func(event.Event)

	mu    sync.Mutex
	found map[string]problem.List
}

// Keep runs the checks until ctx is done. Calls with other checks may run beside it.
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

// Charge enters a repair that no check makes in the history. It reports false, with
// an event, if the default budget is spent.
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

// spent returns the times of the repairs that count. One in the future is from before the clock was set back.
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

// watcher is one check while it is kept.
type watcher struct {
	*Keeper
	Check
	began   time.Time // the same for all that are kept together
	since   time.Time // when the fault was first seen
	outcome string    // of the last repair
	failed  time.Time // when that failed
	gaveUp  bool
	held    bool // whether the last repair held itself back

	looked time.Time     // when the last look began
	used   time.Duration // the CPU time by then
}

// onBeat shortens a pause to end when the other checks' do. To wake the process
// costs more than most of them.
func (w *watcher) onBeat(pause time.Duration) time.Duration {
	return pause - time.Since(w.began)%min(pause, time.Second)
}

// pause reports false if ctx ends first.
func (w *watcher) pause(ctx context.Context) bool {
	for left := cmp.Or(w.Every, defaultEvery); left > 0; left -= hurry {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(w.onBeat(min(left, hurry))):
		}
		if !w.Unhurried && (w.Unwell() && w.affordable() || time.Since(w.since) < w.Grace+hurry) {
			break
		}
	}
	if w.Rest != nil {
		ctx, cancel := context.WithTimeout(ctx, w.onBeat(longestRest))
		defer cancel()
		w.Rest(ctx)
	}
	return ctx.Err() == nil
}

// affordable reports whether the process has used at most a tenth of a core since
// the last look began. On a slow machine, hurried looks would keep the node unwell.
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
	// What could not be looked at is not known to be broken.
	case w.Repair == nil || found[0].Code == CodeCheckFailed || found[0].Code == problem.CodeBug:
		w.post(w.Name, found)
	default:
		w.post(w.Name, w.repair(ctx, found))
	}
}

// repair returns what is wrong afterwards.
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

// charged makes the repair, and enters it in the history unless it was held back or cut
// short. The entry comes first, so that a repair that kills the daemon counts, except
// after a hold: that can last for days, and each round would write to the disk.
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
	// A full disk takes no entry, and that does not undo a repair.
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
