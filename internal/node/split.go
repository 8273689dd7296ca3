package node

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// This file keeps two recoveries of one cluster from both going on.

const (
	// announcementLasts is ample for a restore from its announcement to its new epoch.
	announcementLasts = 15 * time.Minute
	splitRound        = 10 * time.Second
)

// announceRestore refuses a restore if another can be seen, and lets the others see this one.
func (w *work) announceRestore(ctx context.Context, _ operation.Progress) error {
	now := w.current()
	if !now.hasMember() || now.site.Cluster.ID != w.entry.Cluster.ID || now.servers() == nil || w.entry.Began("stop-"+w.driver.Main()) {
		return nil
	}
	d := now.datastore()
	defer d.Close()
	s, name := d.survey(ctx), now.site.Config.Name
	if s.Epoch > now.site.Cluster.Epoch || s.Agreed && !cluster.SharesEpoch(now.site.Cluster, s) {
		return cluster.Recovered(s)
	}
	standing := s.Recovery
	if s.Agreed {
		var err error
		if standing, err = d.Announce(ctx, s, etcd.Recovery{Node: name, Until: time.Now().Add(announcementLasts).UTC()}); err != nil {
			return err
		}
	}
	if standing.Blocks(name) {
		return cluster.Recovering(standing)
	}
	return nil
}

// withdrawAnnouncement leaves one to run out that it cannot reach.
func (w *work) withdrawAnnouncement(ctx context.Context) error {
	if now := w.current(); now.hasMember() {
		d := now.datastore()
		defer d.Close()
		if s := d.survey(ctx); s.Recovery.Node == now.site.Config.Name {
			_, _ = d.Announce(ctx, s, etcd.Recovery{Node: s.Recovery.Node})
		}
	}
	return ctx.Err()
}

// checkNoRestore refuses a write that a restore is about to drop.
func (n *Node) checkNoRestore(ctx context.Context) error {
	// It is the daemon that changes the file.
	store, err := state.OpenInstalled()
	if err != nil {
		return err
	}
	st, w := store.Get(), n.current()
	if st.Restore.Name != "" || st.Operation.Name == string(lifecycle.DoRecover) || st.Cluster.Instance != w.site.Cluster.Instance {
		return &problem.Problem{
			Code: cluster.CodeRecovering, Severity: problem.Error, Message: "this node is replacing the cluster's data, which would undo that",
			Remedy: "run it again once 'kubetend wait' has returned",
		}
	}
	if !w.hasMember() {
		return nil
	}
	d := w.datastore()
	defer d.Close()
	switch s := d.Survey(ctx, d.urls[:1]); {
	case s.Epoch > st.Cluster.Epoch:
		return cluster.Recovered(s)
	case s.Recovery.Blocks(w.site.Config.Name):
		return cluster.Recovering(s.Recovery)
	}
	return nil
}

// watchForSplit asks the voters from before the last recovery whether they have gone on too, until ctx is done.
func (n *Node) watchForSplit(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if st := n.store.Get(); st.Node.Stage != state.Member || st.Operation.Name != "" || !st.Cluster.Belongs() {
			return
		}
		w := n.current()
		switch split, stop := w.findSplit(ctx); {
		case ctx.Err() != nil:
		case split == nil:
			n.note(aboutSplit, nil)
		case stop:
			n.noteError(aboutSplit, w.remember(func(m *state.Membership) { m.Ousted = split }))
			n.changed()
		default:
			if !n.noted(aboutSplit) {
				n.warn(split.Message)
			}
			n.note(aboutSplit, problem.List{*split})
		}
	}, splitRound)
}

func (w *work) findSplit(ctx context.Context) (split *problem.Problem, stop bool) {
	strangers := w.site.Cluster.Strangers()
	if len(strangers) == 0 || !w.hasMember() {
		return nil, false
	}
	d := w.datastore()
	defer d.Close()
	rival := d.Survey(ctx, strangers)
	if !rival.Agreed {
		return nil, false
	}
	return cluster.JudgeSplit(w.site.Cluster, d.survey(ctx), rival)
}

// FindCluster lets a token show a member where its control planes are now, and
// whether they have gone on without it or apart from it. It calls them, so it may be slow.
func (n *Node) FindCluster(ctx context.Context, text config.Secret) error {
	w, errMember := n.member(false)
	t, err := token.Parse(string(text))
	if errMember != nil || err != nil || t.Cluster != w.site.Cluster.ID {
		return nil //nolint:nilerr // Those are for the join to judge.
	}
	api, record, err := contact(ctx, t)
	if err != nil {
		return ctx.Err() // The node names a cluster that it cannot reach by itself.
	}
	api.Close()
	m, votes := w.site.Cluster, w.site.Config.Role.Votes()
	switch verdict, refusal := cluster.JudgeToken(m, record.Epoch); {
	case votes && refusal != nil && m.Belongs():
		return refusal
	case votes && verdict != nil && m.Belongs():
		return w.remember(func(m *state.Membership) { m.Ousted = verdict })
	case record.Epoch.ID == m.Seen.ID && !n.unwell():
		return nil
	}
	err = w.remember(func(m *state.Membership) {
		// The token outweighs what the node has seen.
		if record.Epoch.ID != m.Seen.ID {
			m.Left, m.Seen, m.Revision = m.Seen.ID, record.Epoch, 0
		}
		cluster.Learn(m, record)
	})
	if err != nil {
		return err
	}
	if verdict := cmp.Or(w.judgeByAPI(cluster.View{Record: record}), w.askPeers(ctx)); verdict != nil {
		return w.remember(func(m *state.Membership) { m.Ousted = verdict })
	}
	return w.driver.Reach(w.site)
}
