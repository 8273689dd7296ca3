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

	"github.com/kubetend/kubetend/internal/health"
)

const defragmentTimeout = 10 * time.Minute

// Full reports whether the own member says that one has reached its quota, so that none takes writes.
func (a Access) Full(ctx context.Context) bool {
	client := health.NewClient(nil)
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// This needs neither a handshake nor a quorum.
	err := health.Get(ctx, client, a.MetricsURL+"/health?serializable=true")
	return err != nil && strings.Contains(err.Error(), "NOSPACE")
}

// Leads reports whether a member is the leader.
func (s Survey) Leads(id uint64) bool { return s.leader == id }

// Reclaim drops the history, has one member after the other give back the space,
// and lifts the alarms. It returns the size of the largest database afterwards.
func (c *Client) Reclaim(ctx context.Context, s Survey) (size int64, err error) {
	err = c.call(ctx, s.source, defragmentTimeout, func(ctx context.Context, member *clientv3.Client) error {
		now, err := member.Get(ctx, epochKey)
		if err == nil {
			_, err = member.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical())
		}
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	for _, m := range s.Members {
		if err != nil || !m.Up || m.Learner {
			continue
		}
		err = c.call(ctx, m.URL, defragmentTimeout, func(ctx context.Context, member *clientv3.Client) error {
			if _, err := member.Defragment(ctx, m.URL); err != nil {
				return err
			}
			// It is back in the quorum before the next one pauses.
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
