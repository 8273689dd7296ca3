package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	kruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
)

// replica is one copy of a cluster's data: a member's, a snapshot, or the database of a lone k3s.
type replica struct {
	// cluster and member are etcd's IDs.
	cluster, member uint64
	data            *contents
}

// contents is the data at one index of the log. It is never changed once it has been committed.
type contents struct {
	index, revision int64
	members         []peer
	// format is the oldest minor version of etcd that can open it.
	format  string
	objects map[objectKey]kruntime.Object
	// changes has the last revision of each resource.
	changes map[string]int64
	keys    map[string]keyValue
	// lineage names the data's history, which begins anew where an operator has accepted a loss. writes counts the workload's.
	lineage string
	writes  int
}

type peer struct {
	id                 uint64
	name, url, peerURL string
	learner            bool
}

type keyValue struct {
	value    []byte
	revision int64
}

func (c *contents) find(id uint64) int {
	return slices.IndexFunc(c.members, func(p peer) bool { return p.id == id })
}

func (c *contents) next() *contents {
	n := *c
	n.index, n.members = c.index+1, slices.Clone(c.members)
	return &n
}

func (c *contents) setKey(key string, value []byte) {
	c.revision, c.keys = c.revision+1, maps.Clone(c.keys)
	if delete(c.keys, key); value != nil {
		c.keys[key] = keyValue{value, c.revision}
	}
}

// addReplica returns the content of the file that stands for it.
func (w *world) addReplica(r replica) []byte {
	w.replicas = append(w.replicas, r)
	return encode(len(w.replicas) - 1)
}

// loneReplica is the only member of a new etcd with the data of an old one, or with none.
func (w *world) loneReplica(from *contents, self peer) replica {
	data := &contents{lineage: fmt.Sprint("founded ", w.nextSerial()), revision: 1, objects: map[objectKey]kruntime.Object{}, changes: map[string]int64{}, keys: map[string]keyValue{}}
	if from != nil {
		data = from.next()
	}
	self.id = w.nextSerial()
	data.members = []peer{self}
	return replica{w.nextSerial(), self.id, data}
}

// group is the running members that one of them can reach, with the newest data that any of them has.
type group struct {
	hosts  []*machine
	data   *contents
	self   uint64
	quorum bool
}

// replicaOf returns the copy that a host's datastore has open, or nil.
func (w *world) replicaOf(h *machine) *replica {
	if pod := h.pods[etcdPod]; pod.up() {
		return &w.replicas[pod.replica]
	}
	return nil
}

// groupOf also lets the members catch up, if they have a quorum. Each commit reaches all of a
// quorum, so the newest data within the next quorum has every commit.
func (w *world) groupOf(h *machine) (g group) {
	own := w.replicaOf(h)
	if own == nil {
		return g
	}
	g.data, g.self = own.data, own.member
	for _, other := range w.hosts {
		if r := w.replicaOf(other); r != nil && r.cluster == own.cluster && reaches(h, other) {
			if g.hosts = append(g.hosts, other); r.data.index > g.data.index {
				g.data = r.data
			}
		}
	}
	g.hosts = slices.DeleteFunc(g.hosts, func(other *machine) bool { return g.data.find(w.replicaOf(other).member) < 0 })
	if g.quorum = g.data.find(own.member) >= 0 && w.hasQuorum(g.hosts, g.data); g.quorum {
		w.commit(g, g.data)
	}
	return g
}

func (w *world) hasQuorum(hosts []*machine, data *contents) bool {
	voters, up := w.votes(hosts, data)
	return up > voters/2
}

func (w *world) votes(hosts []*machine, data *contents) (voters, up int) {
	for _, m := range data.members {
		if m.learner {
			continue
		}
		if voters++; w.hostOf(hosts, m.id) != nil {
			up++
		}
	}
	return voters, up
}

func (w *world) hostOf(hosts []*machine, member uint64) *machine {
	if at := slices.IndexFunc(hosts, func(h *machine) bool { return w.replicaOf(h).member == member }); at >= 0 {
		return hosts[at]
	}
	return nil
}

func (w *world) commit(g group, data *contents) {
	for _, h := range g.hosts {
		w.replicaOf(h).data = data
	}
}

// update commits a change, unless that fails.
func (w *world) update(g group, change func(*contents) error) error {
	if !g.quorum {
		return errSilent
	}
	data := g.data.next()
	if err := change(data); err != nil {
		return err
	}
	w.commit(g, data)
	w.wake()
	return nil
}

// openDatastore does what etcd does at its start. It returns the index of its replica, or why it exits.
func (w *world) openDatastore(h *machine, m manifest) (int, error) {
	file := databaseOf(m.Replicated)
	if !h.disk.exists(file) {
		r, err := w.newMember(h, m)
		if err != nil {
			return 0, err
		}
		h.disk.put(file, w.addReplica(r))
	}
	index, ok := decode[int](h.disk.read(file))
	switch {
	case !ok:
		return 0, errors.New("raft log corrupted")
	case w.replicas[index].data.find(w.replicas[index].member) < 0:
		return 0, errors.New("the member has been permanently removed from the cluster")
	case m.Replicated && etcd.Crosses(m.Etcd, w.replicas[index].data.format):
		return 0, errors.New("the data is of a newer version")
	}
	return index, nil
}

// newMember takes the place that has been made for it. Only k3s founds a cluster unasked.
func (w *world) newMember(h *machine, m manifest) (replica, error) {
	if m.MayFound {
		w.checkFounding(h)
		return w.loneReplica(nil, m.self()), nil
	}
	for _, other := range w.hosts {
		g := w.groupOf(other)
		if !g.quorum || !reaches(h, other) || other.pods[etcdPod].manifest.CA != m.CA {
			continue
		}
		if at := slices.IndexFunc(g.data.members, func(p peer) bool { return p.peerURL == m.PeerURL && p.name == "" }); at >= 0 {
			err := w.update(g, func(c *contents) error { c.members[at].name, c.members[at].url = m.Name, m.URL; return nil })
			return replica{w.replicaOf(other).cluster, g.data.members[at].id, w.replicaOf(other).data}, err
		}
	}
	return replica{}, errors.New("cannot fetch cluster info from peer urls")
}

// tendDatastore does what a running etcd does by itself, and says why it exits.
func (w *world) tendDatastore(h *machine, m manifest) error {
	g := w.groupOf(h)
	own := g.data.find(g.self)
	switch {
	case own < 0:
		w.replicaOf(h).data = g.data
		return errors.New("the member has been permanently removed from the cluster")
	case !g.quorum:
	case m.PromotesItself && g.data.members[own].learner:
		return w.update(g, func(c *contents) error { c.members[own].learner = false; return nil })
	case g.data.format != m.Etcd && len(g.hosts) == len(g.data.members) && !slices.ContainsFunc(g.hosts, func(o *machine) bool { return o.pods[etcdPod].manifest.Etcd != m.Etcd }):
		return w.update(g, func(c *contents) error { c.format = m.Etcd; return nil })
	}
	return nil
}
