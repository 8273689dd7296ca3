package clustersync

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// controller does one duty. All of it must be safe to do twice.
type controller struct {
	name string
	// votersOnly keeps it from workers.
	votersOnly bool
	// needsQuorum has it run only on a member that has seen its cluster, and while that can take writes.
	needsQuorum bool
	// reconcile is called at the start and after each change of the cluster. It returns how soon it is to be called without one, or zero.
	reconcile func(context.Context, round) (again time.Duration, err error)
}

// round is what a controller knows each time that it runs.
type round struct {
	*member.Member
	state state.State
	sight
	// api is set for a controller that needs a quorum.
	api *kube.Connection
}

// sight is the cluster as it was last seen.
type sight struct {
	view cluster.View
	// unseen says why the view is empty.
	unseen error
	// survey is nil on a node that has nobody to ask, or no right to.
	survey *etcd.Survey
	leads  bool
}

// controllers lists those that run on every node. Each call makes new ones, as they remember what they have done.
func (m *manager) controllers() []controller {
	return []controller{
		{name: "record", reconcile: m.followRecord},
		{name: "quorum", reconcile: (&quorumWatch{manager: m}).reconcile},
		{name: "anchor", reconcile: keepAnchor},
		{name: "node", needsQuorum: true, reconcile: new(nodeKeeper).reconcile},
		{name: "upgrade", needsQuorum: true, reconcile: m.followUpgrade},
		{name: "election", votersOnly: true, needsQuorum: true, reconcile: (&election{manager: m}).reconcile},
	}
}

// leaderControllers lists those that run on one control plane, for as long as that holds the Lease.
func leaderControllers() []controller {
	return []controller{
		{name: "requests", needsQuorum: true, reconcile: new(requestServer).reconcile},
		{name: "names", needsQuorum: true, reconcile: new(nameFreer).reconcile},
		{name: "dns", needsQuorum: true, reconcile: new(dnsSpreader).reconcile},
	}
}

// inCompany returns the pause of a controller that has to notice what no change of the API tells of.
func (r round) inCompany() time.Duration {
	switch {
	case r.state.Node.Stage != state.Member:
		return busyRound
	case r.Node.Cluster.Others:
		return calmRound
	}
	return 0
}
