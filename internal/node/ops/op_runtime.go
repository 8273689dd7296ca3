package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

const stepSwitchRuntime = "switch-runtime"

// runtimeOp replaces containerd, runc and the CNI plugins. Pods keep running, because
// each has its own shim that outlives containerd. The new programs are first tested
// without the API, so that they are not blamed for an API that is down after a power cut.
func runtimeOp() Definition {
	return Definition{
		Name: lifecycle.DoRuntime,
		Due: func(ctx context.Context, e Env, entry *state.Operation) bool {
			plan := e.Replacement.Plan()
			entry.Runtime = plan.Next()
			return plan.Due(e.Store.Get(), func() cluster.View {
				view, _ := e.Current().Look(ctx) // A controller asks again once the API answers.
				return view
			})
		},
		Steps: func(r *Run) steps {
			return slices.Concat(
				lockStep(lockForRuntime), retryOnFailure(prepare()),
				steps{{Name: "unpack-runtime", Do: unpackRuntime}, {Name: stepSwitchRuntime, Do: switchRuntime, Undo: switchRuntimeBack, Uninterruptible: true}},
				runtimeSteps(r),
				steps{{Name: "try-pod", Do: tryPod}},
				retryOnFailure(launch(r), serve(r)),
				steps{{Name: "prove", Do: proveRuntime}},
				commitStep(commitRuntime), settle(r), readyStep(),
			)
		},
		// Start over if the switch has not begun: the first steps need a running node,
		// and the cluster may have changed.
		Outdated: func(r *Run, _ desired.Config, unwanted bool) bool {
			return unwanted || !r.Entry.Undoing && !r.Entry.Began(stepSwitchRuntime)
		},
		Finish: func(r *Run, s *state.State, cause problem.List) {
			if cause != nil && cause[0].Code != codePutOff {
				reject(s, r.Entry.Runtime.Digest(), cause)
			}
		},
		AfterUndo: unlessPutOff,
	}
}

func lockForRuntime(ctx context.Context, r *Run) error {
	now := current(r)
	if !now.Node.Cluster.Others {
		return nil
	}
	if err := tryLock(ctx, r); err != nil {
		return err
	}
	if view, err := now.Member.Look(ctx); err != nil || view.Lock.Holder != r.Node.Config.Name {
		return putOff(errors.Join(err, errors.New("another node holds the disruption lock")))
	}
	return nil
}

func unpackRuntime(ctx context.Context, r *Run) error {
	return r.Artifacts.Unpack(ctx, r.Entry.Runtime.To, operation.Progress(ctx))
}

func switchRuntime(ctx context.Context, r *Run) error {
	return useRuntime(ctx, r, r.Entry.Runtime.To)
}

// useRuntime stops containerd before it switches releases, so that an
// interruption never leaves the wrong release running.
func useRuntime(ctx context.Context, r *Run, releases []state.Release) error {
	if artifact.Restarts(r.Entry.Runtime) {
		if err := r.Children.Stop(ctx, string(config.Containerd)); err != nil {
			return err
		}
	}
	return r.Artifacts.Use(releases...)
}

func switchRuntimeBack(ctx context.Context, r *Run) error {
	if err := useRuntime(ctx, r, r.Entry.Runtime.From); err != nil {
		return err
	}
	old, err := lastGood(ctx, r, Options{OnlyWaits: true})
	if err != nil {
		return err
	}
	return do(ctx, old, installTools, startRuntime)
}

// tryPod runs a test sandbox. It avoids an add-on's pod network, whose plugin may query the API about the pod.
func tryPod(ctx context.Context, r *Run) error {
	return r.Member.Until(ctx, member.Briefly, func(ctx context.Context) error {
		err := r.Member.CRI.TrySandbox(ctx, r.Node.Facts.CgroupDriver, r.Node.Config.Network.CNI != config.CNIBridge)
		if err != nil {
			return health.Failing("the new runtime cannot run a pod", err.Error(), "see 'kubetend logs containerd'")
		}
		return nil
	})
}

// proveRuntime waits for kubelet to have talked to the new containerd.
func proveRuntime(ctx context.Context, r *Run) error {
	running, err := r.Member.CRI.Version(ctx)
	if err != nil {
		return err
	}
	reported := r.Member.NodeProbe(func(node *corev1.Node) error {
		// kubelet drops the version's suffix, unless the suffix is valid semantic versioning.
		if _, have, _ := strings.Cut(node.Status.NodeInfo.ContainerRuntimeVersion, "://"); have == "" || !strings.HasPrefix(running, have) {
			return health.Failing(fmt.Sprintf("the Node reports the runtime %s, not %s", have, running), "", "see 'kubetend logs "+r.Driver.Main()+"'")
		}
		return nil
	})
	return r.Member.Wait(ctx, append(r.Member.Monitoring(), reported))
}

func commitRuntime(_ context.Context, r *Run) error {
	r.Status.Notice("replaced " + r.Entry.Runtime.String())
	return r.Artifacts.DropOutdated()
}
