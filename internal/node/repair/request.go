package repair

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/engine/upkeep"
)

// This file has the repairs that need an operation ask for one.

// pickUp is how long a request waits for a job to take it.
const pickUp = 20 * time.Second

// comeUp is how long a node has to make its own files after a repair, before they are missed again.
const comeUp = 2 * time.Minute

// Request is a check's request for an operation.
type Request struct {
	Name string
	// Locks means that the cluster has something to lose by a restart.
	Locks bool
	// outcome has room for one.
	outcome chan error
}

// Answer tells the check how the operation has ended.
func (r *Request) Answer(err error) { r.outcome <- err }

// Pending returns the request that waits for a job, or nil.
func (g *Gate) Pending() *Request { return g.request.Load() }

// Take is Pending for the job that will answer it.
func (g *Gate) Take() *Request { return g.request.Swap(nil) }

// Ask waits until a job has made the named repair.
func (g *Gate) Ask(ctx context.Context, name string) error {
	if (name == Files || name == Certificates) && time.Since(g.Status.Mended()) < comeUp {
		return upkeep.HeldError("the node is coming up from the last one")
	}
	request := &Request{name, name != Address && name != BackOff && g.NeedsLock(ctx), make(chan error, 1)}
	if err := g.checkLock(); request.Locks && err != nil {
		return err
	}
	if !g.request.CompareAndSwap(nil, request) {
		return ErrBusy
	}
	g.Status.RequestJob()
	for taken := time.After(pickUp); ; {
		select {
		case err := <-request.outcome:
			return err
		case <-ctx.Done():
			g.request.CompareAndSwap(request, nil)
			return ctx.Err()
		case <-taken:
			if g.request.CompareAndSwap(request, nil) {
				return ErrBusy
			}
		}
	}
}

// NeedsLock reports whether the node's member is part of a quorum, in a cluster that can be asked for the disruption lock.
func (g *Gate) NeedsLock(ctx context.Context) bool {
	m := g.Current()
	if !m.HasEtcd() || m.Servers() == nil {
		return false
	}
	_, err := m.AnyAPI(ctx)
	return err == nil && m.InQuorum(ctx)
}

// checkLock spares the node an operation that could not get the disruption lock.
func (g *Gate) checkLock() error {
	cfg := g.Store.Get().Node.Config
	switch r := g.Status.Members(g.Store.Get()); {
	case r == nil || !cfg.Role.Votes():
	case r.Lock.Holder != "" && r.Lock.Holder != cfg.Name:
		return upkeep.HeldError(r.Lock.Holder + " holds the disruption lock")
	case r.Tolerates == 0 && r.VotersUp < r.Voters:
		return upkeep.HeldError("restarting this control plane would break the quorum")
	}
	return nil
}
