package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeHasQuorum refuses a recovery that would split a working cluster.
const CodeHasQuorum problem.Code = "has-quorum"

// recoverOp makes one surviving control plane the only voter of a cluster that has lost its quorum.
func recoverOp() Definition {
	return Definition{
		Name: lifecycle.DoRecover, Verb: lifecycle.Recover, Hooks: lifecycle.Transition, BeginsEpoch: true,
		Permit: permitRecovery,
		Begin:  fromHere,
		Steps: func(r *Run) steps {
			return slices.Concat(
				steps{{Name: "bring-up", Do: bringUpToRecover, Rerun: true}, {Name: state.StepCheckQuorum, Do: checkQuorumLost}},
				backUpStep(r.Entry.Target), stopStep(r), r.hooks,
				steps{{Name: state.StepStopControlPlane, Do: stopControlPlane}},
				rebuildStep("rebuild-datastore"),
				steps{{Name: "ask-peers", Do: checkStillLost, Rerun: true}, {Name: state.StepSwapDatastore, Do: swapDatastore, NoReturn: true}},
				goOnAlone(r), settle(r), readyStep(),
			)
		},
	}
}

func permitRecovery(ctx context.Context, r *Run) error {
	switch st := r.Store.Get(); {
	case st.Node.Stage != state.Member || !r.Node.Config.Role.Votes():
		return &problem.Problem{
			Code: member.CodeNotAControlPlane, Severity: problem.Error,
			Message: "this node holds no copy of a cluster's data", Remedy: "run it on a control plane that has survived",
		}
	case !r.Member.HasEtcd():
		return checkLost(r, etcd.Survey{Agreed: true, Members: []etcd.Member{{Up: true}}})
	case !st.Cluster.Belongs():
		return nil
	}
	d := r.Member.Datastore()
	defer d.Close()
	return checkLost(r, d.SurveyAll(ctx))
}

func bringUpToRecover(ctx context.Context, r *Run) error {
	return bringUp(ctx, r, state.StepCheckQuorum)
}

func checkLost(r *Run, s etcd.Survey) error {
	if removed := cluster.JudgeByDatastore(r.Node.Cluster, s); removed != nil {
		return removed
	}
	if s.Recovery.Blocks(r.Node.Config.Name) {
		return cluster.Recovering(s.Recovery)
	}
	if s.Agreed {
		return &problem.Problem{
			Code: CodeHasQuorum, Severity: problem.Error,
			Message: "the cluster has a quorum: " + s.Quorum().String(),
			Remedy:  "nothing needs recovering; 'kubetend member remove' takes out a member that is gone",
		}
	}
	return nil
}

// checkQuorumLost waits long enough for an election to finish. The wait also
// lets the member apply the end of its log, which the rebuild does not read. If
// the member is not running, only the keys that it has already applied are kept.
func checkQuorumLost(ctx context.Context, r *Run) (refusal error) {
	d := r.Member.Datastore()
	defer d.Close()
	start, steady, last := time.Now(), time.Now(), ""
	err := r.Member.Until(ctx, 2*member.Briefly, func(ctx context.Context) error {
		if refusal = checkLost(r, d.SurveyAll(ctx)); refusal != nil {
			return nil
		}
		bounded, cancel := context.WithTimeout(ctx, member.PeerTimeout)
		defer cancel()
		if applied, err := d.Applied(bounded); err != nil || applied != last {
			steady, last = time.Now(), applied
		}
		if time.Since(steady) > d.Election || time.Since(start) > member.Briefly {
			return nil
		}
		return health.Failing("the voters may yet elect a leader", "", "")
	})
	if err != nil {
		return err
	}
	return refusal
}

// checkStillLost keeps a delayed recovery from overriding peers that have come back meanwhile and accepted writes.
func checkStillLost(ctx context.Context, r *Run) error {
	if slices.Contains(r.Entry.Done, state.StepBeginEpoch) {
		return nil
	}
	d := r.Member.Datastore()
	defer d.Close()
	s := d.Survey(ctx, d.URLs[1:])
	if !slices.Contains(r.Entry.Begun, state.StepSwapDatastore) {
		return checkLost(r, s)
	}
	if s.Agreed {
		return r.Member.NoteRemoval(cluster.Outvoted())
	}
	return nil
}

func swapDatastore(ctx context.Context, r *Run) error {
	if err := useRebuilt(ctx, r); err != nil {
		return err
	}
	r.Status.Notice(fmt.Sprintf("going on from revision %d; the datastore as it was is kept in %s", r.Entry.Revision, asideDir(r)))
	if err := r.Store.Update(func(s *state.State) { s.Stopped = false }); err != nil {
		return err
	}
	return r.Member.Remember(func(m *state.Membership) {
		from := r.Entry.From.Cluster
		m.Epoch, m.EpochID, m.Former, m.Member = from.Epoch+1, cluster.NewEpochID(r.Entry.Started, m.Instance), cluster.FormerVoters(from), 0
	})
}
