package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/kubetend/kubetend/internal/engine/health"
)

const defragmentTimeout = 10 * time.Minute

// Full reports whether, according to the local member, any member has reached its quota. The cluster
// then accepts no writes.
func (a Access) Full(ctx context.Context) bool {
	client := a.metrics()
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// This needs neither a handshake nor a quorum.
	err := health.Get(ctx, client, a.MetricsURL+"/health?serializable=true")
	return err != nil && strings.Contains(err.Error(), "NOSPACE")
}

// Leads reports whether a member is the leader.
func (s Survey) Leads(id uint64) bool { return s.leader == id }

// Reclaim compacts the history, defragments the members one at a time, and clears the NOSPACE
// alarms. It returns the size of the largest database afterwards.
func (c *Client) Reclaim(ctx context.Context, s Survey) (size int64, err error) {
	var revision int64
	err = c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		now, err := member.Get(ctx, epochKey)
		if err == nil {
			revision = now.Header.Revision
		}
		return err
	})
	for _, m := range s.Members {
		if err != nil || !m.Up || m.Learner {
			continue
		}
		err = c.call(ctx, m.URL, defragmentTimeout, func(ctx context.Context, member *clientv3.Client) error {
			// Compact waits only for the member that receives it, so send it to each member.
			if _, err := member.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
				return err
			}
			if _, err := member.Defragment(ctx, m.URL); err != nil {
				return err
			}
			// Make sure that this member is back in the quorum before the next one pauses.
			if _, err := member.Get(ctx, epochKey); err != nil {
				return err
			}
			status, err := member.Status(ctx, m.URL)
			if err == nil {
				size = max(size, status.DbSize)
			}
			return err
		})
	}
	if err != nil {
		return 0, fmt.Errorf("reclaim etcd's space: %w", err)
	}
	return size, c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		alarms, err := member.AlarmList(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range alarms.Alarms {
			if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE && err == nil {
				_, err = member.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
			}
		}
		return err
	})
}
