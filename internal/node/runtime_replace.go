package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file replace containerd, runc and the CNI plugins. Pods run on
// meanwhile, as each has a shim of its own that outlives containerd.

const stepSwitchRuntime = "switch-runtime"

// runtimeSteps tries the new programs by themselves first, so that an API which is
// away after a power cut cannot be held against them.
func (w *work) runtimeSteps(b blocks) steps {
	return slices.Concat(
		steps{{Name: "take-turn", Do: w.takeRuntimeTurn}},
		patiently(slices.Concat(b.host, b.prepare)),
		steps{
			{Name: "unpack-runtime", Do: w.unpackRuntime},
			{Name: stepSwitchRuntime, Do: w.switchRuntime, Undo: w.switchRuntimeBack, Unbroken: true},
		},
		b.runtime,
		steps{{Name: "try-pod", Do: w.tryPod}},
		patiently(slices.Concat(b.launch, b.serving)),
		steps{
			{Name: "prove", Do: w.proveRuntime},
			{Name: stepCommit, Do: w.commitRuntime, NoReturn: true},
		},
		b.settle, b.ready,
	)
}

func (w *work) takeRuntimeTurn(ctx context.Context, progress operation.Progress) error {
	now := w.current()
	if !now.site.Cluster.Others {
		return nil
	}
	if err := w.awaitTurn(ctx, now, progress); err != nil {
		return err
	}
	if view, err := now.look(ctx); err != nil || view.Turn.Holder != w.site.Config.Name {
		return putOff(errors.Join(err, errors.New("another node has the turn")))
	}
	return nil
}

func (w *work) unpackRuntime(ctx context.Context, progress operation.Progress) error {
	return w.artifacts.Unpack(ctx, w.entry.Runtime.To, progress)
}

func (w *work) switchRuntime(ctx context.Context, _ operation.Progress) error {
	return w.useRuntime(ctx, w.entry.Runtime.To)
}

// useRuntime stops containerd first: if this is cut, none runs that is not the one in use.
func (w *work) useRuntime(ctx context.Context, releases []state.Release) error {
	if artifact.Restarts(w.entry.Runtime) {
		if err := w.children.Stop(ctx, string(config.Containerd)); err != nil {
			return err
		}
	}
	return w.artifacts.Use(releases...)
}

func (w *work) switchRuntimeBack(ctx context.Context) error {
	if err := w.useRuntime(ctx, w.entry.Runtime.From); err != nil {
		return err
	}
	old, err := w.lastGood(ctx, lifecycle.DoStart)
	if err != nil {
		return err
	}
	return old.do(ctx, old.installTools, old.startRuntime)
}

// tryPod leaves out the network of an add-on, which may ask the API about the pod.
func (w *work) tryPod(ctx context.Context, progress operation.Progress) error {
	return w.until(ctx, briefly, progress, func(ctx context.Context) error {
		err := w.client.TrySandbox(ctx, w.site.Facts.CgroupDriver, w.site.Config.Network.CNI != config.CNIBridge)
		if err != nil {
			return health.Failing("the new runtime cannot run a pod", err.Error(), "see 'kubetend logs containerd'")
		}
		return nil
	})
}

// proveRuntime waits for kubelet to have talked to the new containerd.
func (w *work) proveRuntime(ctx context.Context, progress operation.Progress) error {
	running, err := w.client.Version(ctx)
	if err != nil {
		return err
	}
	reported := w.nodeProbe(func(node *corev1.Node) error {
		// kubelet leaves out what follows the number, unless that is in the form of semantic versioning.
		if _, have, _ := strings.Cut(node.Status.NodeInfo.ContainerRuntimeVersion, "://"); have == "" || !strings.HasPrefix(running, have) {
			return health.Failing(fmt.Sprintf("the Node reports the runtime %s, not %s", have, running), "", "see 'kubetend logs "+w.driver.Main()+"'")
		}
		return nil
	})
	return w.wait(ctx, append(w.monitoring(), reported), progress)
}

func (w *work) commitRuntime(context.Context, operation.Progress) error {
	w.notice("replaced " + w.entry.Runtime.String())
	return w.artifacts.DropOutdated()
}
