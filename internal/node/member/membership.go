package member

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// This file finds out whether the node is still a member of its cluster.

// AskPeers returns why the node is no longer a member, or nil. Unreachable peers do not count as a removal.
func (m *Member) AskPeers(ctx context.Context) *problem.Problem {
	if m.HasEtcd() {
		d := m.Datastore()
		defer d.Close()
		return cluster.JudgeByDatastore(m.Node.Cluster, d.Survey(ctx, d.URLs[1:]))
	}
	return m.AskAnyAPI(ctx)
}

// AskAnyAPI is AskPeers for the API alone.
func (m *Member) AskAnyAPI(ctx context.Context) *problem.Problem {
	if api, err := m.AnyAPI(ctx); err == nil {
		verdict, _ := m.AskAPI(ctx, api)
		return verdict
	}
	return nil
}

// AskAPI is AskPeers for one API server.
func (m *Member) AskAPI(ctx context.Context, api *kube.Connection) (*problem.Problem, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*PeerTimeout)
	defer cancel()
	record, errRecord := cluster.Read(ctx, api)
	node, _, errNode := cluster.GetNode(ctx, api, m.Node.Config.Name)
	if err := errors.Join(errRecord, errNode); err != nil {
		return nil, err
	}
	return m.JudgeByAPI(cluster.View{Record: record, Nodes: []cluster.Node{node}}), nil
}

// JudgeByAPI returns why the node is no longer a member, if the view shows that.
func (m *Member) JudgeByAPI(view cluster.View) *problem.Problem {
	return cluster.JudgeByAPI(m.Node.Cluster, m.Node.Config.Name, m.Node.Config.Role.Votes(), view)
}

// FindOriginal returns a problem if this very node runs on another host, at the address that it had or at
// that of its Node. A disk that has moved to new hardware has no such rival, and a copy of a lone node harms nothing.
func (m *Member) FindOriginal(ctx context.Context) *problem.Problem {
	stored, name := m.Store.Get().Node, m.Node.Config.Name
	network, err := m.Network.Read()
	if err != nil || !m.Node.Cluster.Others || stored.Stage != state.Member {
		return nil //nolint:nilerr // Preflight reports a network that cannot be read.
	}
	addresses := stored.Addresses[:1:1]
	if api, err := m.AnyAPI(ctx); err == nil {
		if node, _, _ := cluster.GetNode(ctx, api, name); node.Instance == m.Node.Cluster.Instance && node.Addresses != nil {
			addresses = slices.Compact(append(addresses, node.Addresses[0]))
		}
	}
	kubelet := uint16(m.Driver.PeerPorts(m.Node)[0])
	for _, address := range addresses {
		if _, own := network.Holder(address); !own && slices.Contains(m.Network.ServedNames(ctx, netip.AddrPortFrom(address, kubelet).String()), name) {
			return cluster.Copy(name, address)
		}
	}
	return nil
}

// NoteRemoval records why the node was removed, and returns that as an error. It does nothing if verdict is nil.
func (m *Member) NoteRemoval(verdict *problem.Problem) error {
	if verdict == nil {
		return nil
	}
	if err := m.Remember(func(membership *state.Membership) { membership.Removed = verdict }); err != nil {
		return err
	}
	return operation.Later(verdict)
}

// CheckNoRestore refuses a write that a restore is about to drop.
func (d *Deps) CheckNoRestore(ctx context.Context) error {
	st, err := d.Store.Reread()
	if err != nil {
		return err
	}
	m := d.Current()
	if st.Restore.Name != "" || st.Operation.Name == string(lifecycle.DoRecover) || st.Cluster.Instance != m.Node.Cluster.Instance {
		return &problem.Problem{
			Code: cluster.CodeRecovering, Severity: problem.Error, Message: "this node is replacing the cluster's data, which would undo this change",
			Remedy: "run it again once 'kubetend wait' has returned",
		}
	}
	if !m.Node.Founded || !m.HasEtcd() {
		return nil
	}
	data := m.Datastore()
	defer data.Close()
	switch s := data.Survey(ctx, data.URLs[:1]); {
	case s.Epoch > st.Cluster.Epoch:
		return cluster.Recovered(s)
	case s.Recovery.Blocks(m.Node.Config.Name):
		return cluster.Recovering(s.Recovery)
	}
	return nil
}
