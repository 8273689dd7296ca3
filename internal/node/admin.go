package node

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/state"
)

// The methods in this file act on the cluster and change nothing on this host,
// so they need no daemon.

// Why a command cannot act on the cluster.
const (
	CodeNotAMember       problem.Code = "not-a-member"
	CodeNotAControlPlane problem.Code = "not-a-control-plane"
	CodeNoSuchMember     problem.Code = "no-such-member"
	CodeMemberAlive      problem.Code = "member-alive"
)

// member returns the node as it is, if it is in a cluster.
func (n *Node) member(mustVote bool) (*work, error) {
	switch st := n.store.Get(); {
	case st.Node.Stage != state.Member:
		return nil, &problem.Problem{
			Code: CodeNotAMember, Severity: problem.Error, Message: "this host is not a node of a cluster yet", Remedy: "run 'kubetend up'",
		}
	case !st.Cluster.Belongs():
		return nil, st.Cluster.Ousted
	case mustVote && !st.Node.Config.Role.Votes():
		return nil, &problem.Problem{
			Code: CodeNotAControlPlane, Severity: problem.Error, Message: "a worker has no right to do that", Remedy: "run it on a control plane",
		}
	}
	return n.current(), nil
}

func (n *Node) administrator(ctx context.Context) (*work, *kube.Connection, error) {
	w, err := n.member(true)
	if err != nil {
		return nil, nil, err
	}
	api, err := w.anyAPI(ctx)
	return w, api, err
}

// writer is administrator for a command whose change a restore would drop.
func (n *Node) writer(ctx context.Context) (*work, *kube.Connection, error) {
	if err := n.checkNoRestore(ctx); err != nil {
		return nil, nil, err
	}
	return n.administrator(ctx)
}

// Members asks the cluster who is in it. Without an API, a control plane still
// lists the voters.
func (n *Node) Members(ctx context.Context) (cluster.Roster, error) {
	w, err := n.member(false)
	if err != nil {
		return cluster.Roster{}, err
	}
	view := cluster.View{Record: cluster.Record{ID: w.site.Cluster.ID, Servers: w.site.Cluster.Servers}}
	api, err := w.anyAPI(ctx)
	if err == nil {
		view, err = cluster.Look(ctx, api)
	}
	if !w.hasMember() {
		return cluster.NewRoster(view, nil), err
	}
	d := w.datastore()
	defer d.Close()
	s := d.survey(ctx)
	if !s.Agreed {
		err = nil
	}
	return cluster.NewRoster(view, &s), err
}

// RemoveMember takes a dead node out of the cluster, and reports whether it was
// still in it. A learner that has never started goes by its address.
func (n *Node) RemoveMember(ctx context.Context, name string, progress func(string)) (changed bool, err error) {
	w, err := n.member(true)
	if err != nil {
		return false, err
	}
	d := w.datastore()
	defer d.Close()
	var s etcd.Survey
	if d.Exists() {
		if s, err = d.agreed(ctx); err != nil {
			return false, err
		}
	}
	_, api, err := n.writer(ctx)
	if err != nil {
		return false, err
	}
	view, err := cluster.Look(ctx, api)
	if err != nil {
		return false, err
	}
	node, hasNode := view.Node(name)
	_, isServer := view.Servers[name]
	member, votes := s.Find(func(m etcd.Member) bool {
		peer, err := url.Parse(m.PeerURL)
		return m.String() == name || err == nil && m.Name == "" && slices.Contains([]string{name, node.JoinedFrom}, peer.Hostname())
	})

	alive := member.Up || name == w.site.Config.Name
	if votes {
		err = cluster.CheckRemoval(s.Quorum(), member)
	} else if hasNode && !alive {
		alive, err = cluster.Alive(ctx, api, name, nil, progress)
	}
	switch {
	case err != nil:
		return false, err
	case alive:
		return false, &problem.Problem{
			Code: CodeMemberAlive, Severity: problem.Error,
			Message: fmt.Sprintf("%s is alive", name), Remedy: "run 'kubetend leave' or 'kubetend reset' on it, or switch it off first",
		}
	case !votes && !hasNode && !isServer && view.Turn.Holder != name:
		if freed, err := w.freeName(ctx, api, name); freed || err != nil || view.HasRemoved(name) {
			return freed, err
		}
		return false, noSuchMember(name, cluster.NewRoster(view, &s))
	}
	return true, w.withAPI(ctx, briefly, progress, func(api *kube.Connection) error {
		if votes {
			s, err := d.agreed(ctx)
			if _, listed := s.Member(member.ID); err == nil && listed {
				err = d.Remove(ctx, s, member)
			}
			if err != nil {
				return err
			}
		}
		return cluster.Expel(ctx, api, name, node.Instance)
	})
}

func noSuchMember(name string, roster cluster.Roster) error {
	var names []string
	for _, m := range roster.Members {
		names = append(names, m.Name)
	}
	remedy := "'kubetend member list' shows the members"
	if nearest := config.Closest(name, names); nearest != "" {
		remedy = fmt.Sprintf("did you mean %q? %s", nearest, remedy)
	}
	return &problem.Problem{Code: CodeNoSuchMember, Severity: problem.Error, Message: fmt.Sprintf("the cluster has no member named %q", name), Remedy: remedy}
}

// freeName lets another host have a node's name, and reports whether one had it.
func (w *work) freeName(ctx context.Context, api *kube.Connection, name string) (bool, error) {
	if keeper, keeps := w.driver.(distro.NameKeeper); keeps {
		return keeper.FreeName(ctx, api, name)
	}
	return false, nil
}
