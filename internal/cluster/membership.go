package cluster

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/etcd"
	"github.com/kubetend/kubetend/internal/problem"
)

// Why a node no longer belongs to its cluster.
const (
	CodeRemoved    problem.Code = "member-removed"
	CodeSuperseded problem.Code = "epoch-superseded"
	CodeSplit      problem.Code = "cluster-split"
)

// Membership is what a node keeps on its own disk about its place in a cluster,
// so that it can start with no other node at hand.
type Membership struct {
	ID       string `json:"id"`
	Instance string `json:"instance"`

	// These are for a node that votes.
	Epoch   int    `json:"epoch,omitempty"`
	EpochID string `json:"epochID,omitempty"`
	// Former has the datastore URLs of the voters from before the epoch began.
	Former []string `json:"former,omitempty"`
	Member uint64   `json:"member,string,omitempty"`
	// Peers lists the datastore's members when this one joined, as name=URL.
	Peers   []string `json:"peers,omitempty"`
	Learner bool     `json:"learner,omitempty"`
	// Moving means that the member may have another address than the record.
	Moving bool `json:"moving,omitempty"`
	// Replicated means that the data is in etcd, where a distribution has the choice.
	Replicated bool `json:"replicated,omitempty"`
	// Declined is the last Grow that has failed.
	Declined string `json:"declined,omitempty"`

	// These are copies from the cluster.
	Shared     config.Shared `json:"shared,omitempty"`
	Servers    Servers       `json:"servers,omitempty"`
	Grow       string        `json:"grow,omitempty"`
	Revision   uint64        `json:"revision,omitempty"`
	ClearUntil time.Time     `json:"clearUntil,omitzero"`
	// Seen is the epoch of that copy, and Left the ID of the one before it.
	Seen Epoch  `json:"seen,omitzero"`
	Left string `json:"left,omitempty"`
	// Others means that the cluster has more nodes than this one.
	Others bool `json:"others,omitempty"`

	// Followed is the serial of the last target that the node has answered, or found when it joined.
	Followed string `json:"followed,omitempty"`

	// Ousted says why the node no longer belongs. Only a join or a leave ends that.
	Ousted *problem.Problem `json:"ousted,omitempty"`
}

// Belongs reports whether the cluster still has the node, as far as that knows.
func (m Membership) Belongs() bool { return m.Ousted == nil }

// MustGrow reports whether the node has been asked to move its data to etcd.
func (m Membership) MustGrow() bool { return !m.Replicated && m.Grow != "" && m.Grow != m.Declined }

// Learn takes in a copy of the record, and reports false if a newer one has been seen.
// The revisions of two epochs say nothing about each other.
func (m *Membership) Learn(r Record) bool {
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
	m.Shared, m.Servers, m.Grow, m.ClearUntil, m.Revision, m.Seen = r.Shared, r.Servers, r.Grow, r.ClearUntil, r.Revision, r.Epoch
	if r.Epoch.Number == m.Epoch && cmp.Or(m.EpochID, r.Epoch.ID) == r.Epoch.ID {
		m.EpochID, m.Former = r.Epoch.ID, r.Former
	}
	return true
}

// JudgeByAPI says why the named node no longer belongs, if the view shows that.
// A label is too easily changed to stop a voter, which the datastore judges.
func (m Membership) JudgeByAPI(name string, votes bool, v View) *problem.Problem {
	switch n, _ := v.Node(name); {
	case v.struck(name, m.Instance):
		return ousted(CodeRemoved, "this node has been removed from its cluster")
	case !votes && n.Instance != "" && n.Instance != m.Instance:
		return ousted(CodeRemoved, "another host has taken this node's place in its cluster")
	}
	return nil
}

// JudgeByDatastore is JudgeByAPI for what the datastore's members say.
func (m Membership) JudgeByDatastore(s etcd.Survey) *problem.Problem {
	_, listed := s.Member(m.Member)
	switch {
	case s.Epoch > m.Epoch:
		return ousted(CodeSuperseded, fmt.Sprintf("the cluster has gone on without this node: it is in epoch %d, and this node in %d", s.Epoch, m.Epoch))
	case s.Agreed && m.SharesEpoch(s) && m.Member != 0 && !m.Learner && !listed:
		return Expelled()
	}
	return nil
}

// Expelled is the verdict on a node whose member the datastore no longer has.
func Expelled() *problem.Problem {
	return ousted(CodeRemoved, "this node has been removed from its cluster's datastore")
}

// Outvoted is the verdict on a node that has given up its copy of the data to go
// on alone, and finds that the others have a quorum after all.
func Outvoted() *problem.Problem {
	return ousted(CodeSuperseded, "the other voters came back before this node's recovery was done, and have gone on without it")
}

func ousted(code problem.Code, message string) *problem.Problem {
	return failure(code, message, "It has stopped serving. Its data is untouched.",
		"join it again with 'kubetend up --join TOKEN', or let it stand alone with 'kubetend leave'")
}
