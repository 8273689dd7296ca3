package checks

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// This file keeps etcd within its quota.

func (c *checker) findFullDatastore(ctx context.Context) error {
	if m := c.Current(); !m.HasEtcd() || !m.Driver.Datastore(m.Node).Full(ctx) {
		return nil
	}
	return &problem.Problem{
		Code: CodeDatastoreFull, Severity: problem.Error, Message: "etcd has reached its quota, and takes no writes",
		Remedy: "kubetend compacts old revisions, and raises the quota as far as the disk allows; beyond that, make room on the disk or delete objects",
	}
}

// quotaRepair is the repair of a full etcd.
type quotaRepair struct {
	*checker
	compacted time.Time
}

// repair raises this member's quota if compacting is not enough. The rest is done only on the node
// of etcd's leader. The disruption lock would also do, but a full etcd accepts no write to it.
func (q *quotaRepair) repair(ctx context.Context) (string, error) {
	m := q.Current()
	d := m.Datastore()
	defer d.Close()
	s := d.SurveyAll(ctx)
	if !s.Agreed {
		return "", upkeep.HeldError("etcd has no quorum")
	}
	// A repair that is held back is tried again within seconds.
	if time.Since(q.compacted) > time.Minute {
		if err := d.Compact(ctx, d.Local); err != nil {
			return "", err
		}
		q.compacted = time.Now()
	}
	own, err := d.SpaceAt(ctx, d.Local)
	if err != nil {
		return "", err
	}
	own.Quota = cmp.Or(own.Quota, d.Quota(ctx))
	// The members restart in the order of their IDs. The leader lifts the alarm last, as that is how the others know of it.
	for _, peer := range s.Members {
		if peer.ID == m.Node.Cluster.Member || own.Crowded() && peer.ID > m.Node.Cluster.Member || !peer.Up {
			continue
		}
		if theirs, _ := d.SpaceAt(ctx, peer.URL); theirs.Crowded() {
			return "", upkeep.HeldError(peer.String() + " has yet to raise its quota")
		}
	}
	switch quorum := s.Quorum(); {
	case own.Crowded() && len(quorum.Down) > 0 && quorum.Tolerates() == 0:
		return "", upkeep.HeldError("restarting this member would break the quorum")
	case own.Crowded():
		return q.raiseQuota(ctx, m, own)
	case !s.Leads(m.Node.Cluster.Member):
		return "", upkeep.HeldError("only the node of etcd's leader makes this repair")
	}
	q.compacted = time.Time{}
	size, err := d.Reclaim(ctx, s)
	return fmt.Sprintf("compacted, defragmented each member in turn to %d MiB, and lifted the alarm", size>>20), err
}

func (c *checker) raiseQuota(ctx context.Context, m *member.Member, space etcd.Space) (string, error) {
	disk, err := c.Storage.DiskOf(m.Driver.Store(m.Node).Folder())
	if err != nil {
		return "", err
	}
	// Defragmenting takes room for a second copy of the database, and so does a backup.
	space.Quota = min(2*max(space.Quota, space.InUse), etcd.LargestQuota, (space.InUse+int64(disk.Free))/3)
	if space.Crowded() || space.Quota == 0 {
		return "", upkeep.HeldError("the objects themselves fill etcd, and neither the disk nor etcd has room for a larger quota")
	}
	if err := c.Repairs.Allow(repair.Quota); err != nil {
		return "", err
	}
	if err := m.Remember(func(membership *state.Membership) { membership.Quota = max(membership.Quota, space.Quota) }); err != nil {
		return "", err
	}
	return fmt.Sprintf("raised the quota to %d MiB, as compacting has not freed enough", space.Quota>>20), c.Repairs.Ask(ctx, repair.Quota)
}
