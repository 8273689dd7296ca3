// Package repair keeps repairs within what the operator allows, and keeps them and the operations out of each other's way.
package repair

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The checks whose repairs other packages refer to.
const (
	Files        = "files"
	HostFit      = "host-fit"
	Address      = "address"
	Certificates = "certificates"
	Datastore    = "datastore"
	BackOff      = "back-off"
	KubeletState = "kubelet-state"
	ForwardRules = "forward-rules"
)

// CodeMaintenance reminds the operator that nothing is being repaired.
const CodeMaintenance problem.Code = "maintenance"

// allRepairs is more than can be under way at once.
const allRepairs = 1 << 16

// ErrBusy holds a repair back until an operation has ended.
const ErrBusy upkeep.HeldError = "an operation is under way"

// Gate may be used by several goroutines at once.
type Gate struct {
	*member.Deps
	keeper    *upkeep.Keeper
	history   *history
	request   atomic.Pointer[Request] // until a job takes it
	operating *semaphore.Weighted     // held whole by a journalled operation, and in part by each repair
}

// New returns the gate of a node.
func New(deps *member.Deps) *Gate {
	g := &Gate{Deps: deps, history: &history{store: deps.Store}, operating: semaphore.NewWeighted(allRepairs)}
	g.keeper = &upkeep.Keeper{Permit: g.permit, Unwell: deps.Status.Unwell, CPUTime: deps.Host.CPUTime, History: g.history, Publish: deps.Status.Publish}
	return g
}

// Keep runs checks until ctx is done.
func (g *Gate) Keep(ctx context.Context, checks ...upkeep.Check) { g.keeper.Keep(ctx, checks...) }

// Problems lists what those have found and not yet cured.
func (g *Gate) Problems() problem.List { return g.keeper.Problems() }

// Refill gives each repair its whole budget again.
func (g *Gate) Refill() error { return g.history.refill() }

// Exclude waits for the repairs that are under way, and holds off others until release is called.
func (g *Gate) Exclude(ctx context.Context) (release func(), err error) {
	// A check holds its permit while it waits for its operation.
	if request := g.Take(); request != nil {
		request.Answer(ErrBusy)
	}
	if err := g.operating.Acquire(ctx, allRepairs); err != nil {
		return nil, err
	}
	return func() { g.operating.Release(allRepairs) }, nil
}

// Maintenance reminds the operator of a node in that state.
func Maintenance(st state.State) problem.List {
	if !st.Maintenance {
		return nil
	}
	return problem.List{{Code: CodeMaintenance, Message: "maintenance is on, so nothing is repaired or renewed", Remedy: "run 'kubetend maintenance off'"}}
}

// Allow says why the operator does not want one made.
func (g *Gate) Allow(name string) error {
	st := g.Store.Get()
	switch {
	case st.Maintenance:
		return upkeep.HeldError("maintenance is on")
	case slices.Contains(st.Node.Config.Repairs.Disabled, name), slices.Contains(st.Operation.Target.Config.Repairs.Disabled, name):
		return upkeep.HeldError("repairs.disabled has " + name)
	}
	return nil
}

// permit holds operations off until the repair has ended.
func (g *Gate) permit(name string) (release func(), err error) {
	if err := g.Allow(name); err != nil {
		return nil, err
	}
	if g.Store.Get().Operation.Name == string(lifecycle.DoRepair) || !g.operating.TryAcquire(1) {
		return nil, ErrBusy
	}
	return func() { g.operating.Release(1) }, nil
}

// Charge reports whether the budget allows a repair that a start makes by itself.
func (g *Gate) Charge(name string) bool {
	allowed, err := g.keeper.Charge(name)
	// It counts all the same, and a full disk must not keep the node down.
	if err != nil {
		g.Status.Warn(err.Error())
	}
	return allowed
}

// Tell tells of a repair that a start has made by itself.
func (g *Gate) Tell(name, found, done string) {
	g.Status.Publish(event.Event{Type: event.Repaired, Repair: name, Message: "found: " + found + "; done: " + done})
}
