package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// upgradeOp is one stage of an upgrade or a rollback. A failure is blamed on the new version, and undoes
// the stage, only when it comes from starting the changed component or from the stage's prove step.
func upgradeOp() Definition {
	return Definition{
		Name: lifecycle.DoUpgrade, Hooks: lifecycle.NewVersion, Options: Options{KeepsRuntime: true},
		Transient: func(entry state.Operation) bool { return entry.Stage == upgrade.Prepare },
		Setup: func(r *Run) {
			r.Restarts = r.Entry.Stage == upgrade.Kubelet || r.Entry.Stage == upgrade.Whole
			r.Member.BundleMayBeGone = r.Entry.Stage != upgrade.Prepare
		},
		Steps: func(r *Run) steps {
			list := stageSteps(r)
			for i := range list {
				list[i].Name = r.Entry.StepName(list[i].Name)
			}
			return list
		},
		Outdated: stageOutdated,
		// The old datastore may not be able to open what the new one has written.
		Irreversible: func(entry state.Operation) bool { return entry.OneWay && entry.Did(state.StepInstall) },
		Finish:       failStage,
		// The upgrade record holds the cause, and says whether to roll back.
		AfterUndo: func(context.Context, *Run, Undone) (problem.List, error) { return nil, nil },
	}
}

// stepPublishAddons is the step at which the add-ons stage changes what runs,
// as install-files is in the other stages.
const stepPublishAddons = "publish-addons"

func stageSteps(r *Run) steps {
	rendering, start := renderStep(), slices.Concat(runtimeSteps(r), launch(r))
	if r.Entry.Began(state.StepInstall) {
		// Rendering has already succeeded once, so a failure on resume must not undo the stage.
		rendering = retryOnFailure(rendering)
	}
	var (
		// The first stage that changes anything makes the backup.
		begin = slices.Concat(lockStep(lockForStage), retryOnFailure(prepare()), rendering,
			when(votes(r) && !r.Entry.Back, steps{{Name: "back-up", Do: func(ctx context.Context, r *Run) error { return BackUpForUpgrade(ctx, r.Env) }}}))
		halt     = slices.Concat(retryOnFailure(keepRuntimeStep(keepRuntimeForHooks)), stopStep(r))
		draining = steps{{Name: "drain", Do: drainForUpgrade}}
		prove    = func(proof func(context.Context, *Run) error) steps { return steps{{Name: "prove", Do: proof}} }
		end      = slices.Concat(commitStep(commitStage), serve(r), settle(r), readyStep())
	)
	switch r.Entry.Stage {
	case upgrade.Prepare:
		return slices.Concat(prepare(), rendering, steps{{Name: "load-images", Do: loadForLater}, {Name: "check-upgrade", Do: checkUpgrade}, {Name: "note-prepared", Do: notePrepared}})
	case upgrade.Datastore:
		return slices.Concat(begin, when(r.Entry.Snapshot, halt, steps{{Name: state.StepStopControlPlane, Do: stopControlPlane}}, rebuildStep("snapshot")),
			installStep(restoreDatastore), retryOnFailure(start), prove(proveDatastore), end)
	case upgrade.ControlPlane:
		return slices.Concat(begin, steps{{Name: state.StepInstall, Do: swapFiles, Undo: restoreFiles}}, retryOnFailure(start), prove(proveNode), end)
	case upgrade.Kubelet:
		return slices.Concat(begin, draining, halt, r.hooks, installStep(restoreKubelet), runtimeSteps(r),
			when(votes(r), steps{{Name: state.StepStopControlPlane, Do: clearForKubelet}}), launch(r), prove(proveNode), end)
	case upgrade.Whole:
		if r.Entry.Began("prove") {
			// The new version may have taken writes, which an undo would drop.
			start = retryUnless(crashing, start)
		}
		return slices.Concat(begin, draining, halt, r.hooks, when(r.Entry.Snapshot, rebuildStep("snapshot")),
			installStep(restoreDatastore), judged(stayIfMoved, start, prove(proveWhole)), end)
	case upgrade.Addons:
		// This stage needs no undo: the next start publishes the version in the cluster's record.
		return slices.Concat(lockStep(lockForStage), retryOnFailure(prepare(), start, steps{{Name: "wait-node", Do: proveNode, Rerun: true}}),
			steps{{Name: stepPublishAddons, Do: upgradeAddons}}, prove(proveAddons), end)
	}
	return nil
}

// StageEntry returns the journal entry of a move.
func StageEntry(st state.State, record state.Upgrade, move upgrade.Move) state.Operation {
	entry := Begin(lifecycle.DoUpgrade, st, desired.Config{})
	entry.Stage, entry.OneWay, entry.Snapshot = move.Stage, move.OneWay, move.Snapshot
	entry.UpgradeSerial, entry.Back = record.Serial, record.Phase == state.RollingBack
	if move.Snapshot {
		entry.Lift = etcd.SmallLift
	}
	entry.Target.SetParts(move.Parts)
	entry.Bundle = move.Bundle
	return entry
}

// disturbs reports whether a stage has begun to change what runs.
func disturbs(r *Run) bool {
	return slices.ContainsFunc([]string{"stop-" + r.Driver.Main(), state.StepInstall, stepPublishAddons}, r.Entry.Began)
}

// stageOutdated reports whether a pending stage is better undone than resumed.
func stageOutdated(r *Run, d desired.Config, _ bool) bool {
	st, op := r.Store.Get(), r.Entry
	switch {
	// Start over: the first steps need a running node, and the cluster may have changed.
	case !disturbs(r):
		return !op.Undoing
	// The new datastore may have taken writes.
	case op.Undoing, op.OneWay && op.Began(state.StepInstall) && !op.Began(state.StepCommit):
		return false
	}
	return op.UpgradeSerial != st.Upgrade.Serial || !op.Back && st.Upgrade.Phase == state.RollingBack ||
		d.Asked.Digest() != op.Target.Asked.Digest() || d.Move != lifecycle.Stay || !st.Cluster.Belongs()
}

// failStage is called once a stage has been undone.
func failStage(r *Run, s *state.State, cause problem.List) {
	if cause != nil && cause[0].Code != codePutOff && s.Upgrade.Serial == r.Entry.UpgradeSerial {
		// The undo has removed the steps from Begun, so check Done too.
		changed := disturbs(r) || slices.ContainsFunc([]string{state.StepInstall, stepPublishAddons}, r.Entry.Did)
		s.Upgrade.Fail(cause, changed && !r.OneWay(*s))
	}
}
