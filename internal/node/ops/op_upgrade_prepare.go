package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file find, before anything is stopped, what would make an upgrade fail.

// DNSTrial is the name in preflight.waive that skips the trial run of the new CoreDNS.
const DNSTrial = "dns-trial"

func checkUpgrade(ctx context.Context, r *Run) error {
	if err := checkRuntimeFits(ctx, r); err != nil {
		return err
	}
	if upgrader, looksAhead := r.Driver.(distro.Upgrader); looksAhead {
		if err := upgrader.CheckUpgrade(ctx, *r.Node); err != nil {
			return err
		}
	}
	// Skip the trial for a later hop, because kubeadm may change the Corefile before then.
	cfg := r.Node.Config
	if r.Member.Images.DNS == "" || cfg.Role != config.ControlPlane || hopsAway(r) > 1 || slices.Contains(cfg.Preflight.Waive, DNSTrial) {
		return nil
	}
	return tryDNS(ctx, r)
}

// checkRuntimeFits refuses a containerd that cannot tell kubelet its cgroup driver, once kubelet insists on that.
func checkRuntimeFits(ctx context.Context, r *Run) error {
	if r.Member.Runtime.Kind != config.Containerd || r.Member.Runtime.Embedded() || release.MinorsAhead(r.Node.Config.Version, "v1.38") < 0 {
		return nil
	}
	running, err := r.Member.CRI.Version(ctx)
	if err != nil || !release.Older(running, "v2.0.0") {
		return err
	}
	return &problem.Problem{
		Code: cri.CodeUnsupported, Severity: problem.Error,
		Message: fmt.Sprintf("Kubernetes %s does not run on containerd %s", r.Node.Config.Version, running), Remedy: "install containerd " + release.Minor(release.Containerd) + " first",
	}
}

// tryDNS checks that the cluster can run a Job, and that the new CoreDNS accepts the current Corefile.
func tryDNS(ctx context.Context, r *Run) error {
	var trial *kube.DNSTrial
	err := r.Member.WithAPI(ctx, func(api *kube.Connection) (err error) {
		trial, err = kube.StartDNSTrial(ctx, api, r.Node.Config.Name, r.Member.Images.DNS)
		return err
	})
	if trial != nil {
		waiter, done := r.Member.Waiter(ctx, 2*member.Briefly)
		defer done()
		_, err = waiter.For(ctx, []health.Probe{{Name: DNSTrial, Check: trial.Check}})
		err = errors.Join(err, trial.End(context.WithoutCancel(ctx)))
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return append(problem.List{{
		Code: upgrade.CodeSettings, Severity: problem.Error, Message: "a trial of the new CoreDNS has failed",
		Remedy: "remove the cause, or add " + DNSTrial + " to preflight.waive",
	}}, problem.From(err, upgrade.CodeSettings, "")...)
}

// notePrepared records that the version is prepared. It first fetches any
// intermediate etcd image that the upgrade needs, and a newer runtime.
func notePrepared(ctx context.Context, r *Run) error {
	repository, tag := member.SplitTag(r.Member.Images.Datastore)
	if r.Member.HasEtcd() && repository != "" {
		d := r.Member.Datastore()
		defer d.Close()
		s, err := d.Agreed(ctx)
		own, _ := d.Own(s, r.Node.Cluster)
		if bridge := bridgeFor(r, own.Version, tag); err == nil && bridge != "" {
			err = fetchBridge(ctx, r, tag, repository+":"+bridge)
		}
		if err != nil {
			return err
		}
	}
	// The status reports a failed download, which need not block the Kubernetes upgrade.
	if r.Node.Programs.Images == "" {
		_ = r.Replacement.Download(ctx, r.Node.Config)
	}
	return r.Store.Update(func(s *state.State) {
		if r.Entry.UpgradeSerial != "" && s.Upgrade.Serial == r.Entry.UpgradeSerial {
			s.Upgrade.NotePrepared(r.Node.Config.Version, tag)
		}
	})
}

// hopsAway returns how many minor versions the version being prepared is ahead of the node.
func hopsAway(r *Run) int {
	return release.MinorsAhead(r.Node.Config.Version, r.Store.Get().Node.Config.Version)
}

// bridgeFor returns the intermediate etcd version that an upgrade needs, or "". For a later hop it
// assumes that the bridge is needed, because it cannot know which etcd will be running by then.
func bridgeFor(r *Run, running, tag string) string {
	if hopsAway(r) <= 1 {
		return etcd.Bridge(running, tag)
	}
	if bridge := release.EtcdBridgeFor(r.Node.Config.Version); etcd.Crosses(running, tag) && release.Older(running, bridge) {
		return bridge
	}
	return ""
}

func fetchBridge(ctx context.Context, r *Run, tag, image string) error {
	want := cri.Images{Required: []string{image}, Progress: operation.Progress(ctx)}
	if set := r.Node.Programs; set.Bridge == image {
		want.Archive, want.Archived = set.Images, want.Required
	}
	if err := r.Member.CRI.EnsureImages(ctx, want); err != nil {
		return &problem.Problem{
			Code: cri.CodeImagePull, Severity: problem.Error, Evidence: err.Error(),
			Message: fmt.Sprintf("etcd can be upgraded to %s only by way of %s, which is not available", tag, image),
			Remedy:  "make the bundle with 'kubetend bundle create --image " + image + "', or let the node reach the registry",
		}
	}
	return nil
}
