package clustersync

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/state"
)

// quorumWatch asks the voters how they are, and stops a node that its cluster no longer has.
type quorumWatch struct {
	manager *manager
	peers   *etcd.Client
}

func (q *quorumWatch) reconcile(ctx context.Context, r round) (time.Duration, error) {
	if r.unseen != nil {
		r.view.Record = cluster.Record{ID: r.Node.Cluster.ID, Servers: r.Node.Cluster.Servers}
	}
	if r.survey = q.survey(ctx, r); ctx.Err() != nil {
		return 0, nil
	}
	if r.unseen == nil || r.survey != nil {
		members := cluster.NewMemberStatus(r.view, r.survey)
		members.Epoch = r.Node.Cluster.Epoch
		r.Status.SetMembers(r.Node.Cluster.Instance, members)
	}
	if verdict := judge(ctx, r); verdict != nil {
		defer r.Status.RequestJob()
		return 0, r.Remember(func(m *state.Membership) { m.Removed = verdict })
	}
	q.manager.see(false, func(s *sight) { s.survey = r.survey })
	return r.inCompany(), nil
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

// judge says why a member no longer belongs.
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
	// The view may lag, and this is too grave to take from it. A failure leaves it to the next round.
	return r.AskAnyAPI(ctx)
}
