package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file check that a new version works.

// proveDatastore fails the stage only for the datastore's own probe, because undoing this stage can lose writes.
func proveDatastore(ctx context.Context, r *Run) error {
	probes := r.Member.Serving()
	at := slices.IndexFunc(probes, func(p health.Probe) bool { return p.Name == distro.Datastore })
	if err := r.Member.Wait(ctx, probes[:at]); err != nil {
		return operation.Later(err)
	}
	return stayIfMoved(ctx, r, r.Member.Wait(ctx, probes[at:at+1]))
}

// stayIfMoved keeps a failure from undoing the stage once the cluster's data may be in the new format.
func stayIfMoved(ctx context.Context, r *Run, err error) error {
	if err == nil || ctx.Err() != nil || !r.Entry.OneWay || r.Entry.Snapshot {
		return err
	}
	d := r.Member.Datastore()
	defer d.Close()
	_, tag := member.SplitTag(r.Member.Images.Datastore)
	peers := d.Survey(ctx, d.URLs[1:])
	if !peers.Reached(tag) {
		return err
	}
	// The old datastore may be unable to run, so keep the stage and halt the rollout.
	return operation.Later(errors.Join(err, r.Store.Update(func(s *state.State) {
		if peers.Agreed && s.Upgrade.Phase != state.Failed {
			s.Upgrade.Fail(problem.From(err, "", ""), false)
		}
	})))
}

func proveNode(ctx context.Context, r *Run) error {
	want := r.Node.Config.Version
	reported := r.Member.NodeProbe(func(node *corev1.Node) error {
		// kubelet may omit the version's build suffix.
		if have := node.Status.NodeInfo.KubeletVersion; have != want && !strings.HasPrefix(want, have+"+") {
			return health.Failing(fmt.Sprintf("the Node reports kubelet %s, not %s", have, want), "", "see 'kubetend logs "+r.Driver.Main()+"'")
		}
		return nil
	})
	if err := r.Member.Wait(ctx, append(r.Member.Components(), reported)); err != nil {
		return err
	}
	if err := podNetwork(ctx, r); err != nil {
		return err
	}
	if r.Entry.Stage == upgrade.ControlPlane {
		if err := do(ctx, r, freeLeases, refreshMirrors); err != nil {
			return err
		}
	}
	return waitReady(ctx, r)
}

// refreshMirrors updates the mirror pods. It only saves time, because kubelet does so eventually.
func refreshMirrors(ctx context.Context, r *Run) error {
	api, err := r.Member.API()
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, member.PeerTimeout)
	defer cancel()
	containers, err := r.Member.CRI.Containers(bounded, metav1.NamespaceSystem)
	for _, c := range containers {
		if c.Running && slices.Contains(r.Driver.ControlPlanePods(*r.Node), c.PodName) {
			err = errors.Join(err, kube.RefreshMirror(bounded, api, c.PodName, c.PodUID))
		}
	}
	if err != nil && ctx.Err() == nil {
		r.Status.Warn(err.Error())
	}
	return ctx.Err()
}

// proveWhole accepts a version whose API serves, if rolling back would lose the
// writes that it has accepted. Any other fault then fails the stage's last steps.
func proveWhole(ctx context.Context, r *Run) error {
	err := proveNode(ctx, r)
	if err == nil || ctx.Err() != nil || !r.Entry.OneWay || crashing(err) {
		return err
	}
	serving, _ := r.Driver.Probes(*r.Node, r.Member.Running())
	waiter, done := r.Member.Waiter(ctx, member.Briefly)
	defer done()
	_, err = waiter.For(ctx, serving)
	return err
}

func proveAddons(ctx context.Context, r *Run) error {
	rolledOut := r.Member.APIProbe("addons", func(ctx context.Context, api *kube.Connection) error { return kube.AddonsRolledOut(ctx, api) })
	return r.Member.Wait(ctx, append(r.Member.Readiness(), rolledOut))
}
