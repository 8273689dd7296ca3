package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// These keys are stored directly in etcd, so that they can be read while no API server runs.
const (
	ownPrefix = "/kubetend/"
	// epochKey counts how often quorum was forced or a backup restored.
	epochKey = ownPrefix + "epoch"
	// epochIDKey tells apart two such recoveries that have come to the same count.
	epochIDKey  = ownPrefix + "epoch-id"
	recoveryKey = ownPrefix + "recovery"
)

// Member is one member as a survey found it.
type Member struct {
	ID uint64
	// Name and URL are empty until the member has started once.
	Name, URL string
	PeerURL   string
	Learner   bool
	// Up means that the member itself answered.
	Up bool
	// Version is the member's etcd version, and Storage the version of its data (from etcd 3.6 on). Both
	// are set only if the member is up.
	Version, Storage string
}

func (m Member) String() string { return cmp.Or(m.Name, m.PeerURL) }

// Survey is what the members that answered know.
type Survey struct {
	// Members is the member list from the best answer. It is empty if no member answered.
	Members []Member
	Epoch   int
	EpochID string
	// Recovery is the most recently announced recovery.
	Recovery Recovery
	// Agreed means that a quorum has confirmed the list.
	Agreed bool
	// Silence says why members did not answer.
	Silence error

	source string // the URL of the member whose list it is
	leader uint64
}

// answer is what one member knows.
type answer struct {
	url      string
	err      error
	status   *clientv3.StatusResponse
	members  []*etcdserverpb.Member
	epoch    int
	epochID  string
	recovery Recovery
	agreed   bool
}

// Survey asks the members at the URLs, and then any other members that they list.
func (c *Client) Survey(ctx context.Context, urls []string) Survey {
	answers := c.askAll(ctx, urls)
	var more []string
	for _, m := range best(answers).members {
		answered := slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil && a.status.Header.MemberId == m.ID })
		if !answered && len(m.ClientURLs) > 0 && !slices.Contains(urls, m.ClientURLs[0]) {
			more = append(more, m.ClientURLs[0])
		}
	}
	s := summarise(append(answers, c.askAll(ctx, more)...))
	for i, m := range s.Members {
		if at := strings.LastIndex(m.Name, "-"); c.access.Tagged && at > 0 {
			s.Members[i].Name = m.Name[:at]
		}
	}
	return s
}

func (c *Client) askAll(ctx context.Context, urls []string) []answer {
	answers := make([]answer, len(urls))
	var wg sync.WaitGroup
	for i, url := range urls {
		wg.Go(func() { answers[i] = c.ask(ctx, url) })
	}
	wg.Wait()
	return answers
}

func (c *Client) ask(ctx context.Context, url string) answer {
	a := answer{url: url}
	a.err = c.call(ctx, url, askTimeout, func(ctx context.Context, member *clientv3.Client) error {
		status, err := member.Status(ctx, url)
		if a.status = status; err != nil || status.IsLearner {
			return err
		}
		if err := a.readOwnKeys(ctx, member); err != nil {
			return err
		}
		list, err := member.MemberList(ctx, clientv3.WithSerializable())
		if err != nil {
			return err
		}
		a.members = list.Members
		if status.Leader != 0 {
			// Failing this only shows that the member has no quorum.
			if list, err := member.MemberList(ctx); err == nil {
				a.members, a.agreed = list.Members, true
			}
		}
		return nil
	})
	return a
}

func (a *answer) readOwnKeys(ctx context.Context, member *clientv3.Client) error {
	stored, err := member.Get(ctx, ownPrefix, clientv3.WithPrefix(), clientv3.WithSerializable())
	if err != nil {
		return err
	}
	for _, kv := range stored.Kvs {
		switch string(kv.Key) {
		case epochKey:
			if a.epoch, err = strconv.Atoi(string(kv.Value)); err != nil {
				return fmt.Errorf("read %s: %w", epochKey, err)
			}
		case epochIDKey:
			a.epochID = string(kv.Value)
		case recoveryKey:
			a.recovery = parseRecovery(kv.Value)
		}
	}
	return nil
}

// best prefers a newer epoch, and within it an answer that a quorum confirmed.
func best(answers []answer) answer {
	var found answer
	for _, a := range answers {
		if a.err == nil && a.members != nil && (found.members == nil || a.epoch > found.epoch || a.epoch == found.epoch && a.agreed && !found.agreed) {
			found = a
		}
	}
	return found
}

func summarise(answers []answer) Survey {
	top := best(answers)
	s := Survey{Epoch: top.epoch, EpochID: top.epochID, Recovery: top.recovery, Agreed: top.agreed, source: top.url, leader: (*etcdserverpb.StatusResponse)(top.status).GetLeader()}
	for _, a := range answers {
		s.Silence = errors.Join(s.Silence, a.err)
	}
	for _, m := range top.members {
		member := Member{ID: m.ID, Name: m.Name, URL: first(m.ClientURLs), PeerURL: first(m.PeerURLs), Learner: m.IsLearner}
		for _, a := range answers {
			if a.err == nil && a.status.Header.MemberId == m.ID && a.status.Header.ClusterId == top.status.Header.ClusterId {
				member.Up, member.Version, member.Storage = true, a.status.Version, a.status.StorageVersion
			}
		}
		s.Members = append(s.Members, member)
	}
	slices.SortFunc(s.Members, func(a, b Member) int { return cmp.Compare(a.String(), b.String()) })
	return s
}

func first(urls []string) string {
	if len(urls) == 0 {
		return ""
	}
	return urls[0]
}

// Find returns the first member that fits.
func (s Survey) Find(fits func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(s.Members, fits); i >= 0 {
		return s.Members[i], true
	}
	return Member{}, false
}

// Member returns the member with the ID.
func (s Survey) Member(id uint64) (Member, bool) {
	return s.Find(func(m Member) bool { return m.ID == id })
}

// Quorum counts the voters.
func (s Survey) Quorum() Quorum {
	var q Quorum
	for _, m := range s.Members {
		if !m.Learner {
			q.Voters++
			if !m.Up {
				q.Down = append(q.Down, m.String())
			}
		}
	}
	return q
}
