package node

import (
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/announce"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// This file has what monitoring needs to know beyond the status.

// InstalledMonitoring is InstalledWaitFor for that section. It does not fail.
func InstalledMonitoring() config.Monitoring {
	if cfg, found := StoredConfig(); found {
		return cfg.MonitoringInForce()
	}
	return Loader().Monitoring(layout.ConfigFile, layout.DropInDir)
}

// CertificateFiles is Certificates without asking any server.
func (n *Node) CertificateFiles() []pki.Certificate {
	st := n.store.Get()
	if !st.Node.HasCluster() {
		return nil
	}
	return n.certs.Read(driverOf(st.Node.Config).Certificates(siteOf(st.Life)))
}

// Backups returns those that the node has made of its cluster, and when the next
// is due. It reports false for a node that makes none.
func (n *Node) Backups() (own backup.Entries, due time.Time, makes bool) {
	own, makes = n.ownBackups(n.store.Get())
	n.locked(func() { due = n.backupDue })
	return own, due, makes
}

// Self is an [announce.Locate].
func (n *Node) Self() (announce.Target, error) {
	st := n.store.Get()
	if st.Node.Stage != state.Member || !st.Cluster.Belongs() {
		return announce.Target{}, announce.ErrNoNode
	}
	api, err := n.kube.Get(driverOf(st.Node.Config).Access(siteOf(st.Life)))
	return announce.Target{API: api, Name: st.Node.Config.Name, Instance: st.Cluster.Instance}, err
}
