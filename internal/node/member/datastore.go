package member

import (
	"context"
	"fmt"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// Datastore is a client of the members of etcd, with the addresses that the node knows.
type Datastore struct {
	*etcd.Client
	etcd.Access
	// URLs lists the members' URLs, starting with the node's own.
	URLs []string
}

// HasEtcd reports whether the node runs a member of etcd.
func (m *Member) HasEtcd() bool {
	return m.Node.Config.Role.Votes() && m.Driver.Datastore(m.Node).Exists()
}

// Datastore returns a client that must be closed.
func (m *Member) Datastore() Datastore {
	access := m.Driver.Datastore(m.Node)
	return Datastore{etcd.NewClient(access), access, m.DatastoreURLs()}
}

// DatastoreURLs lists the node's own member first.
func (m *Member) DatastoreURLs() []string {
	urls := []string{m.Driver.Datastore(m.Node).Local}
	for _, server := range m.Servers() {
		urls = append(urls, server.Datastore)
	}
	return urls
}

// SurveyAll asks every member.
func (d Datastore) SurveyAll(ctx context.Context) etcd.Survey { return d.Survey(ctx, d.URLs) }

// Agreed returns a survey that a quorum has confirmed.
func (d Datastore) Agreed(ctx context.Context) (etcd.Survey, error) {
	s := d.SurveyAll(ctx)
	if s.Agreed {
		return s, nil
	}
	q := s.Quorum()
	if s.Members == nil {
		q = etcd.Quorum{Voters: len(d.URLs), Down: d.URLs}
	}
	lost := cluster.NoQuorum(q)
	if s.Silence != nil {
		lost.Evidence = s.Silence.Error()
	}
	return s, lost
}

// Own finds the node's own member in a survey, even before the node knows the member's ID.
func (d Datastore) Own(s etcd.Survey, m state.Membership) (etcd.Member, bool) {
	return s.Find(func(e etcd.Member) bool {
		// A distribution may add its member again, if the learner has been evicted.
		return e.ID == m.Member || e.PeerURL == d.PeerURL && (m.Member == 0 && e.Learner || m.Member != 0 && m.Learner)
	})
}

// InQuorum reports whether the node's own member answers, and is part of a quorum.
func (m *Member) InQuorum(ctx context.Context) bool {
	d := m.Datastore()
	defer d.Close()
	s := d.SurveyAll(ctx)
	own, _ := d.Own(s, m.Node.Cluster)
	return s.Agreed && own.Up
}

// CheckReplaceable fails unless the other voters are all up and form a quorum without this node.
func (m *Member) CheckReplaceable(ctx context.Context) error {
	d := m.Datastore()
	defer d.Close()
	membership := m.Node.Cluster
	s := d.Survey(ctx, d.URLs[1:])
	if verdict := cluster.JudgeByDatastore(membership, s); verdict != nil {
		return verdict
	}
	own, _ := s.Find(func(e etcd.Member) bool { return e.Name == m.Node.Config.Name })
	others := s.Quorum()
	if own.ID != 0 {
		others = others.Without(own)
	}
	if !s.Agreed || len(others.Down) > 0 || others.Up() < s.Quorum().Needed() {
		return fmt.Errorf("the other voters cannot do without this one: %s", s.Quorum())
	}
	return nil
}
