package member

import (
	"cmp"
	"errors"
	"net/netip"

	"github.com/kubetend/kubetend/internal/artifact"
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
	m.Status.SetNodes(view.Nodes)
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
	m.Status.NoteError(status.AboutRoutes, m.PodNetwork.Route(m.Node.Addresses[0], cfg.Network.PodCIDRs, peers))
	return err
}

// Reach tells the node's own clients where the API servers were last seen.
func (m *Member) Reach() error {
	m.routing.Lock()
	defer m.routing.Unlock()
	return errors.Join(m.Remember(func(*state.Membership) {}), m.Driver.Reach(m.Node))
}

// NetworkDirs returns where the pod network's configs and plugins are.
func (m *Member) NetworkDirs() (dirs podnet.Dirs) {
	if m.Node.Config.Network.CNI.BringsPlugins() {
		dirs = m.Driver.Folders().Network
	}
	return dirs.OrUsual()
}

// APIService returns the address of the Service at which pods reach the API.
func (m *Member) APIService() netip.AddrPort {
	return netip.AddrPortFrom(m.Node.Config.Network.ServiceCIDRs[0].Addr().Next(), 443)
}

// OwnNode returns the node's Node as it was last seen, and whether there is one.
func (m *Member) OwnNode() (cluster.Node, bool) {
	return cluster.View{Nodes: m.Status.Nodes()}.Node(m.Node.Config.Name)
}

// PluginSource returns the folder from which the CNI plugins are installed, or "".
func (m *Member) PluginSource(programs artifact.Set) string {
	hosts, _ := m.PodNetwork.Plugins()
	return cmp.Or(programs.CNIDir, hosts)
}
