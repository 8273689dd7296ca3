package node

import (
	"fmt"
	"slices"

	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
)

type steps = []operation.Step

// operation lists the steps of an action. Their names are stored in the journal
// and used in breakpoints.
func (w *work) operation(action lifecycle.Action) (operation.Operation, error) {
	var (
		main = w.driver.Main()

		prepare = steps{
			{Name: "prepare-host", Do: w.prepareHost, Volatile: true},
			{Name: "preflight", Do: w.preflight, Volatile: true},
			{Name: "fetch-artifacts", Do: w.fetchArtifacts, Volatile: true},
		}
		render  = steps{{Name: "render", Do: w.render, Volatile: true}}
		claim   = steps{{Name: "claim-host", Do: w.claimHost, Undo: w.releaseHost}}
		runtime = steps{
			{Name: "install-tools", Do: w.installTools, Volatile: true},
			{Name: "start-runtime", Do: w.startRuntime, Volatile: true},
			{Name: "load-images", Do: w.loadImages, Volatile: true},
		}
		found   = steps{{Name: "found-cluster", Do: w.foundCluster, NoReturn: true}}
		stop    = steps{{Name: "stop-" + main, Do: w.stopMain, Unbroken: true}}
		install = steps{{Name: "install-files", Do: w.installFiles, Undo: w.restoreFiles}}
		start   = steps{
			{Name: "verify-files", Do: w.verifyFiles, Volatile: true},
			{Name: "start-" + main, Do: w.startMain, Volatile: true},
			{Name: "wait-api", Do: w.waitAPI, Volatile: true},
			{Name: "publish-config", Do: w.publishConfig, Volatile: true},
			{Name: "configure-node", Do: w.configureNode, Volatile: true},
			{Name: "wait-components", Do: w.waitComponents, Volatile: true},
			{Name: "pod-network", Do: w.podNetwork, Volatile: true},
		}
		commit = steps{{Name: "commit", Do: w.commit, NoReturn: true}}
		ready  = steps{{Name: "wait-ready", Do: w.waitReady, Volatile: true}}
	)
	hooks, err := w.hookSteps(action)

	op := operation.Operation{Name: string(action)}
	switch action {
	case lifecycle.DoInit:
		op.Steps = slices.Concat(prepare, render, claim, patiently(runtime), found, install, start, commit, ready)
		// An earlier try may have left data, which no undo may touch.
		op.Steps[0].NoReturn = w.store.Get().Node.HasCluster()
	case lifecycle.DoStart:
		op.Steps, op.Transient = slices.Concat(prepare, runtime, start, ready), true
	case lifecycle.DoUpdate:
		op.Steps = slices.Concat(prepare, runtime, start, commit, ready)
	case lifecycle.DoReconfigure:
		op.Steps = slices.Concat(prepare, render, stop, hooks, install, runtime, start, commit, ready)
	case lifecycle.DoRestart:
		op.Steps = patiently(slices.Concat(prepare, stop, hooks, runtime, start, ready))
	case lifecycle.DoStop:
		op.Steps, op.Transient = append(stop, operation.Step{Name: "keep-runtime", Do: w.keepRuntime}), true
	case lifecycle.DoReset:
		op.Steps = steps{
			{Name: "stop-" + main, Do: w.stopMain, Volatile: true, NoReturn: true},
			{Name: "remove-pods", Do: w.removePods},
			{Name: "stop-children", Do: w.stopChildren, Volatile: true},
			{Name: "set-aside-data", Do: w.setAsideData},
			{Name: "remove-files", Do: w.removeFiles},
			{Name: "remove-network-and-tools", Do: w.removeNetworkAndTools},
			{Name: "remove-kubetend", Do: w.removeOwnFiles},
		}
	default:
		return op, fmt.Errorf("this kubetend has no operation %q; it has init, start, update, reconfigure, restart, stop and reset", action)
	}
	return op, err
}
