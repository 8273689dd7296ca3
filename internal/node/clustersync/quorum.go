package clustersync

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// quorumWatch polls the voters' status, and stops a node that has been removed from its cluster.
type quorumWatch struct {
	manager *manager
	peers   *etcd.Client
}

func (q *quorumWatch) reconcile(ctx context.Context, r round) (time.Duration, error) {
	if r.viewErr != nil {
		r.view.Record = cluster.Record{ID: r.Node.Cluster.ID, Servers: r.Node.Cluster.Servers}
	}
	if r.survey = q.survey(ctx, r); ctx.Err() != nil {
		return 0, nil
	}
	if r.viewErr == nil || r.survey != nil {
		members := cluster.NewMemberStatus(r.view, r.survey)
		members.Epoch = r.Node.Cluster.Epoch
		r.Status.SetMembers(r.Node.Cluster.Instance, members)
	}
	if verdict := judge(ctx, r); verdict != nil {
		defer r.Status.RequestJob()
		return 0, r.Remember(func(m *state.Membership) { m.Removed = verdict })
	}
	q.manager.see(false, func(s *observation) { s.survey = r.survey })
	return r.pollInterval(), nil
}

func (q *quorumWatch) survey(ctx context.Context, r round) *etcd.Survey {
	if !r.HasEtcd() || !r.Node.Cluster.Others {
		return nil
	}
	if q.peers == nil {
		peers := etcd.NewClient(r.Driver.Datastore(r.Node))
		q.manager.running.Go(func() { <-ctx.Done(); peers.Close() })
		q.peers = peers
	}
	return new(q.peers.Survey(ctx, r.DatastoreURLs()))
}

// judge returns why the node is no longer a member of its cluster, or nil.
func judge(ctx context.Context, r round) *problem.Problem {
	if r.state.Node.Stage != state.Member {
		return nil
	}
	if r.survey != nil {
		if verdict := cluster.JudgeByDatastore(r.Node.Cluster, *r.survey); verdict != nil {
			return verdict
		}
	}
	if r.JudgeByAPI(r.view) == nil {
		return nil
	}
	// The view may be stale, so confirm a removal with the API. If that fails, the next round retries.
	return r.AskAnyAPI(ctx)
}
