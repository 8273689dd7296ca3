package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file change the datastore's membership.

// datastore is a client of the members, with the addresses that the node knows.
type datastore struct {
	*etcd.Client
	etcd.Access
	urls []string
}

// hasMember reports whether the node runs a member of etcd.
func (w *work) hasMember() bool {
	return w.site.Config.Role.Votes() && w.driver.Datastore(w.site).Exists()
}

// datastore returns a client that must be closed.
func (w *work) datastore() datastore {
	access := w.driver.Datastore(w.site)
	return datastore{etcd.NewClient(access), access, w.datastoreURLs()}
}

// datastoreURLs lists the node's own member first.
func (w *work) datastoreURLs() []string {
	urls := []string{w.driver.Datastore(w.site).Local}
	for _, server := range w.servers() {
		urls = append(urls, server.Datastore)
	}
	return urls
}

func (d datastore) survey(ctx context.Context) etcd.Survey { return d.Survey(ctx, d.urls) }

// agreed returns a survey that a quorum has confirmed.
func (d datastore) agreed(ctx context.Context) (etcd.Survey, error) {
	s := d.survey(ctx)
	if s.Agreed {
		return s, nil
	}
	q := s.Quorum()
	if s.Members == nil {
		q = etcd.Quorum{Voters: len(d.urls), Down: d.urls}
	}
	lost := cluster.NoQuorum(q)
	if s.Silence != nil {
		lost.Evidence = s.Silence.Error()
	}
	return s, lost
}

// own finds the node's member, also before it knows its ID.
func (d datastore) own(s etcd.Survey, m state.Membership) (etcd.Member, bool) {
	return s.Find(func(e etcd.Member) bool {
		// A distribution may add its member again, if the learner has been evicted.
		return e.ID == m.Member || e.PeerURL == d.PeerURL && (m.Member == 0 && e.Learner || m.Member != 0 && m.Learner)
	})
}

func (w *work) addLearner(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	// Its own member is not running, and would only cost each survey a timeout.
	d.urls = d.urls[1:]
	err := w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		s, err := d.agreed(ctx)
		if err != nil {
			return err
		}
		// One that has never started can only be from an earlier try of this node.
		if own, ok := s.Find(func(m etcd.Member) bool { return m.PeerURL == d.PeerURL && m.Learner && m.Name == "" }); ok {
			return w.takePlace(s, own)
		}
		return w.makePlace(ctx, d, s)
	})
	if err != nil {
		return err
	}
	return w.files.Install(w.site)
}

// makePlace takes one step towards a place as a learner, and says what is next.
func (w *work) makePlace(ctx context.Context, d datastore, s etcd.Survey) error {
	name := w.site.Config.Name
	waiting := func(message string, cause error) error {
		const remedy = "see 'kubetend member list' on a control plane; 'kubetend member remove' takes out a member that is gone"
		if cause != nil {
			return health.Failing(message, cause.Error(), remedy)
		}
		return health.Failing(message, "", remedy)
	}
	old, hasOld := s.Find(func(m etcd.Member) bool { return m.Name == name || m.PeerURL == d.PeerURL })
	other, hasLearner := s.Find(func(m etcd.Member) bool { return m.Learner })
	switch {
	case hasOld && old.Name != name:
		return waiting(fmt.Sprintf("the member %s has this node's address", old), nil)
	case hasOld && old.Up:
		return cluster.NameTaken(name, "Its member of the datastore answers at "+old.URL+".")
	case hasOld:
		return waiting("removing the member that this node was", d.Remove(ctx, s, old))
	case hasLearner:
		return waiting(fmt.Sprintf("%s is joining, and the datastore takes one at a time", other), nil)
	case len(s.Quorum().Down) > 0:
		return waiting("the datastore takes no member while a voter is down: "+s.Quorum().String(), nil)
	default:
		return waiting("asking the datastore for a place", d.AddLearner(ctx, s))
	}
}

func (w *work) takePlace(s etcd.Survey, own etcd.Member) error {
	var peers []string
	for _, m := range s.Members {
		if m.ID == own.ID {
			m.Name = w.site.Config.Name
		}
		peers = append(peers, cmp.Or(m.Name, fmt.Sprintf("%x", m.ID))+"="+m.PeerURL)
	}
	return w.remember(func(m *state.Membership) { m.Member, m.Epoch, m.EpochID, m.Peers = own.ID, s.Epoch, s.EpochID, peers })
}

func (w *work) promote(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	probes := w.serving()
	var own etcd.Member
	err := w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		if err := health.Crashes(health.Run(ctx, probes).Problems()); err != nil {
			return err
		}
		s, err := d.agreed(ctx)
		if err != nil {
			return err
		}
		const remedy = "see 'kubetend logs etcd', and check that the control planes reach each other's peer port"
		var listed bool
		switch own, listed = d.own(s, w.site.Cluster); {
		case !listed && w.driver.Traits().Whole:
			return health.Failing("the learner has been evicted, and has not joined again", "", remedy)
		case !listed:
			return health.CrashLoop("etcd", "its member has been removed", "", remedy)
		case !own.Learner:
			return nil
		default:
			if err := d.Promote(ctx, s, own.ID); err != nil {
				// A large datastore shows progress only by what has arrived of it.
				return health.Failing(fmt.Sprintf("the learner has not caught up (%d MB here)", d.Size()>>20), err.Error(), remedy)
			}
			return nil
		}
	})
	if err != nil {
		return err
	}
	if err := w.remember(func(m *state.Membership) { m.Member, m.Learner = own.ID, false }); err != nil {
		return err
	}
	return w.files.Install(w.site)
}

// moveMember tells the datastore of a new address: etcd reads that flag only when it first starts.
func (w *work) moveMember(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	m := w.site.Cluster
	if known := m.Servers[w.site.Config.Name].Datastore; m.Member == 0 || m.Learner || !m.Moving && (known == "" || known == d.URL) {
		return nil
	}
	// If the move is undone, the record still has the old address, and the member the new.
	if err := w.remember(func(m *state.Membership) { m.Moving = true }); err != nil {
		return err
	}
	probes := w.serving()
	return w.until(ctx, w.patience(), progress, func(ctx context.Context) error {
		s, err := d.agreed(ctx)
		if err != nil {
			return cmp.Or(health.Crashes(health.Run(ctx, probes).Problems()), err)
		}
		if own, listed := d.own(s, m); listed && own.PeerURL != d.PeerURL {
			return d.Move(ctx, s, own.ID)
		}
		return nil
	})
}

// dropMember undoes addLearner and promote.
func (w *work) dropMember(ctx context.Context) error {
	w.stopWatch()
	now, err := w.lastGood(ctx, w.action())
	if err != nil {
		return err
	}
	// As one of two voters, it has to be up to agree to its own removal.
	// A distribution that is one program promotes its learners by itself.
	mayVote := w.entry.Began(stepPromote) || w.driver.Traits().Whole && w.entry.Began("start-"+w.driver.Main())
	// One whose files do not let it start has no vote to give, or has given it up.
	if damaged, unfit := now.driver.Damaged(now.site, true); mayVote && unfit == nil {
		if err := now.startRuntime(ctx, quiet); err != nil {
			return err
		}
		if err := now.startMended(ctx, damaged, quiet); err != nil {
			return err
		}
	}
	if err = now.removeOwnMember(ctx, quiet); mayVote && !w.forced() {
		return err
	}
	return now.leftBehind(ctx, err)
}

func (w *work) removeOwnMember(ctx context.Context, progress operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	return w.until(ctx, briefly, progress, func(ctx context.Context) error {
		s, err := d.agreed(ctx)
		own, listed := d.own(s, w.site.Cluster)
		if err != nil || !listed || s.Epoch > w.site.Cluster.Epoch && w.site.Cluster.Member != 0 {
			return err
		}
		if err := cluster.CheckRemoval(s.Quorum(), own); err != nil {
			return err
		}
		return d.Remove(ctx, s, own)
	})
}

// checkQuorum makes sure that the cluster can do without this voter.
func (w *work) checkQuorum(ctx context.Context, progress operation.Progress) error {
	if !w.hasMember() {
		return cluster.CheckRemoval(etcd.Quorum{Voters: 1}, etcd.Member{Name: w.site.Config.Name})
	}
	d := w.datastore()
	defer d.Close()
	err := w.until(ctx, briefly, progress, func(ctx context.Context) error {
		s, err := d.agreed(ctx)
		if own, listed := d.own(s, w.site.Cluster); err == nil && listed {
			return cluster.CheckRemoval(s.Quorum(), own)
		}
		return err
	})
	if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == cluster.CodeNoQuorum {
		if w.forced() {
			return nil
		}
		p.Remedy += "; 'kubetend leave --force' leaves without telling the cluster"
	}
	return err
}
