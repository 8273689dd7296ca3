package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// This file defines the sequences of steps that several operations share. Step
// names are stored in journals and used in breakpoints.

func prepareHostStep() steps { return steps{{Name: "prepare-host", Do: prepareHost, Rerun: true}} }

func checkAndFetch(check func(context.Context, *Run) error) steps {
	return steps{{Name: "preflight", Do: check, Rerun: true}, {Name: "fetch-artifacts", Do: fetchArtifacts, Rerun: true}}
}

// prepare is how most operations begin.
func prepare() steps { return slices.Concat(prepareHostStep(), checkAndFetch(preflight)) }

func renderStep() steps { return steps{{Name: "render", Do: render, Rerun: true}} }

func claimStep() steps { return steps{{Name: state.StepClaimHost, Do: claimHost, Undo: releaseHost}} }

func keepRuntimeStep(keep func(context.Context, *Run) error) steps {
	return steps{{Name: "keep-runtime", Do: keep, Rerun: true}}
}

func toolsAndRuntime() steps {
	return steps{{Name: "install-tools", Do: installTools, Rerun: true}, {Name: "start-runtime", Do: startRuntime, Rerun: true}}
}

// imagesStep is empty for an embedded runtime, whose images are loaded once the main process runs.
func imagesStep(r *Run) steps {
	return when(!r.Entry.Target.Config.Runtime.IsEmbedded(), steps{{Name: "load-images", Do: loadImages, Rerun: true}})
}

func runtimeSteps(r *Run) steps { return slices.Concat(toolsAndRuntime(), imagesStep(r)) }

func backUpStep(of state.Settings) steps {
	return when(of.Config.Role.Votes(), steps{{Name: "back-up", Do: tryBackUp}})
}

func lockStep(take func(context.Context, *Run) error) steps {
	return steps{{Name: "take-turn", Do: take}}
}

func stopStep(r *Run) steps {
	return steps{{Name: "stop-" + r.Driver.Main(), Do: stopForRestart, Uninterruptible: true}}
}

func removePodsStep() steps { return steps{{Name: "remove-pods", Do: removePods}} }

func installStep(undo func(context.Context, *Run) error) steps {
	return steps{{Name: state.StepInstall, Do: installFiles, Undo: undo}}
}

// launch starts the main process.
func launch(r *Run) steps {
	_, staggers := r.Driver.(distro.Staggerer)
	return slices.Concat(
		steps{{Name: "verify-files", Do: verifyFiles, Rerun: true}, {Name: "check-membership", Do: checkMembership, Rerun: true}},
		when(votes(r) && staggers, steps{{Name: "stagger", Do: stagger, Rerun: true}}),
		steps{{Name: "start-" + r.Driver.Main(), Do: startMain, Rerun: true}},
		when(votes(r), steps{{Name: "move-member", Do: moveMember, Rerun: true}}),
		when(r.Entry.Target.Config.Runtime.IsEmbedded(), steps{{Name: "load-images", Do: loadIntoEmbedded, Rerun: true}}),
	)
}

// serve waits until the API can be used.
func serve(r *Run) steps {
	_, elects := r.Driver.(distro.Elector)
	return slices.Concat(steps{{Name: "wait-api", Do: waitAPI, Rerun: true}}, when(votes(r) && elects, steps{{Name: "free-leases", Do: freeLeases, Rerun: true}}))
}

// settle brings the cluster and the Node in line with the settings. On a
// control plane, proofs run right after the settings are published.
func settle(r *Run, proofs ...step) steps {
	return slices.Concat(
		when(votes(r), steps{{Name: "publish-config", Do: publishConfig, Rerun: true}}, proofs),
		steps{
			{Name: "configure-node", Do: configureNode, Rerun: true},
			{Name: "wait-components", Do: waitComponents, Rerun: true},
			{Name: "pod-network", Do: podNetwork, Rerun: true},
		},
		when(votes(r), steps{{Name: "update-record", Do: updateRecord, Rerun: true}, {Name: "set-aside-replicas", Do: setAsideReplicas, Rerun: true}}),
	)
}

// startNode starts a node whose files are in place. It does everything except wait for readiness.
func startNode(r *Run) steps { return slices.Concat(launch(r), serve(r), settle(r)) }

func commitStep(commit func(context.Context, *Run) error) steps {
	return steps{{Name: state.StepCommit, Do: commit, NoReturn: true}}
}

func readyStep() steps { return steps{{Name: "wait-ready", Do: waitReady, Rerun: true}} }

func votes(r *Run) bool { return r.Entry.Target.Config.Role.Votes() }

func when(wanted bool, lists ...steps) steps {
	if !wanted {
		return nil
	}
	return slices.Concat(lists...)
}

// noReturn makes the first of the steps a point of no return, if that is wanted.
func noReturn(wanted bool, list steps) steps {
	list = slices.Clone(list)
	list[0].NoReturn = wanted
	return list
}

// retryOnFailure makes the steps' failures leave their operation pending, instead of undoing it.
func retryOnFailure(lists ...steps) steps {
	return retryUnless(func(error) bool { return false }, lists...)
}

func retryUnless(final func(error) bool, lists ...steps) steps {
	return judged(func(_ context.Context, _ *Run, err error) error {
		if err != nil && final(err) {
			return err
		}
		return operation.Later(err)
	}, lists...)
}

// judged passes the steps' results through judge.
func judged(judge func(context.Context, *Run, error) error, lists ...steps) steps {
	list := slices.Concat(lists...)
	for i, step := range list {
		list[i].Do = func(ctx context.Context, r *Run) error { return judge(ctx, r, step.Do(ctx, r)) }
	}
	return list
}
