package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// repairOp runs a repair that needs an operation. It only fixes the node's files and stops what must
// restart; the start that follows does the rest. It has no undo, and a failure does not leave it
// pending, because a pending repair blocks all others. The check detects any unfinished work again.
func repairOp() Definition {
	return Definition{
		Name: lifecycle.DoRepair, Verb: lifecycle.Renew, AllowsRepairs: true, NeedsStart: true,
		Setup: func(r *Run) {
			r.Node.Renew, r.Member.MayMove = r.Entry.Repair == repair.Certificates, r.Entry.Repair == repair.Address
		},
		Steps: func(r *Run) steps {
			return judged(func(_ context.Context, _ *Run, err error) error { return operation.Final(err) }, repairSteps(r))
		},
	}
}

func repairSteps(r *Run) steps {
	replace := steps{{Name: "replace-files", Do: replaceDamaged, Rerun: true}}
	lock := when(votes(r) && r.Entry.NeedsLock, lockStep(lockNow))
	switch r.Entry.Repair {
	case repair.Files:
		return slices.Concat(prepare(), lock, replace, stopStep(r))
	case repair.Certificates:
		return slices.Concat(prepare(), renderStep(), lock, stopStep(r), installStep(nil))
	case repair.HostFit:
		return slices.Concat(prepare(), renderStep(), lock, stopStep(r), installStep(nil), runtimeSteps(r), launch(r), steps{{Name: "restart-dns", Do: restartDNS}})
	case repair.Address:
		// Take no lock, because a node that has lost its address is already down.
		// Rerun the install, because the address may change again after a power cut.
		return slices.Concat(prepare(), replace, renderStep(), stopStep(r),
			steps{{Name: state.StepInstall, Do: installFiles, Rerun: true}, {Name: "note-address", Do: noteAddress}})
	case repair.Quota:
		return slices.Concat(prepare(), renderStep(), stopStep(r), installStep(nil))
	case repair.RuntimeStore:
		return slices.Concat(prepareHostStep(), lock, stopStep(r), steps{{Name: "set-aside-store", Do: setAsideStore}})
	case repair.ServiceRules, repair.StrayManifests:
		return slices.Concat(prepare(), lock, stopStep(r))
	case repair.Datastore:
		return slices.Concat(prepare(), runtimeSteps(r), steps{{Name: "ask-peers", Do: checkReplaceable}}, renderStep(), lock, stopStep(r),
			steps{{Name: state.StepStopControlPlane, Do: stopControlPlane}, {Name: "set-aside-member", Do: setAsideMember}, {Name: "add-learner", Do: addLearner}},
			launch(r), steps{{Name: state.StepPromote, Do: promote}})
	default:
		return stopStep(r)
	}
}

func checkReplaceable(ctx context.Context, r *Run) error { return r.Member.CheckReplaceable(ctx) }

// lockNow takes the disruption lock or soon fails, because all other repairs are blocked while it waits.
func lockNow(ctx context.Context, r *Run) error {
	bounded, cancel := context.WithTimeout(ctx, 3*member.PeerTimeout)
	defer cancel()
	err := lockForRestart(bounded, r)
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return &problem.Problem{Code: cluster.CodeLockHeld, Severity: problem.Error, Message: "the disruption lock is not available now", Remedy: "see 'kubetend member list'"}
	}
	return err
}

// restartDNS restarts CoreDNS, because a pod gets its resolv.conf only when it is created.
func restartDNS(ctx context.Context, r *Run) error {
	return r.Member.CRI.RemoveSystemPods(ctx, kube.CoreDNS+"-")
}

func noteAddress(_ context.Context, r *Run) error {
	return r.Store.Update(func(s *state.State) { s.Node.Addresses = r.Node.Addresses })
}

func setAsideMember(_ context.Context, r *Run) error {
	if err := r.Member.Remember(func(m *state.Membership) { m.Member, m.Learner = 0, true }); err != nil {
		return err
	}
	r.Status.Notice("the member's old data is kept in " + asideDir(r))
	return r.Storage.SetAside([]string{r.Driver.Datastore(*r.Node).MemberDir()}, asideDir(r))
}

// setAsideStore ends every container, as the new store will not know them. Volumes are kubelet's, and stay.
func setAsideStore(ctx context.Context, r *Run) error {
	runtime := cri.Runtime(r.Store.Get().Node.Runtime)
	if err := r.Children.Stop(ctx, string(runtime.Kind)); err != nil {
		return err
	}
	if err := r.Runtimes.EndContainers(runtime); err != nil {
		return err
	}
	return r.Storage.SetAside([]string{runtime.Folder()}, asideDir(r))
}
