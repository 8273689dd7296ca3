package repair

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/engine/upkeep"
)

// This file lets a check request a repair operation from the job loop.

// pickUpTimeout is how long a request waits for a job to take it.
const pickUpTimeout = 20 * time.Second

// startupGrace is how long a node has to create its own files after a repair, before they can be repaired again.
const startupGrace = 2 * time.Minute

// Request is a check's request for an operation.
type Request struct {
	Name string
	// Locks means that a restart would disrupt the cluster, so the operation needs the disruption lock.
	Locks bool
	// outcome has a buffer of one.
	outcome chan error
}

// Answer tells the check how the operation has ended.
func (r *Request) Answer(err error) { r.outcome <- err }

// Pending returns the request that waits for a job, or nil.
func (g *Gate) Pending() *Request { return g.request.Load() }

// Take removes and returns the pending request. The caller must answer it.
func (g *Gate) Take() *Request { return g.request.Swap(nil) }

// Ask waits until a job has made the named repair.
func (g *Gate) Ask(ctx context.Context, name string) error {
	if (name == Files || name == Certificates) && time.Since(g.Status.FilesReplaced()) < startupGrace {
		return upkeep.HeldError("the node is still starting after the last repair")
	}
	// These repair what is down already. A full etcd could not even store the lock.
	request := &Request{name, !slices.Contains([]string{Address, BackOff, Registration, Quota}, name) && g.NeedsLock(ctx), make(chan error, 1)}
	if err := g.checkLock(); request.Locks && err != nil {
		return err
	}
	if !g.request.CompareAndSwap(nil, request) {
		return ErrBusy
	}
	g.Status.RequestJob()
	for taken := time.After(pickUpTimeout); ; {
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

// checkLock fails early if the last known member status shows that the
// operation could not get the disruption lock.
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
