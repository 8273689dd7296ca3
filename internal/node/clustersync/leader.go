package clustersync

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
)

// This file has what one control plane does for the whole cluster.

// election takes part in the leader election while there are other nodes. A lone node holds no Lease.
type election struct {
	manager *manager
	resign  context.CancelFunc
}

func (e *election) reconcile(ctx context.Context, r round) (time.Duration, error) {
	switch standing, m := e.resign != nil, e.manager; {
	case standing && !r.Node.Cluster.Others:
		e.resign()
		e.resign = nil
	case !standing && r.Node.Cluster.Others:
		ctx, e.resign = context.WithCancel(ctx)
		m.running.Go(func() { cluster.Lead(ctx, m.connect(), m.node.Config.Name, m.lead) })
	}
	return 0, nil
}

// lead runs the leader's controllers until term ends, which it does when the Lease is lost.
func (m *manager) lead(term context.Context) {
	m.see(true, func(s *observation) { s.leads = true })
	defer m.see(true, func(s *observation) { s.leads = false })
	m.run(term, leaderControllers())
}

// requestServer does for workers what they have no right to do themselves.
type requestServer struct{ requests cluster.Requests }

func (s *requestServer) reconcile(ctx context.Context, r round) (again time.Duration, err error) {
	if r.view.HasRequests() {
		again = busyInterval
	}
	s.requests.Notice = r.Status.Notice
	return again, s.requests.Serve(ctx, r.api, r.view)
}

// nameFreer lets a reinstalled worker take over its old Node. The worker lacks the rights to free the name itself.
type nameFreer struct{ freed map[string]bool }

func (f *nameFreer) reconcile(ctx context.Context, r round) (time.Duration, error) {
	lost := map[string]bool{}
	for _, n := range r.view.Nodes {
		if !n.Lost || n.Role.Votes() {
			continue
		}
		if lost[n.Name] = true; !f.freed[n.Name] {
			if _, err := r.FreeName(ctx, r.api, n.Name); err != nil {
				return 0, err
			}
		}
	}
	f.freed = lost
	return 0, nil
}

// dnsSpreader keeps CoreDNS's pods from all being on one node, once for each set of nodes.
type dnsSpreader struct{ hosts []string }

func (s *dnsSpreader) reconcile(ctx context.Context, r round) (time.Duration, error) {
	hosts := r.view.Hosts()
	// Adoption must not move pods, so an adopted node accepts the current placement.
	if s.hosts == nil && r.state.Origin.Name != "" {
		s.hosts = hosts
	}
	if len(hosts) < 2 || slices.Equal(hosts, s.hosts) {
		return 0, nil
	}
	settled, err := cluster.SpreadDNS(ctx, r.api)
	if !settled {
		return idleInterval, err
	}
	s.hosts = hosts
	return 0, err
}
