package state

import (
	"maps"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// Membership is what a node stores locally about its place in a cluster, so
// that it can start while no other node is reachable.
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
	// Moving means that the etcd member's address may differ from the one in the cluster's record.
	Moving bool `json:"moving,omitempty"`
	// Replicated means that the data is in etcd, where a distribution has the choice.
	Replicated bool `json:"replicated,omitempty"`
	// Declined is the value of Grow for which the move to etcd last failed.
	Declined string `json:"declined,omitempty"`

	// These are copies from the cluster.
	Shared     config.Shared `json:"shared,omitempty"`
	Servers    Servers       `json:"servers,omitempty"`
	Grow       string        `json:"grow,omitempty"`
	Revision   uint64        `json:"revision,omitempty"`
	ClearUntil time.Time     `json:"clearUntil,omitzero"`
	// Seen is the epoch that those copies are from, and Left is the ID of the previous epoch.
	Seen Epoch  `json:"seen,omitzero"`
	Left string `json:"left,omitempty"`
	// FormerAPIs has the last few addresses that each of those servers has had before, the newest first.
	FormerAPIs map[string][]string `json:"formerAPIs,omitempty"`
	// Quota is the size in bytes to which etcd's quota has been raised.
	Quota int64 `json:"quota,omitempty"`
	// Others means that the cluster has more nodes than this one.
	Others bool `json:"others,omitempty"`

	// Followed is the serial of the last upgrade target that the node has acted on, or found when it joined.
	Followed string `json:"followed,omitempty"`

	// Removed says why the node is no longer a member. Only a join or a leave clears it.
	Removed *problem.Problem `json:"ousted,omitempty"`
}

// Belongs reports whether the node is still a member, as far as it knows.
func (m Membership) Belongs() bool { return m.Removed == nil }

// keptAddresses is how many former addresses of a server are kept.
const keptAddresses = 4

// SetServers replaces the servers, and remembers the addresses that they have left. A server that goes
// back to one cannot tell a node that knows no other way to it.
func (m *Membership) SetServers(servers Servers) {
	former := map[string][]string{}
	for name, server := range servers {
		had := slices.DeleteFunc(slices.Concat([]string{m.Servers[name].API}, m.FormerAPIs[name]), func(api string) bool { return api == "" || api == server.API })
		if len(had) > 0 {
			former[name] = had[:min(len(had), keptAddresses)]
		}
	}
	m.Servers, m.FormerAPIs = servers, former
}

// FormerAPIsExcept lists the former addresses of the other servers.
func (m Membership) FormerAPIsExcept(name string) (addresses []string) {
	for _, key := range slices.Sorted(maps.Keys(m.FormerAPIs)) {
		if key != name {
			addresses = append(addresses, m.FormerAPIs[key]...)
		}
	}
	return addresses
}

// MustGrow reports whether the node has been asked to move its data to etcd.
func (m Membership) MustGrow() bool { return !m.Replicated && m.Grow != "" && m.Grow != m.Declined }

// Strangers lists the URLs of the former voters that are no longer in the cluster.
func (m Membership) Strangers() []string {
	return slices.DeleteFunc(slices.Clone(m.Former), func(url string) bool {
		return slices.ContainsFunc(m.Servers.Except(""), func(s Server) bool { return s.Datastore == url })
	})
}

// Epoch is the life of a cluster's data from one recovery or restore to the next.
type Epoch struct {
	Number int `json:"number"`
	// ID is unique, and sorts by the time at which the epoch began.
	ID string `json:"id"`
}

// Servers are the control planes by name, whether they are up or not.
type Servers map[string]Server

// Server says where a control plane listens.
type Server struct {
	API       string `json:"api"`       // host:port
	Datastore string `json:"datastore"` // a URL
}

// Except lists the other servers, in the order of their names.
func (s Servers) Except(name string) []Server {
	var others []Server
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if key != name {
			others = append(others, s[key])
		}
	}
	return others
}

// Replicated reports whether the cluster's data is in etcd, so that voters can join.
func (s Servers) Replicated() bool {
	return slices.ContainsFunc(s.Except(""), func(server Server) bool { return server.Datastore != "" })
}
