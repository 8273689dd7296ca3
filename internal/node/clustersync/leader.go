package clustersync

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
)

// This file has what one control plane does for the whole cluster.

// election stands for leader while there are other nodes: a lone node keeps no Lease.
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

// lead is given a context that ends with the Lease.
func (m *manager) lead(term context.Context) {
	m.see(true, func(s *sight) { s.leads = true })
	defer m.see(true, func(s *sight) { s.leads = false })
	m.run(term, leaderControllers())
}

// requestServer does for workers what they have no right to do themselves.
type requestServer struct{ requests cluster.Requests }

func (s *requestServer) reconcile(ctx context.Context, r round) (again time.Duration, err error) {
	if r.view.HasRequests() {
		again = busyRound
	}
	s.requests.Notice = r.Status.Notice
	return again, s.requests.Serve(ctx, r.api, r.view)
}

// nameFreer lets a worker that has been reinstalled take over its Node, which it has no right to see to.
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
	// An adoption moves no pod.
	if s.hosts == nil && r.state.Origin.Name != "" {
		s.hosts = hosts
	}
	if len(hosts) < 2 || slices.Equal(hosts, s.hosts) {
		return 0, nil
	}
	settled, err := cluster.SpreadDNS(ctx, r.api)
	if !settled {
		return calmRound, err
	}
	s.hosts = hosts
	return 0, err
}
