package cluster

import (
	"maps"
	"net/url"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/config"
)

// MemberStatus lists a cluster's members, and how many failures the cluster tolerates.
type MemberStatus struct {
	ID string `json:"id"`
	// Epoch counts how often quorum has been recovered. Workers do not know it.
	Epoch    int `json:"epoch"`
	Voters   int `json:"voters"`
	VotersUp int `json:"votersUp"`
	// Tolerates is how many more voters can fail.
	Tolerates int      `json:"tolerates"`
	Members   []Member `json:"members"`
	Lock      Lock     `json:"turn,omitzero"`

	quorum etcd.Quorum
}

// Member is one node in a [MemberStatus].
type Member struct {
	Name    string      `json:"name"`
	Role    config.Role `json:"role"`
	Address string      `json:"address,omitempty"`
	Version string      `json:"version,omitempty"`
	// Ready is the Node's condition.
	Ready bool `json:"ready"`
	// Datastore is voter, learner or empty, and DatastoreUp whether it answers.
	Datastore   string   `json:"datastore,omitempty"`
	DatastoreUp bool     `json:"datastoreUp,omitempty"`
	Upgrade     Progress `json:"upgrade,omitzero"`
}

// NewMemberStatus combines the API's view with the datastore's survey. A worker cannot ask the
// datastore, so it passes nil, and a voter counts as up if its Node is Ready.
func NewMemberStatus(v View, s *etcd.Survey) MemberStatus {
	members := map[string]Member{}
	for _, n := range v.Nodes {
		m := Member{Name: n.Name, Role: n.Role, Version: n.Version, Ready: n.Ready, Upgrade: n.Upgrade}
		if len(n.Addresses) > 0 {
			m.Address = n.Addresses[0].String()
		}
		members[n.Name] = m
	}
	if s == nil || s.Members == nil {
		s = surveyFromRecord(v, s)
	}
	for _, e := range s.Members {
		name := e.String()
		m, known := members[name]
		if !known {
			m = Member{Name: name, Role: config.ControlPlane, Address: hostOf(e.PeerURL)}
		}
		if m.Datastore, m.DatastoreUp = "voter", e.Up; e.Learner {
			m.Datastore = "learner"
		}
		members[name] = m
	}
	q := s.Quorum()
	r := MemberStatus{ID: v.ID, Epoch: s.Epoch, Voters: q.Voters, VotersUp: q.Up(), Tolerates: q.Tolerates(), Lock: v.Lock, quorum: q, Members: []Member{}}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		r.Members = append(r.Members, members[name])
	}
	return r
}

// surveyFromRecord builds a survey from the servers in the record, for use when there is no member list.
func surveyFromRecord(v View, silent *etcd.Survey) *etcd.Survey {
	s := &etcd.Survey{}
	if silent != nil {
		s.Epoch = silent.Epoch
	}
	for _, name := range slices.Sorted(maps.Keys(v.Servers)) {
		n, _ := v.Node(name)
		s.Members = append(s.Members, etcd.Member{Name: name, PeerURL: v.Servers[name].Datastore, Up: silent == nil && n.Ready})
	}
	return s
}

func hostOf(address string) string {
	if u, err := url.Parse(address); err == nil {
		return u.Hostname()
	}
	return ""
}

// Problems reports a lost quorum, a voter that is down, or a cluster of only two voters.
func (r MemberStatus) Problems() problem.List {
	switch q := r.quorum; {
	case q.Voters < 2:
		return nil
	case !q.Holds():
		return problem.List{*NoQuorum(q)}
	case len(q.Down) > 0:
		return problem.List{*failure(CodeVoterDown, "a voter is down: "+q.String(), "",
			"bring it back; if it is gone for good, run 'kubetend member remove "+q.Down[0]+"'")}
	case q.Voters == 2:
		return problem.List{*failure(CodeTwoVoters, "two voters are not HA: the cluster stops if either fails", "",
			"join a third control plane, which can be a small host with role: tie-breaker")}
	}
	return nil
}
