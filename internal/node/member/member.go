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

	// ChooseRuntime sets Runtime and CRI. The fetch and render steps set Images and Files.
	Runtime cri.Runtime
	CRI     CRI
	Images  distro.Images
	Files   distro.Files
	// Report is what the last Wait has found.
	Report health.Report
	// StandIn means that no link has an address, so the node's address is on the loopback interface.
	StandIn bool

	// Bundle is the bundle that a command supplied. BundleMayBeGone means that it
	// was used before, so it may be missing now.
	Bundle          string
	BundleMayBeGone bool
	// StallTimeout is how long a wait continues without progress. Zero means the default.
	StallTimeout time.Duration
	// MayMove lets the node change its address. KeepsStandIn keeps it on the stand-in address.
	MayMove, KeepsStandIn bool
	// PeersOnly makes AnyAPI skip the node's own API server.
	PeersOnly bool
}

// Certificates lists the node's certificates, without contacting any server.
func (m *Member) Certificates() []pki.Certificate {
	if !m.Node.Founded {
		return nil
	}
	return m.Inventory.Read(m.Driver.Certificates(m.Node))
}

// StrayManifests lists the files that describe a pod of the control plane a second time.
func (m *Member) StrayManifests() []string {
	if owner, owns := m.Driver.(distro.StaticPodOwner); owns {
		return owner.StrayManifests(m.Node)
	}
	return nil
}

// Running lets the driver look at what runs.
func (m *Member) Running() distro.Running {
	return distro.Running{Child: m.Children.Status, Runtime: m.CRI, Kube: m.Kube}
}

// Token parses the join token in the config.
func (m *Member) Token() (token.Token, error) { return token.Parse(string(m.Node.Config.Join.Token)) }

// Servers lists the other control planes, as they were last heard of.
func (m *Member) Servers() []state.Server {
	known := m.Node.Cluster
	if stored := m.Store.Get().Cluster; stored.Instance == known.Instance {
		known = stored
	}
	return known.Servers.Except(m.Node.Config.Name)
}

// Remember changes the stored membership, unless the stored node has become a different instance.
func (m *Member) Remember(change func(*state.Membership)) error {
	return m.Store.Update(func(s *state.State) {
		if s.Cluster.Instance == m.Node.Cluster.Instance {
			change(&s.Cluster)
			m.Node.Cluster = s.Cluster
		}
	})
}

// HostSettings returns the host's settings that the node's files depend on. The node's addresses must be set.
func (m *Member) HostSettings() state.HostSettings {
	// Ignore errors: they leave the link or the device empty.
	network, _ := m.Network.Read()
	holder, _ := network.Holder(m.Node.Addresses[0])
	data, _ := m.Storage.DiskOf(m.Driver.Store(m.Node).Folder())
	own, _ := m.Storage.DiskOf(layout.StateDir)
	return state.HostSettings{CgroupDriver: m.Node.Facts.CgroupDriver, ResolvConf: m.Node.Facts.ResolvConf, Link: holder.Link, DataOnOwnDisk: data.Device != own.Device}
}

// BundlePath returns the bundle to take a version's artifacts from. A member skips
// a bundle of another version, which may be meant for an upgrade, and a bundle
// that was used before and is now missing. Neither must keep it from booting.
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
