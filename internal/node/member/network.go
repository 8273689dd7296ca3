package member

import (
	"errors"
	"net/netip"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// ForwardedPods returns the networks that kubetend allows through the host's forward chains.
// It returns none for an add-on's pod network or on EVE, which manage their own rules.
func ForwardedPods(cfg config.Config) []netip.Prefix {
	if cfg.Network.CNI == config.CNINone || cfg.EVE.Enabled {
		return nil
	}
	return cfg.Network.PodCIDRs
}

// Absorb updates the node's copy of the cluster record, its list of API
// servers and its routes from a view. It writes only what differs.
func (m *Member) Absorb(view cluster.View) error {
	m.routing.Lock()
	defer m.routing.Unlock()
	cfg := m.Node.Config
	err := m.Remember(func(membership *state.Membership) {
		if cluster.Learn(membership, view.Record) {
			membership.Others = view.HasOthers(cfg.Name)
		}
	})
	if err = errors.Join(err, m.Driver.Reach(m.Node)); cfg.Network.CNI != config.CNIBridge {
		return err
	}
	var peers []podnet.Peer
	for _, n := range view.Nodes {
		if n.Name != cfg.Name {
			peers = append(peers, podnet.Peer{Name: n.Name, Addresses: n.Addresses, PodCIDRs: n.PodCIDRs})
		}
	}
	// Only note a failure: a controller retries, and one node's bad route must not keep another from starting.
	m.Status.NoteError(status.AboutRoutes, m.PodNetwork.Route(cfg.Network.PodCIDRs, peers))
	return err
}

// Reach tells the node's own clients where the API servers were last seen.
func (m *Member) Reach() error {
	m.routing.Lock()
	defer m.routing.Unlock()
	return errors.Join(m.Remember(func(*state.Membership) {}), m.Driver.Reach(m.Node))
}
