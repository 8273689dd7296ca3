package cluster

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// Why a node no longer belongs to its cluster.
const (
	CodeRemoved    problem.Code = "member-removed"
	CodeSuperseded problem.Code = "epoch-superseded"
	CodeSplit      problem.Code = "cluster-split"
	CodeCopy       problem.Code = "identity-in-use"
)

// Learn updates the membership from a copy of the record, and reports false if a newer copy has been
// seen. Revisions from different epochs cannot be compared.
func Learn(m *state.Membership, r Record) bool {
	switch {
	case r.ID != m.ID, r.Epoch.Number < m.Seen.Number:
		return false
	case r.Epoch.ID == m.Seen.ID && r.Revision < m.Revision:
		return false
	case r.Epoch.ID != m.Seen.ID && r.Epoch.ID == m.Left:
		return false
	case r.Epoch.ID != m.Seen.ID:
		m.Left = m.Seen.ID
	}
	m.SetServers(r.Servers)
	m.Shared, m.Grow, m.ClearUntil, m.Revision, m.Seen, m.Quota = r.Shared, r.Grow, r.ClearUntil, r.Revision, r.Epoch, max(m.Quota, r.Quota)
	if r.Epoch.Number == m.Epoch && cmp.Or(m.EpochID, r.Epoch.ID) == r.Epoch.ID {
		m.EpochID, m.Former = r.Epoch.ID, r.Former
	}
	return true
}

// JudgeByAPI returns a problem if the view shows that the named node is no longer a member. The
// instance label is ignored for a voter, as a label is too easily changed; see JudgeByDatastore.
func JudgeByAPI(m state.Membership, name string, votes bool, v View) *problem.Problem {
	switch n, _ := v.Node(name); {
	case v.isRemoved(name, m.Instance):
		return removed(CodeRemoved, "this node has been removed from its cluster")
	case !votes && n.Instance != "" && n.Instance != m.Instance:
		return removed(CodeRemoved, "another host has taken this node's place in its cluster")
	}
	return nil
}

// JudgeByDatastore is JudgeByAPI for what the datastore's members say.
func JudgeByDatastore(m state.Membership, s etcd.Survey) *problem.Problem {
	_, listed := s.Member(m.Member)
	switch {
	case s.Epoch > m.Epoch:
		return removed(CodeSuperseded, fmt.Sprintf("the cluster has gone on without this node: it is in epoch %d, and this node in %d", s.Epoch, m.Epoch))
	case s.Agreed && SharesEpoch(m, s) && m.Member != 0 && !m.Learner && !listed:
		return Expelled()
	}
	return nil
}

// Expelled is the problem of a node whose member has been removed from the datastore.
func Expelled() *problem.Problem {
	return removed(CodeRemoved, "this node has been removed from its cluster's datastore")
}

// Copy is the problem of a host whose disk is a copy of that of the node at an address.
func Copy(name string, at netip.Addr) *problem.Problem {
	return failure(CodeCopy, fmt.Sprintf("the node %s runs at %s, so this host's disk is a copy of that host's", name, at),
		"This host serves nothing, and has not touched the cluster.",
		"give it an identity of its own: run 'kubetend reset', set another host name or name, and run 'kubetend up --join TOKEN'")
}

// Outvoted is the problem of a node that has given up its copy of the data to recover alone, and
// then finds that the others have a quorum after all.
func Outvoted() *problem.Problem {
	return removed(CodeSuperseded, "the other voters came back before this node's recovery was done, and have gone on without it")
}

func removed(code problem.Code, message string) *problem.Problem {
	return failure(code, message, "It has stopped serving. Its data is untouched.",
		"join it again with 'kubetend up --join TOKEN', or let it stand alone with 'kubetend leave'")
}
