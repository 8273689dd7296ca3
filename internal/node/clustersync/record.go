package clustersync

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// followRecord keeps the node's copy of the record, its routes and its add-ons in line with the cluster.
func (m *manager) followRecord(_ context.Context, r round) (time.Duration, error) {
	if errors.Is(r.viewErr, cluster.ErrNoView) {
		return 0, nil
	} else if r.viewErr != nil {
		return 0, r.viewErr
	}
	err := r.Absorb(r.view)
	informAddons(r)
	if was, now := r.state.Cluster, r.Node.Cluster; r.state.Node.Stage == state.Member && (!now.Shared.Equal(was.Shared) || now.MustGrow() && !was.MustGrow()) {
		r.Status.RequestJob()
	}
	// Wake the other controllers, which depend on the value that was just stored.
	if r.Node.Cluster.Others != r.state.Cluster.Others {
		m.see(true, func(*observation) {})
	}
	return r.pollInterval(), err
}

// restoreRecord puts back a record that someone has deleted. A release deletes it on purpose.
func (m *manager) restoreRecord(ctx context.Context, r round) (time.Duration, error) {
	if !m.mirror.LostRecord() {
		return 0, nil
	} else if !r.state.Idle() {
		return idleInterval, nil
	}
	api, err := r.API()
	if err == nil {
		err = m.mirror.RestoreRecord(ctx, api)
	}
	if err == nil {
		r.Status.Notice("stored the cluster's record again, which had been deleted")
	}
	return 0, err
}

// informAddons passes the view to the add-on keeper. A lone node is the leader without a Lease.
func informAddons(r round) {
	cfg := r.Node.Config
	c := addon.Cluster{
		Facts:   catalog.Facts{PodCIDRs: cfg.Network.PodCIDRs, APIPort: cfg.API.Port},
		Servers: slices.Sorted(maps.Keys(r.view.Servers)), LockHolder: r.view.Lock.Holder,
		Elected: r.leads || !r.Node.Cluster.Others,
	}
	for _, n := range r.view.Nodes {
		if n.Role == config.TieBreaker {
			c.TieBreakers = append(c.TieBreakers, n.Name)
		} else {
			c.Hosts = append(c.Hosts, n.Name)
		}
	}
	r.Addons.Observe(c)
}

// keepAnchor puts back the address at which pods reach the host's proxy.
func keepAnchor(_ context.Context, r round) (time.Duration, error) {
	anchor := r.state.Node.Config.Proxy.Anchor
	if !anchor.IsValid() {
		return 0, nil
	}
	// A running operation may be changing the anchor, so leave it alone.
	if r.state.Operation.Name != "" {
		return idleInterval, nil
	}
	return idleInterval, r.Network.SetAnchor(anchor)
}
