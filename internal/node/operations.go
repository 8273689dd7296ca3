package node

import (
	"fmt"
	"slices"

	"github.com/kubetend/kubetend/internal/distro"

	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
)

type steps = []operation.Step

// The steps that other code looks for in the journal.
const (
	stepEnroll           = "enroll"
	stepClaimHost        = "claim-host"
	stepTakeOver         = "take-over"
	stepCommit           = "commit"
	stepInstall          = "install-files"
	stepEndHooks         = "end-hooks"
	stepSaveCluster      = "save-cluster"
	stepPromote          = "promote"
	stepLeaveCluster     = "leave-cluster"
	stepCheckQuorum      = "check-quorum"
	stepSwapDatastore    = "swap-datastore"
	stepStopControlPlane = "stop-control-plane"
	stepBeginEpoch       = "begin-epoch"
)

// blocks are the runs of steps that several operations have. Steps' names are
// stored in the journal and used in breakpoints.
type blocks struct {
	host, prepare, render, claim, keep, runtime, backUp steps
	turn, stop, hooks, install, launch, serving, settle steps
	furnish, commit, ready                              steps
}

func (w *work) blocks(action lifecycle.Action) (blocks, error) {
	main, votes := w.driver.Main(), w.entry.Target.Config.Role.Votes()
	embedded := w.entry.Target.Config.Runtime.IsEmbedded()
	_, elects := w.driver.(distro.Elector)
	hooks, err := w.hookSteps(action)
	var (
		tools   = steps{{Name: "install-tools", Do: w.installTools, Volatile: true}}
		runtime = steps{{Name: "start-runtime", Do: w.startRuntime, Volatile: true}}
		images  = when(!embedded, steps{{Name: "load-images", Do: w.loadImages, Volatile: true}})
	)
	return blocks{
		host: steps{{Name: "prepare-host", Do: w.prepareHost, Volatile: true}},
		prepare: steps{
			{Name: "preflight", Do: w.preflight, Volatile: true},
			{Name: "fetch-artifacts", Do: w.fetchArtifacts, Volatile: true},
		},
		render:  steps{{Name: "render", Do: w.render, Volatile: true}},
		claim:   steps{{Name: stepClaimHost, Do: w.claimHost, Undo: w.releaseHost}},
		keep:    steps{{Name: "keep-runtime", Do: w.keepRuntime, Volatile: true}},
		runtime: slices.Concat(tools, runtime, images),
		// Making keys takes a processor, and the others wait on the disk.
		furnish: slices.Concat(operation.Together(patiently(slices.Concat(tools, runtime))...),
			operation.Together(slices.Concat(steps{{Name: "render", Do: w.renderFiles, Volatile: true}}, patiently(images))...)),
		backUp:  when(votes, steps{{Name: "back-up", Do: w.tryBackUp}}),
		turn:    steps{{Name: "take-turn", Do: w.takeTurn}},
		stop:    steps{{Name: "stop-" + main, Do: w.stopMain, Unbroken: true}},
		hooks:   hooks,
		install: steps{{Name: stepInstall, Do: w.installFiles}},
		launch: slices.Concat(steps{
			{Name: "verify-files", Do: w.verifyFiles, Volatile: true},
			{Name: "check-membership", Do: w.checkMembership, Volatile: true},
		}, when(votes && w.driver.Traits().Staggered, steps{{Name: "stagger", Do: w.stagger, Volatile: true}}),
			steps{{Name: "start-" + main, Do: w.startMain, Volatile: true}},
			when(votes, steps{{Name: "move-member", Do: w.moveMember, Volatile: true}}),
			when(embedded, steps{{Name: "load-images", Do: w.loadIntoEmbedded, Volatile: true}})),
		serving: slices.Concat(steps{{Name: "wait-api", Do: w.waitAPI, Volatile: true}},
			when(votes && elects, steps{{Name: "free-leases", Do: w.freeLeases, Volatile: true}})),
		settle: slices.Concat(
			when(votes, steps{{Name: "publish-config", Do: w.publishConfig, Volatile: true}}),
			when(votes && action == lifecycle.DoReconfigure, steps{{Name: "prove-proxy", Do: w.proveProxy, Volatile: true}}),
			steps{
				{Name: "configure-node", Do: w.configureNode, Volatile: true},
				{Name: "wait-components", Do: w.waitComponents, Volatile: true},
				{Name: "pod-network", Do: w.podNetwork, Volatile: true},
			},
			when(votes, steps{
				{Name: "update-record", Do: w.updateRecord, Volatile: true},
				{Name: "set-aside-replicas", Do: w.setAsideReplicas, Volatile: true},
			}),
		),
		commit: steps{{Name: stepCommit, Do: w.commit, NoReturn: true}},
		ready:  steps{{Name: "wait-ready", Do: w.waitReady, Volatile: true}},
	}, err
}

// operation lists the steps of an action. Which of them it has may depend on its entry alone.
func (w *work) operation(action lifecycle.Action) (operation.Operation, error) {
	b, err := w.blocks(action)
	var (
		votes      = w.entry.Target.Config.Role.Votes()
		founder    = w.entry.Target.Config.Join.Token != ""
		hadCluster = w.entry.From.Node.HasCluster()
		hadCompany = w.entry.From.Cluster.Others && w.entry.From.Cluster.Belongs()

		start      = slices.Concat(b.launch, b.serving, b.settle)
		enroll     = steps{{Name: stepEnroll, Do: w.enroll}}
		bringUp    = steps{{Name: "bring-up", Do: w.bringUp, Volatile: true}}
		backUpOld  = when(w.entry.From.Node.Config.Role.Votes(), steps{{Name: "back-up", Do: w.tryBackUp}})
		depart     = steps{{Name: stepLeaveCluster, Do: w.leaveCluster}}
		deleteNode = steps{{Name: "delete-node", Do: w.deleteNode}}
		removePods = steps{{Name: "remove-pods", Do: w.removePods}}
		dismantle  = steps{{Name: "set-aside-data", Do: w.setAsideData}, {Name: "remove-files", Do: w.removeFiles}}
		rebuild    = steps{{Name: "rebuild-datastore", Do: w.rebuildDatastore, Undo: w.dropRebuilt}}
		goOnAlone  = slices.Concat(b.launch, steps{{Name: stepBeginEpoch, Do: w.beginEpoch}}, b.serving, steps{{Name: "remove-former-peers", Do: w.removeFormerPeers}})
	)

	op := operation.Operation{Name: string(action)}
	switch action {
	case lifecycle.DoInit:
		op.Steps = slices.Concat(b.host, b.prepare, when(founder, enroll), steps{{Name: "validate", Do: w.validate, Volatile: true}}, b.claim, b.furnish,
			steps{{Name: "found-cluster", Do: w.enterCluster, NoReturn: true}}, b.install, steps{{Name: "seed-datastore", Do: w.seedDatastore}}, start,
			when(founder, steps{{Name: "issue-tokens", Do: w.issueTokens}}), b.commit, b.ready)
		// An earlier try may have left data, which no undo may touch.
		op.Steps[0].NoReturn = w.store.Get().Node.HasCluster()
	case lifecycle.DoJoin:
		op.Steps = slices.Concat(b.host, when(!hadCluster && w.comesEarly(), steps{{Name: "preload", Do: w.preload, Undo: w.releaseHost}}),
			steps{{Name: "contact-cluster", Do: w.contactCluster}}, b.prepare, enroll, b.render,
			when(hadCluster, b.keep, backUpOld, b.stop, b.hooks, removePods, steps{{Name: stepSaveCluster, Do: w.saveCluster, Undo: w.unsaveCluster}}),
			when(!hadCluster, b.claim), b.runtime,
			steps{{Name: "enter-cluster", Do: w.enterCluster, Undo: w.exitCluster}}, b.install,
			steps{{Name: "register-node", Do: w.registerNode, Undo: w.unregisterNode}},
			when(votes, steps{{Name: "add-learner", Do: w.addLearner, Undo: w.dropMember}}), b.launch,
			when(votes, steps{{Name: stepPromote, Do: w.promote}}), b.serving, b.settle, b.commit, b.ready)
	case lifecycle.DoStart:
		op.Steps, op.Transient = slices.Concat(b.host, b.prepare, b.runtime, start, b.ready), true
	case lifecycle.DoUpdate:
		// It restarts nothing, so a component that is down is not its fault.
		op.Steps = slices.Concat(b.host, b.prepare, patiently(slices.Concat(b.runtime, start)), b.commit, b.ready)
	case lifecycle.DoReconfigure:
		b.install[0].Undo = w.restoreFiles
		op.Steps = slices.Concat(b.host, b.prepare, b.render, patiently(slices.Concat(when(votes, b.turn), b.keep)), b.backUp,
			w.rotateSteps(), b.stop, b.hooks, b.install, b.runtime, start, b.commit, b.ready)
	case lifecycle.DoRestart:
		op.Steps = patiently(slices.Concat(b.host, b.prepare, b.runtime, b.stop, b.hooks, start, b.ready))
	case lifecycle.DoStop:
		op.Steps, op.Transient = slices.Concat(b.stop, b.keep), true
	case lifecycle.DoWithdraw:
		op.Steps, op.Transient = slices.Concat(b.stop, b.keep, removePods), true
	case lifecycle.DoLeave:
		b.stop[0].NoReturn = true
		op.Steps = slices.Concat(bringUp, b.backUp,
			when(hadCompany, when(votes, steps{{Name: stepCheckQuorum, Do: w.checkQuorum}}, b.turn), steps{{Name: "drain", Do: w.drain}}),
			depart, b.stop, when(hadCompany, deleteNode), b.hooks, removePods, dismantle, steps{{Name: "stand-alone", Do: w.standAlone}})
	case lifecycle.DoAdopt:
		op.Steps = w.adoptSteps(b)
	case lifecycle.DoRelease:
		op.Steps = w.releaseSteps()
	case lifecycle.DoRepair:
		op.Steps = w.repairSteps(b)
	case lifecycle.DoConvert:
		op.Steps = w.convertSteps(b)
	case lifecycle.DoRecover:
		op.Steps = slices.Concat(bringUp, steps{{Name: stepCheckQuorum, Do: w.checkQuorumLost}}, b.backUp, b.stop, b.hooks,
			steps{{Name: stepStopControlPlane, Do: w.stopControlPlane}}, rebuild,
			steps{
				{Name: "ask-peers", Do: w.checkStillLost, Volatile: true},
				{Name: stepSwapDatastore, Do: w.swapDatastore, NoReturn: true},
			}, goOnAlone, b.settle, b.ready)
	case lifecycle.DoUpgrade:
		op.Steps, op.Transient = w.stageSteps(b), w.entry.Stage == upgrade.Prepare
	case lifecycle.DoRuntime:
		op.Steps = w.runtimeSteps(b)
	case lifecycle.DoRestore:
		b.stop[0].NoReturn = true
		op.Steps = slices.Concat(b.host, b.prepare, b.render, rebuild,
			when(hadCluster, steps{{Name: "announce-restore", Do: w.announceRestore, Undo: w.withdrawAnnouncement, Volatile: true}},
				b.keep, backUpOld, b.stop, b.hooks, removePods, steps{{Name: stepSaveCluster, Do: w.saveCluster}}),
			when(!hadCluster, b.claim), b.runtime,
			steps{{Name: "enter-cluster", Do: w.enterCluster, NoReturn: true}, {Name: stepSwapDatastore, Do: w.useRebuilt}},
			b.install, goOnAlone, steps{{Name: "reset-record", Do: w.resetRecord}}, b.settle, b.commit, b.ready)
		if w.entry.Binding {
			// Undone, it would leave the host to found an empty cluster.
			op.Steps = patiently(op.Steps)
		}
	case lifecycle.DoReset:
		depart[0].NoReturn = true
		op.Steps = slices.Concat(when(hadCompany, depart), steps{{Name: "stop-" + w.driver.Main(), Do: w.stopMain, Volatile: true, NoReturn: true}},
			when(hadCompany, deleteNode), removePods, steps{{Name: "stop-children", Do: w.stopChildren, Volatile: true}}, dismantle,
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
