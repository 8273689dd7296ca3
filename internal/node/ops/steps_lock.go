package ops

import (
	"cmp"
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/node/member"
)

// The steps in this file take the cluster's disruption lock. The steps of settle release it.

// lockForRestart waits until this control plane may go down. A control plane that is already down needs no lock.
func lockForRestart(ctx context.Context, r *Run) error {
	if r.Member.Servers() == nil || !r.Children.Status(r.Driver.Main()).Running {
		return nil
	}
	// The node still has its old settings.
	now := r.Current()
	d := now.Datastore()
	defer d.Close()
	reached := time.Now()
	return r.Member.Until(ctx, r.Member.StallTimeout, func(ctx context.Context) error {
		api, err := now.AnyAPI(ctx)
		if err != nil && time.Since(reached) > 2*member.Briefly {
			return nil
		} else if err != nil {
			return err
		}
		reached = time.Now()
		s := d.SurveyAll(ctx)
		if own, _ := d.Own(s, now.Node.Cluster); own.Up && s.Quorum().Tolerates() == 0 && len(s.Quorum().Down) > 0 {
			return &problem.Problem{
				Code: cluster.CodeVoterDown, Severity: problem.Error,
				Message: "restarting this control plane would break the quorum: " + s.Quorum().String(),
				Remedy:  "bring back the voters that are down, or remove them with 'kubetend member remove'",
			}
		}
		return askForLock(ctx, r, api)
	})
}

// tryLock requests the lock without waiting for its holder, and postpones the
// operation if the request fails. The caller must check whether it got the lock.
func tryLock(ctx context.Context, r *Run) error {
	err := r.Current().WithAnyAPI(ctx, member.Briefly, func(api *kube.Connection) error {
		if err := askForLock(ctx, r, api); !problem.Has(err, cluster.CodeLockHeld) {
			return err
		}
		return nil
	})
	if err != nil {
		return putOff(err)
	}
	return nil
}

// askForLock fails until the node holds the lock. The operation's name is recorded as the lock's purpose.
func askForLock(ctx context.Context, r *Run, api *kube.Connection) error {
	lock := cluster.Lock{Holder: r.Node.Config.Name, For: r.Entry.Name}
	if r.Node.Config.Role.Votes() {
		// The API server that answered may have been restored without this node. Its lock would protect nobody.
		if now := r.Current(); now.HasEtcd() {
			if err := now.NoteRemoval(now.AskPeers(ctx)); err != nil {
				return err
			}
		}
		_, err := cluster.Update(ctx, api, func(record *cluster.Record) error { return record.TakeLock(lock) })
		return err
	}
	if err := cluster.AskForLock(ctx, api, lock); err != nil {
		return err
	}
	record, err := cluster.Read(ctx, api)
	if err != nil || record.Lock.Holder == "" {
		return cmp.Or(err, unanswered())
	}
	return record.TakeLock(lock)
}

func unanswered() error {
	return health.Failing("no control plane has answered this node's request", "", "see 'kubetend status' on the control planes")
}

// codePutOff ends a stage that turns out not to be allowed yet. A controller requests it again later.
const codePutOff problem.Code = "upgrade-put-off"

func putOff(reason error) error {
	return &problem.Problem{Code: codePutOff, Severity: problem.Error, Message: "put off: " + reason.Error()}
}

// unlessPutOff is an AfterUndo that reports every failure except a postponement, which is retried automatically.
func unlessPutOff(ctx context.Context, r *Run, u Undone) (problem.List, error) {
	if u.Cause[0].Code == codePutOff {
		return nil, nil
	}
	return Report(ctx, r, u)
}
