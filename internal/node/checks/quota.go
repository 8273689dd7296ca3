package checks

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/distro"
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

// reclaimSpace raises this member's quota if compacting is not enough. The rest is done only on the node
// of etcd's leader. The disruption lock would also do, but a full etcd accepts no write to it.
func (c *checker) reclaimSpace(ctx context.Context) (string, error) {
	m := c.Current()
	d := m.Datastore()
	defer d.Close()
	s := d.SurveyAll(ctx)
	if !s.Agreed {
		return "", upkeep.HeldError("etcd has no quorum")
	}
	space, err := d.Compact(ctx, d.Local)
	if err != nil {
		return "", err
	}
	configured, _ := strconv.ParseInt(m.Node.Config.Components.Etcd.Args[distro.QuotaFlag], 10, 64)
	if space.Quota = cmp.Or(space.Quota, max(m.Node.Cluster.Quota, cmp.Or(configured, etcd.DefaultQuota))); space.Crowded() {
		return c.raiseQuota(ctx, m, space)
	}
	if !s.Leads(m.Node.Cluster.Member) {
		return "", upkeep.HeldError("only the node of etcd's leader makes this repair")
	}
	// The alarm is how the other members know that they have to raise theirs.
	for _, peer := range s.Members {
		if peer.Up && peer.ID != m.Node.Cluster.Member {
			if theirs, _ := d.Compact(ctx, peer.URL); theirs.Crowded() {
				return "", upkeep.HeldError(peer.String() + " has yet to raise its quota")
			}
		}
	}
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
