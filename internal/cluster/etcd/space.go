package etcd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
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

// DefaultQuota is etcd's own, and LargestQuota the most that its makers advise.
const (
	DefaultQuota = 2 << 30
	LargestQuota = 8 << 30
)

// Space is a member's use of its quota, in bytes.
type Space struct {
	// InUse is what the database would take if it were defragmented.
	InUse int64
	// Quota is zero for an etcd before 3.6, which does not tell.
	Quota int64
}

// Crowded reports whether the keys themselves take so much that the quota would soon be reached again.
func (s Space) Crowded() bool { return s.Quota > 0 && s.InUse > s.Quota/4*3 }

// Compact drops the history, by way of the member at a URL.
func (c *Client) Compact(ctx context.Context, url string) error {
	err := c.call(ctx, url, defragmentTimeout, func(ctx context.Context, member *clientv3.Client) error {
		now, err := member.Get(ctx, epochKey)
		if err != nil {
			return err
		}
		if _, err := member.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
		// Pages count as free only after the next commit, which hashing forces.
		if _, err := member.HashKV(ctx, url, 0); !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("compact etcd: %w", err)
	}
	return nil
}

// SpaceAt asks the member at a URL for its use of its quota.
func (c *Client) SpaceAt(ctx context.Context, url string) (space Space, err error) {
	err = c.call(ctx, url, askTimeout, func(ctx context.Context, member *clientv3.Client) error {
		status, err := member.Status(ctx, url)
		if err == nil {
			space = Space{status.DbSizeInUse, status.DbSizeQuota}
		}
		return err
	})
	return space, err
}

// Quota returns the local member's quota from its metrics, or zero.
func (a Access) Quota(ctx context.Context) int64 {
	client := a.metrics()
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.MetricsURL+"/metrics", http.NoBody)
	if err != nil {
		return 0
	}
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	var quota float64
	for lines := bufio.NewScanner(response.Body); quota == 0 && lines.Scan(); {
		_, _ = fmt.Sscanf(lines.Text(), "etcd_server_quota_backend_bytes %g", &quota) // Most lines are others.
	}
	return int64(quota)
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
