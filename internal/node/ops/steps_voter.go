package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file change the datastore's membership.

func addLearner(ctx context.Context, r *Run) error {
	d := r.Member.Datastore()
	defer d.Close()
	// The node's own member is not running, and would only add a timeout to each survey.
	d.URLs = d.URLs[1:]
	err := r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		s, err := d.Agreed(ctx)
		if err != nil {
			return err
		}
		// An unstarted learner at this address can only be from this node's earlier attempt.
		if own, ok := s.Find(func(m etcd.Member) bool { return m.PeerURL == d.PeerURL && m.Learner && m.Name == "" }); ok {
			return takePlace(r, s, own)
		}
		return makePlace(ctx, r, d, s)
	})
	if err != nil {
		return err
	}
	return r.Member.Files.Install(*r.Node)
}

// makePlace takes one step towards adding the node as a learner. It always
// returns an error that describes the step, so that the caller retries.
func makePlace(ctx context.Context, r *Run, d member.Datastore, s etcd.Survey) error {
	name := r.Node.Config.Name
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
		return waiting("removing this node's previous member", d.Remove(ctx, s, old))
	case hasLearner:
		return waiting(fmt.Sprintf("%s is joining, and the datastore takes one at a time", other), nil)
	case len(s.Quorum().Down) > 0:
		return waiting("the datastore takes no member while a voter is down: "+s.Quorum().String(), nil)
	default:
		return waiting("asking the datastore to add a learner", d.AddLearner(ctx, s))
	}
}

func takePlace(r *Run, s etcd.Survey, own etcd.Member) error {
	var peers []string
	for _, m := range s.Members {
		if m.ID == own.ID {
			m.Name = r.Node.Config.Name
		}
		peers = append(peers, cmp.Or(m.Name, fmt.Sprintf("%x", m.ID))+"="+m.PeerURL)
	}
	return r.Member.Remember(func(m *state.Membership) { m.Member, m.Epoch, m.EpochID, m.Peers = own.ID, s.Epoch, s.EpochID, peers })
}

func promote(ctx context.Context, r *Run) error {
	d := r.Member.Datastore()
	defer d.Close()
	probes := r.Member.Serving()
	var own etcd.Member
	err := r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		if err := health.Crashes(health.Run(ctx, probes).Problems()); err != nil {
			return err
		}
		s, err := d.Agreed(ctx)
		if err != nil {
			return err
		}
		const remedy = "see 'kubetend logs etcd', and check that the control planes reach each other's peer port"
		var listed bool
		switch own, listed = d.Own(s, r.Node.Cluster); {
		case !listed:
			return r.Driver.LearnerGone(remedy)
		case !own.Learner:
			return nil
		default:
			if err := d.Promote(ctx, s, own.ID); err != nil {
				// Include the size, which is the only sign of progress while a large datastore is copied.
				return health.Failing(fmt.Sprintf("the learner has not caught up (%d MB here)", d.Size()>>20), err.Error(), remedy)
			}
			return nil
		}
	})
	if err != nil {
		return err
	}
	if err := r.Member.Remember(func(m *state.Membership) { m.Member, m.Learner = own.ID, false }); err != nil {
		return err
	}
	return r.Member.Files.Install(*r.Node)
}

// moveMember tells the datastore of a new address: etcd reads that flag only when it first starts.
func moveMember(ctx context.Context, r *Run) error {
	d := r.Member.Datastore()
	defer d.Close()
	m := r.Node.Cluster
	if known := m.Servers[r.Node.Config.Name].Datastore; m.Member == 0 || m.Learner || !m.Moving && (known == "" || known == d.URL) {
		return nil
	}
	// Record the move first: if it is undone, the cluster's record has the old
	// address but the member has the new one.
	if err := r.Member.Remember(func(m *state.Membership) { m.Moving = true }); err != nil {
		return err
	}
	probes := r.Member.Serving()
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		s, err := d.Agreed(ctx)
		if err != nil {
			return cmp.Or(health.Crashes(health.Run(ctx, probes).Problems()), err)
		}
		if own, listed := d.Own(s, m); listed && own.PeerURL != d.PeerURL {
			return d.Move(ctx, s, own.ID)
		}
		return nil
	})
}

func removeOwnMember(ctx context.Context, r *Run) error {
	d := r.Member.Datastore()
	defer d.Close()
	return r.Member.Until(ctx, member.Briefly, func(ctx context.Context) error {
		s, err := d.Agreed(ctx)
		own, listed := d.Own(s, r.Node.Cluster)
		if err != nil || !listed || s.Epoch > r.Node.Cluster.Epoch && r.Node.Cluster.Member != 0 {
			return err
		}
		if err := cluster.CheckRemoval(s.Quorum(), own); err != nil {
			return err
		}
		return d.Remove(ctx, s, own)
	})
}
