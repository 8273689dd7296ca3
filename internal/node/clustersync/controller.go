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

// controller is one reconcile loop. Its work must be idempotent.
type controller struct {
	name string
	// votersOnly means that it does not run on workers.
	votersOnly bool
	// needsQuorum means that it runs only on a member that has a view of its
	// cluster, and only while the cluster accepts writes.
	needsQuorum bool
	// reconcile is called at the start and after each change in the cluster. It
	// returns how soon to call it again if nothing changes, or zero for never.
	reconcile func(context.Context, round) (again time.Duration, err error)
}

// round is the input to one call of reconcile.
type round struct {
	*member.Member
	state state.State
	observation
	// api is set for a controller that needs a quorum.
	api *kube.Connection
}

// observation is the cluster as it was last seen.
type observation struct {
	view cluster.View
	// viewErr says why the view is empty.
	viewErr error
	// survey is nil on a lone node, and on a node that runs no etcd member.
	survey *etcd.Survey
	leads  bool
}

// controllers lists the controllers that run on every node. They have state, so each call makes new ones.
func (m *manager) controllers() []controller {
	return []controller{
		{name: "record", reconcile: m.followRecord},
		{name: "quorum", reconcile: (&quorumWatch{manager: m}).reconcile},
		{name: "lost-record", votersOnly: true, reconcile: m.restoreRecord},
		{name: "api-proxy", reconcile: new(proxyGuide).reconcile},
		{name: "anchor", reconcile: keepAnchor},
		{name: "node", needsQuorum: true, reconcile: new(nodeKeeper).reconcile},
		{name: "upgrade", needsQuorum: true, reconcile: m.followUpgrade},
		{name: "election", votersOnly: true, needsQuorum: true, reconcile: (&election{manager: m}).reconcile},
	}
}

// leaderControllers lists the controllers that run only on the leader, while it holds the Lease.
func leaderControllers() []controller {
	return []controller{
		{name: "requests", needsQuorum: true, reconcile: new(requestServer).reconcile},
		{name: "names", needsQuorum: true, reconcile: new(nameFreer).reconcile},
		{name: "dns", needsQuorum: true, reconcile: new(dnsSpreader).reconcile},
	}
}

// pollInterval returns the interval for a controller that must notice changes
// which the watch does not report. It is zero on a lone member.
func (r round) pollInterval() time.Duration {
	switch {
	case r.state.Node.Stage != state.Member:
		return busyInterval
	case r.Node.Cluster.Others:
		return idleInterval
	}
	return 0
}
