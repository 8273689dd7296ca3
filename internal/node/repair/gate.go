// Package repair keeps repairs within what the operator allows, and keeps
// repairs and operations from running at the same time.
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
	Files          = "files"
	HostFit        = "host-fit"
	Address        = "address"
	Certificates   = "certificates"
	Datastore      = "datastore"
	BackOff        = "back-off"
	KubeletState   = "kubelet-state"
	ForwardRules   = "forward-rules"
	ServiceRules   = "service-rules"
	RuntimeStore   = "runtime-store"
	StrayManifests = "stray-manifests"
	Registration   = "node"
	Quota          = "datastore-quota"
)

// CodeMaintenance reminds the operator that nothing is being repaired.
const CodeMaintenance problem.Code = "maintenance"

// allRepairs is the semaphore's full weight: more repairs than can ever run at once.
const allRepairs = 1 << 16

// ErrBusy holds a repair back until an operation has ended.
const ErrBusy upkeep.HeldError = "an operation is under way"

// Gate decides when repairs may run. It is safe for concurrent use.
type Gate struct {
	*member.Deps
	keeper       *upkeep.Keeper
	history      *history
	request      atomic.Pointer[Request] // until a job takes it
	cancelBeside atomic.Pointer[context.CancelFunc]
	operating    *semaphore.Weighted // a journalled operation acquires allRepairs, and each repair acquires 1
}

// New returns the gate of a node.
func New(deps *member.Deps) *Gate {
	g := &Gate{Deps: deps, history: &history{store: deps.Store}, operating: semaphore.NewWeighted(allRepairs)}
	g.keeper = &upkeep.Keeper{Permit: g.permit, Unwell: deps.Status.Suspect, CPUTime: deps.Host.CPUTime, History: g.history, Publish: deps.Status.Publish}
	return g
}

// Keep runs checks until ctx is done.
func (g *Gate) Keep(ctx context.Context, checks ...upkeep.Check) { g.keeper.Keep(ctx, checks...) }

// Problems lists what the checks have found and not yet fixed.
func (g *Gate) Problems() problem.List { return g.keeper.Problems() }

// Refill gives each repair its whole budget again.
func (g *Gate) Refill() error { return g.history.refill() }

// Exclude waits for the repairs that are under way, and holds off others until release is called.
func (g *Gate) Exclude(ctx context.Context) (release func(), err error) {
	// Refuse any pending request first: its check holds a permit while it waits, so Acquire would block.
	if request := g.Pending(); request != nil && request.Name != Address && g.request.CompareAndSwap(request, nil) {
		request.Answer(ErrBusy)
	}
	if cancel := g.cancelBeside.Load(); cancel != nil {
		(*cancel)()
	}
	if err := g.operating.Acquire(ctx, allRepairs); err != nil {
		return nil, err
	}
	return func() { g.operating.Release(allRepairs) }, nil
}

// Maintenance returns a reminder if maintenance mode is on.
func Maintenance(st state.State) problem.List {
	if !st.Maintenance {
		return nil
	}
	return problem.List{{Code: CodeMaintenance, Message: "maintenance is on, so nothing is repaired or renewed", Remedy: "run 'kubetend maintenance off'"}}
}

// Allow fails if the operator has disabled the named repair, or turned on maintenance mode.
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
	// The operation under way may be waiting for the address that the node has lost, and has to give way.
	if name == Address && g.Store.Get().Operation.Name != string(lifecycle.DoRepair) {
		return func() {}, nil
	}
	return g.share()
}

// Beside is for work that must not run during an operation, and that no operation should wait for.
// It fails if one is under way, and its context ends when one begins. Calls must not overlap.
func (g *Gate) Beside(ctx context.Context) (_ context.Context, release func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	g.cancelBeside.Store(&cancel)
	leave, err := g.share()
	if err != nil {
		cancel()
		return nil, nil, err
	}
	return ctx, func() { cancel(); leave() }, nil
}

func (g *Gate) share() (release func(), err error) {
	if g.Store.Get().Operation.Name == string(lifecycle.DoRepair) || !g.operating.TryAcquire(1) {
		return nil, ErrBusy
	}
	return func() { g.operating.Release(1) }, nil
}

// Charge counts a repair that a start makes by itself, and reports whether the budget allows it.
func (g *Gate) Charge(name string) bool {
	allowed, err := g.keeper.Charge(name)
	// The repair counts even if it could not be stored, and a full disk must not keep the node down.
	if err != nil {
		g.Status.Warn(err.Error())
	}
	return allowed
}

// Tell publishes the event for a repair that was made outside any check.
func (g *Gate) Tell(name, found, done string) {
	g.Status.Publish(event.Event{Type: event.Repaired, Repair: name, Message: "found: " + found + "; done: " + done})
}
