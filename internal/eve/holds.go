package eve

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/sctl"
)

// holdDuties is the breakpoint that holds the duties' repairs.
const holdDuties = "wait"

// pointsOf maps kube-init's other fixed breakpoints to the matching points in kubetend's operations.
func pointsOf() map[string][]operation.Point {
	after := func(step string) []operation.Point {
		return []operation.Point{
			{Operation: string(lifecycle.DoInit), Step: step, After: true}, {Operation: string(lifecycle.DoStart), Step: step, After: true},
		}
	}
	return map[string][]operation.Point{"k3s-install": after("preflight"), "containerd": after("install-tools")}
}

// addonOf gives the add-on that a breakpoint stands for.
func addonOf(name string) string {
	if other, differs := map[string]string{"namespace": overlay.NamespaceAddon, "debug-rbac": overlay.DebugUser, "cdi-operator": overlay.CDI}[name]; differs {
		return other
	}
	return name
}

// holds applies the breakpoints of k3s-sctl.
type holds struct {
	mu sync.Mutex
	// since has the time at which each breakpoint was first seen. It is nil until the first sync.
	since map[string]time.Time
}

// sync reads the breakpoints, and sets or clears the matching breakpoints of operations.
func (h *holds) sync() error {
	names, err := sctl.BreakpointDir.List()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil || h.since != nil && slices.Equal(names, slices.Sorted(maps.Keys(h.since))) {
		return err
	}
	own := operation.Breakpoints{Path: layout.BreakpointFile}
	for name, points := range pointsOf() {
		for _, point := range points {
			var errPoint error
			if slices.Contains(names, name) {
				_, errPoint = own.Set(operation.Breakpoint{Point: point})
			} else {
				_, errPoint = own.Clear(point)
			}
			err = errors.Join(err, errPoint)
		}
	}
	if err != nil {
		return err
	}
	since := map[string]time.Time{}
	for _, name := range names {
		if since[name] = h.since[name]; since[name].IsZero() {
			since[name] = time.Now()
		}
	}
	h.since = since
	return nil
}

func (h *holds) read() map[string]time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.since
}

// addons returns the names of the add-ons to pause. The list may include names that are not add-ons.
func (h *holds) addons() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(h.read())) {
		names = append(names, addonOf(name))
	}
	return names
}

// guard makes the checks' repairs subject to the breakpoint for duties.
func (h *holds) guard(checks []upkeep.Check) []upkeep.Check {
	for i, check := range checks {
		checks[i].Repair = func(ctx context.Context) (string, error) {
			if _, held := h.read()[holdDuties]; held {
				return "", upkeep.HeldError("the breakpoint " + holdDuties + " is set")
			}
			return check.Repair(ctx)
		}
	}
	return checks
}

// reached returns a breakpoint that holds something back, and for how long it has been set.
func (h *holds) reached(status control.Status) (string, time.Duration) {
	since := h.read()
	for _, name := range slices.Sorted(maps.Keys(since)) {
		step := status.Operation != nil && slices.ContainsFunc(pointsOf()[name], func(p operation.Point) bool { return p.String() == status.Operation.Held })
		if step || name == holdDuties || slices.ContainsFunc(status.Addons, func(s addon.Status) bool { return s.Name == addonOf(name) }) {
			return name, time.Since(since[name])
		}
	}
	return "", 0
}
