package etcd

import (
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The changes in this file go to a member that the survey found in a quorum.

func (c *Client) change(ctx context.Context, s Survey, do func(context.Context, *clientv3.Client) error) error {
	if !s.Agreed {
		return errors.Join(errors.New("etcd has no quorum"), s.Silence)
	}
	return c.call(ctx, s.source, changeTimeout, do)
}

// AddLearner adds this node as a member that does not vote, and so cannot cost
// the cluster its quorum. etcd takes one learner at a time.
func (c *Client) AddLearner(ctx context.Context, s Survey) error {
	return c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		_, err := member.MemberAddAsLearner(ctx, []string{c.access.PeerURL})
		return err
	})
}

// Promote gives a learner its vote. It fails until the learner has caught up.
func (c *Client) Promote(ctx context.Context, s Survey, id uint64) error {
	return c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		_, err := member.MemberPromote(ctx, id)
		return err
	})
}

// Remove removes a member. A leader first transfers its leadership, which avoids an election.
func (c *Client) Remove(ctx context.Context, s Survey, leaving Member) error {
	successor, ok := s.Find(func(m Member) bool { return m.ID != leaving.ID && m.Up && !m.Learner })
	if !ok {
		return errors.New("no other voter is up")
	}
	if s.leader == leaving.ID && leaving.Up {
		err := c.call(ctx, leaving.URL, changeTimeout, func(ctx context.Context, member *clientv3.Client) error {
			_, err := member.MoveLeader(ctx, successor.ID)
			return err
		})
		if err != nil {
			return err
		}
	}
	s.source = successor.URL
	return c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		_, err := member.MemberRemove(ctx, leaving.ID)
		return err
	})
}

// Introduce returns the ID of this node's member, and updates its peer URL in the member list,
// because etcd reads that flag only at its first start.
func (c *Client) Introduce(ctx context.Context) (id uint64, err error) {
	err = c.call(ctx, c.access.Local, changeTimeout, func(ctx context.Context, member *clientv3.Client) error {
		list, err := member.MemberList(ctx)
		if err != nil {
			return err
		}
		id = list.Header.MemberId
		for _, m := range list.Members {
			if m.ID == id && first(m.PeerURLs) != c.access.PeerURL {
				_, err = member.MemberUpdate(ctx, id, []string{c.access.PeerURL})
			}
		}
		return err
	})
	return id, err
}

// Move sets a member's peer URL to this node's.
func (c *Client) Move(ctx context.Context, s Survey, id uint64) error {
	return c.change(ctx, s, func(ctx context.Context, member *clientv3.Client) error {
		_, err := member.MemberUpdate(ctx, id, []string{c.access.PeerURL})
		return err
	})
}
