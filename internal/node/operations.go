package node

import (
	"fmt"
	"slices"

	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
)

type steps = []operation.Step

// The steps that other code looks for in the journal.
const (
	stepEnroll        = "enroll"
	stepClaimHost     = "claim-host"
	stepEndHooks      = "end-hooks"
	stepSaveCluster   = "save-cluster"
	stepPromote       = "promote"
	stepLeaveCluster  = "leave-cluster"
	stepCheckQuorum   = "check-quorum"
	stepSwapDatastore = "swap-datastore"
	stepBeginEpoch    = "begin-epoch"
)

// operation lists the steps of an action. Their names are stored in the journal
// and used in breakpoints. Which of them it has may depend on its entry alone.
func (w *work) operation(action lifecycle.Action) (operation.Operation, error) {
	var (
		main       = w.driver.Main()
		votes      = w.entry.Target.Config.Role.Votes()
		founder    = w.entry.Target.Config.Join.Token != ""
		hadCluster = w.entry.From.Node.HasCluster()
		hadCompany = w.entry.From.Cluster.Others && w.entry.From.Cluster.Ousted == nil

		host    = steps{{Name: "prepare-host", Do: w.prepareHost, Volatile: true}}
		prepare = steps{
			{Name: "preflight", Do: w.preflight, Volatile: true},
			{Name: "fetch-artifacts", Do: w.fetchArtifacts, Volatile: true},
		}
		enroll  = steps{{Name: stepEnroll, Do: w.enroll}}
		render  = steps{{Name: "render", Do: w.render, Volatile: true}}
		claim   = steps{{Name: stepClaimHost, Do: w.claimHost, Undo: w.releaseHost}}
		keep    = steps{{Name: "keep-runtime", Do: w.keepRuntime, Volatile: true}}
		runtime = steps{
			{Name: "install-tools", Do: w.installTools, Volatile: true},
			{Name: "start-runtime", Do: w.startRuntime, Volatile: true},
			{Name: "load-images", Do: w.loadImages, Volatile: true},
		}
		turn    = steps{{Name: "take-turn", Do: w.takeTurn}}
		stop    = steps{{Name: "stop-" + main, Do: w.stopMain, Unbroken: true}}
		install = steps{{Name: "install-files", Do: w.installFiles}}
		launch  = steps{
			{Name: "verify-files", Do: w.verifyFiles, Volatile: true},
			{Name: "check-membership", Do: w.checkMembership, Volatile: true},
			{Name: "start-" + main, Do: w.startMain, Volatile: true},
		}
		serving = steps{{Name: "wait-api", Do: w.waitAPI, Volatile: true}}
		settle  = slices.Concat(
			when(votes, steps{{Name: "publish-config", Do: w.publishConfig, Volatile: true}}),
			steps{
				{Name: "configure-node", Do: w.configureNode, Volatile: true},
				{Name: "wait-components", Do: w.waitComponents, Volatile: true},
				{Name: "pod-network", Do: w.podNetwork, Volatile: true},
			},
			when(votes, steps{{Name: "update-record", Do: w.updateRecord, Volatile: true}}),
		)
		start  = slices.Concat(launch, serving, settle)
		commit = steps{{Name: "commit", Do: w.commit, NoReturn: true}}
		ready  = steps{{Name: "wait-ready", Do: w.waitReady, Volatile: true}}

		bringUp    = steps{{Name: "bring-up", Do: w.bringUp, Volatile: true}}
		depart     = steps{{Name: stepLeaveCluster, Do: w.leaveCluster}}
		deleteNode = steps{{Name: "delete-node", Do: w.deleteNode}}
		removePods = steps{{Name: "remove-pods", Do: w.removePods}}
		clear      = steps{{Name: "set-aside-data", Do: w.setAsideData}, {Name: "remove-files", Do: w.removeFiles}}
	)
	hooks, err := w.hookSteps(action)

	op := operation.Operation{Name: string(action)}
	switch action {
	case lifecycle.DoInit:
		op.Steps = slices.Concat(host, prepare, when(founder, enroll), render, claim, patiently(runtime),
			steps{{Name: "found-cluster", Do: w.enterCluster, NoReturn: true}}, install, start,
			when(founder, steps{{Name: "issue-tokens", Do: w.issueTokens}}), commit, ready)
		// An earlier try may have left data, which no undo may touch.
		op.Steps[0].NoReturn = w.store.Get().Node.HasCluster()
	case lifecycle.DoJoin:
		op.Steps = slices.Concat(host, steps{{Name: "contact-cluster", Do: w.contactCluster}}, prepare, enroll, render,
			when(hadCluster, keep, stop, hooks, removePods, steps{{Name: stepSaveCluster, Do: w.saveCluster, Undo: w.unsaveCluster}}),
			when(!hadCluster, claim), runtime,
			steps{{Name: "enter-cluster", Do: w.enterCluster, Undo: w.exitCluster}}, install,
			steps{{Name: "register-node", Do: w.registerNode, Undo: w.unregisterNode}},
			when(votes, steps{{Name: "add-learner", Do: w.addLearner, Undo: w.dropMember}}), launch,
			when(votes, steps{{Name: stepPromote, Do: w.promote}}), serving, settle, commit, ready)
	case lifecycle.DoStart:
		op.Steps, op.Transient = slices.Concat(host, prepare, runtime, start, ready), true
	case lifecycle.DoUpdate:
		// It restarts nothing, so a component that is down is not its fault.
		op.Steps = slices.Concat(host, prepare, patiently(slices.Concat(runtime, start)), commit, ready)
	case lifecycle.DoReconfigure:
		install[0].Undo = w.restoreFiles
		op.Steps = slices.Concat(host, prepare, render, patiently(slices.Concat(when(votes, turn), keep)), stop, hooks, install, runtime, start, commit, ready)
	case lifecycle.DoRestart:
		op.Steps = patiently(slices.Concat(host, prepare, runtime, stop, hooks, start, ready))
	case lifecycle.DoStop:
		op.Steps, op.Transient = slices.Concat(stop, keep), true
	case lifecycle.DoWithdraw:
		op.Steps, op.Transient = slices.Concat(stop, keep, removePods), true
	case lifecycle.DoLeave:
		stop[0].NoReturn = true
		op.Steps = slices.Concat(bringUp,
			when(hadCompany, when(votes, steps{{Name: stepCheckQuorum, Do: w.checkQuorum}}, turn), steps{{Name: "drain", Do: w.drain}}),
			depart, stop, when(hadCompany, deleteNode), hooks, removePods, clear, steps{{Name: "stand-alone", Do: w.standAlone}})
	case lifecycle.DoRecover:
		op.Steps = slices.Concat(bringUp, steps{{Name: stepCheckQuorum, Do: w.checkQuorumLost}}, stop, hooks,
			steps{
				{Name: "stop-control-plane", Do: w.stopControlPlane},
				{Name: "rebuild-datastore", Do: w.rebuildDatastore, Undo: w.dropRebuilt},
				{Name: "ask-peers", Do: w.checkStillLost, Volatile: true},
				{Name: stepSwapDatastore, Do: w.swapDatastore, NoReturn: true},
			}, launch, steps{{Name: stepBeginEpoch, Do: w.beginEpoch}}, serving,
			steps{{Name: "remove-former-peers", Do: w.removeFormerPeers}}, settle, ready)
	case lifecycle.DoReset:
		depart[0].NoReturn = true
		op.Steps = slices.Concat(when(hadCompany, depart), steps{{Name: "stop-" + main, Do: w.stopMain, Volatile: true, NoReturn: true}},
			when(hadCompany, deleteNode), removePods, steps{{Name: "stop-children", Do: w.stopChildren, Volatile: true}}, clear,
			steps{{Name: "remove-network-and-tools", Do: w.removeNetworkAndTools}, {Name: "remove-kubetend", Do: w.removeOwnFiles}})
	default:
		return op, fmt.Errorf("this kubetend has no operation %q; it has %q", action, lifecycle.Operations())
	}
	return op, err
}

func when(wanted bool, lists ...steps) steps {
	if !wanted {
		return nil
	}
	return slices.Concat(lists...)
}
