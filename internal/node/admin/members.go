package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// Why a member is not removed.
const (
	CodeNoSuchMember problem.Code = "no-such-member"
	CodeMemberAlive  problem.Code = "member-alive"
)

// Members asks the cluster who is in it. Without an API, a control plane still
// lists the voters.
func (a *Admin) Members(ctx context.Context) (cluster.MemberStatus, error) {
	m, err := a.InCluster(false)
	if err != nil {
		return cluster.MemberStatus{}, err
	}
	view := cluster.View{Record: cluster.Record{ID: m.Node.Cluster.ID, Servers: m.Node.Cluster.Servers}}
	api, err := m.AnyAPI(ctx)
	if err == nil {
		view, err = cluster.Look(ctx, api)
	}
	if !m.HasEtcd() {
		return cluster.NewMemberStatus(view, nil), err
	}
	d := m.Datastore()
	defer d.Close()
	s := d.SurveyAll(ctx)
	if !s.Agreed {
		err = nil
	}
	return cluster.NewMemberStatus(view, &s), err
}

// RemoveMember removes a dead node from the cluster, and reports whether it was still a
// member. A learner that has never started has no name, and is matched by its address.
func (a *Admin) RemoveMember(ctx context.Context, name string) (changed bool, err error) {
	m, err := a.InCluster(true)
	if err != nil {
		return false, err
	}
	d := m.Datastore()
	defer d.Close()
	var s etcd.Survey
	if d.Exists() {
		if s, err = d.Agreed(ctx); err != nil {
			return false, err
		}
	}
	_, api, err := a.writer(ctx)
	if err != nil {
		return false, err
	}
	view, err := cluster.Look(ctx, api)
	if err != nil {
		return false, err
	}
	node, hasNode := view.Node(name)
	_, isServer := view.Servers[name]
	voter, votes := s.Find(func(peer etcd.Member) bool {
		address, err := url.Parse(peer.PeerURL)
		return peer.String() == name || err == nil && peer.Name == "" && slices.Contains([]string{name, node.JoinedFrom}, address.Hostname())
	})

	alive := voter.Up || name == m.Node.Config.Name
	if votes {
		err = cluster.CheckRemoval(s.Quorum(), voter)
	} else if hasNode && !alive {
		alive, err = cluster.Alive(ctx, api, name, nil, operation.Progress(ctx))
	}
	switch {
	case err != nil:
		return false, err
	case alive:
		return false, &problem.Problem{
			Code: CodeMemberAlive, Severity: problem.Error,
			Message: fmt.Sprintf("%s is alive", name), Remedy: "run 'kubetend leave' or 'kubetend reset' on it, or switch it off first",
		}
	case !votes && !hasNode && !isServer && view.Lock.Holder != name:
		if freed, err := m.FreeName(ctx, api, name); freed || err != nil || view.HasRemoved(name) {
			return freed, err
		}
		return false, noSuchMember(name, cluster.NewMemberStatus(view, &s))
	}
	return true, m.WithAnyAPI(ctx, member.Briefly, func(api *kube.Connection) error {
		if votes {
			s, err := d.Agreed(ctx)
			if _, listed := s.Member(voter.ID); err == nil && listed {
				err = d.Remove(ctx, s, voter)
			}
			if err != nil {
				return err
			}
		}
		return cluster.Expel(ctx, api, name, node.Instance)
	})
}

func noSuchMember(name string, status cluster.MemberStatus) error {
	var names []string
	for _, m := range status.Members {
		names = append(names, m.Name)
	}
	remedy := "'kubetend member list' shows the members"
	if nearest := config.Closest(name, names); nearest != "" {
		remedy = fmt.Sprintf("did you mean %q? %s", nearest, remedy)
	}
	return &problem.Problem{Code: CodeNoSuchMember, Severity: problem.Error, Message: fmt.Sprintf("the cluster has no member named %q", name), Remedy: remedy}
}

// FindCluster uses a token to learn the current addresses of the control planes, and whether
// they have removed this node or diverged from it. It contacts them, so it may be slow.
func (a *Admin) FindCluster(ctx context.Context, text config.Secret) error {
	m, errMember := a.InCluster(false)
	t, err := token.Parse(string(text))
	if errMember != nil || err != nil || t.Cluster != m.Node.Cluster.ID {
		return nil //nolint:nilerr // The join reports these errors.
	}
	api, record, err := member.Contact(ctx, a.Dialer, t)
	if err != nil {
		return ctx.Err() // The node itself reports an unreachable cluster.
	}
	api.Close()
	membership, votes := m.Node.Cluster, m.Node.Config.Role.Votes()
	switch verdict, refusal := cluster.JudgeToken(membership, record.Epoch); {
	case votes && refusal != nil && membership.Belongs():
		return refusal
	case votes && verdict != nil && membership.Belongs():
		return m.Remember(func(membership *state.Membership) { membership.Removed = verdict })
	case record.Epoch.ID == membership.Seen.ID && !a.Status.Unwell():
		return nil
	}
	err = m.Remember(func(membership *state.Membership) {
		// Trust the token's cluster over the epoch that the node last saw.
		if record.Epoch.ID != membership.Seen.ID {
			membership.Left, membership.Seen, membership.Revision = membership.Seen.ID, record.Epoch, 0
		}
		cluster.Learn(membership, record)
	})
	if err != nil {
		return err
	}
	if verdict := cmp.Or(m.JudgeByAPI(cluster.View{Record: record}), m.AskPeers(ctx)); verdict != nil {
		return m.Remember(func(membership *state.Membership) { membership.Removed = verdict })
	}
	return m.Driver.Reach(m.Node)
}
