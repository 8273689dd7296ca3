package member

import (
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/state"
)

// Member is this node under one set of settings. Only one goroutine may change it.
type Member struct {
	*Deps
	Driver distro.Driver
	Node   distro.Node

	// Runtime and CRI are set by ChooseRuntime. Whoever fetches and renders sets Images and Files.
	Runtime cri.Runtime
	CRI     CRI
	Images  distro.Images
	Files   distro.Files
	// Report is what the last Wait has found.
	Report health.Report
	// StandIn means that no link has an address, so that the node's is on the loopback.
	StandIn bool

	// Bundle is one that a command has brought. With BundleMayBeGone, it has served before.
	Bundle          string
	BundleMayBeGone bool
	// StallTimeout is how long a wait goes on without progress. Zero is the usual.
	StallTimeout time.Duration
	// MayMove lets the node take another address than it has had, and KeepsStandIn keeps it on the one of the loopback.
	MayMove, KeepsStandIn bool
	// PeersOnly keeps AnyAPI from the node's own API server.
	PeersOnly bool
}

// Certificates lists those that the node uses, without asking any server.
func (m *Member) Certificates() []pki.Certificate {
	if !m.Node.Founded {
		return nil
	}
	return m.Inventory.Read(m.Driver.Certificates(m.Node))
}

// Running lets the driver look at what runs.
func (m *Member) Running() distro.Running {
	return distro.Running{Child: m.Children.Status, Runtime: m.CRI, Kube: m.Kube}
}

// Token returns the one in the config.
func (m *Member) Token() (token.Token, error) { return token.Parse(string(m.Node.Config.Join.Token)) }

// Servers lists the other control planes, as they were last heard of.
func (m *Member) Servers() []state.Server {
	known := m.Node.Cluster
	if stored := m.Store.Get().Cluster; stored.Instance == known.Instance {
		known = stored
	}
	return known.Servers.Except(m.Node.Config.Name)
}

// Remember changes the stored membership, if it is still this instance's.
func (m *Member) Remember(change func(*state.Membership)) error {
	return m.Store.Update(func(s *state.State) {
		if s.Cluster.Instance == m.Node.Cluster.Instance {
			change(&s.Cluster)
			m.Node.Cluster = s.Cluster
		}
	})
}

// HostSettings returns what the files take from the host. It needs the addresses.
func (m *Member) HostSettings() state.HostSettings {
	// What cannot be read has no link, and is on no disk.
	network, _ := m.Network.Read()
	holder, _ := network.Holder(m.Node.Addresses[0])
	data, _ := m.Storage.DiskOf(m.Driver.Store(m.Node).Folder())
	own, _ := m.Storage.DiskOf(layout.StateDir)
	return state.HostSettings{CgroupDriver: m.Node.Facts.CgroupDriver, ResolvConf: m.Node.Facts.ResolvConf, Link: holder.Link, DataOnOwnDisk: data.Device != own.Device}
}

// BundlePath returns the bundle to take a version's artifacts from. A member
// passes over one of another version, which may be meant for an upgrade, and one
// that has served and gone: neither must keep it from booting.
func (m *Member) BundlePath(version string) string {
	cfg, node := m.Node.Config, m.Store.Get().Node
	for _, path := range []string{m.Bundle, cfg.Artifacts.Bundle} {
		if path == "" {
			continue
		}
		manifest, err := m.Artifacts.Inspect(path)
		untried := path != node.Config.Artifacts.Bundle && !m.BundleMayBeGone
		if manifest.Version == version || version == cfg.Version && (node.Stage != state.Member || untried && err != nil) {
			return path
		}
	}
	return ""
}
