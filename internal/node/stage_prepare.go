package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file find, before anything is stopped, what would make an upgrade fail.

// checkDNSTrial is the name by which preflight.waive skips that trial.
const checkDNSTrial = "dns-trial"

func (w *work) checkUpgrade(ctx context.Context, progress operation.Progress) error {
	if err := w.checkRuntimeFits(ctx); err != nil {
		return err
	}
	if upgrader, looksAhead := w.driver.(distro.Upgrader); looksAhead {
		if err := upgrader.CheckUpgrade(ctx, w.site); err != nil {
			return err
		}
	}
	// kubeadm may change the Corefile in the hops between.
	cfg := w.site.Config
	if w.images.DNS == "" || cfg.Role != config.ControlPlane || w.hopsAway() > 1 || slices.Contains(cfg.Preflight.Waive, checkDNSTrial) {
		return nil
	}
	return w.tryDNS(ctx, progress)
}

// checkRuntimeFits refuses a containerd that cannot tell kubelet its cgroup driver, once kubelet insists on that.
func (w *work) checkRuntimeFits(ctx context.Context) error {
	if w.runtime.Kind != config.Containerd || w.runtime.Embedded() || release.MinorsAhead(w.site.Config.Version, "v1.38") < 0 {
		return nil
	}
	running, err := w.client.Version(ctx)
	if err != nil || !release.Older(running, "v2.0.0") {
		return err
	}
	return &problem.Problem{
		Code: cri.CodeUnsupported, Severity: problem.Error,
		Message: fmt.Sprintf("Kubernetes %s does not run on containerd %s", w.site.Config.Version, running), Remedy: "install containerd " + release.Minor(release.Containerd) + " first",
	}
}

// tryDNS shows that the cluster can run a Job, and that the new CoreDNS takes its Corefile.
func (w *work) tryDNS(ctx context.Context, progress operation.Progress) error {
	var trial *kube.DNSTrial
	err := w.retrying(ctx, progress, func(api *kube.Connection) (err error) {
		trial, err = kube.StartDNSTrial(ctx, api, w.site.Config.Name, w.images.DNS)
		return err
	})
	if trial != nil {
		waiter, done := w.waiter(2*briefly, progress)
		defer done()
		_, err = waiter.For(ctx, []health.Probe{{Name: checkDNSTrial, Check: trial.Check}})
		err = errors.Join(err, trial.End(context.WithoutCancel(ctx)))
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	return append(problem.List{{
		Code: upgrade.CodeSettings, Severity: problem.Error, Message: "a trial of the new CoreDNS has failed",
		Remedy: "remove the cause, or add " + checkDNSTrial + " to preflight.waive",
	}}, problem.From(err, upgrade.CodeSettings, "")...)
}

// notePrepared also fetches the image that the datastore may need on its way, and a newer runtime.
func (w *work) notePrepared(ctx context.Context, progress operation.Progress) error {
	repository, tag := splitTag(w.images.Datastore)
	if w.hasMember() && repository != "" {
		d := w.datastore()
		defer d.Close()
		s, err := d.agreed(ctx)
		own, _ := d.own(s, w.site.Cluster)
		if bridge := w.bridgeFor(own.Version, tag); err == nil && bridge != "" {
			err = w.fetchBridge(ctx, tag, repository+":"+bridge, progress)
		}
		if err != nil {
			return err
		}
	}
	// Status tells of a failure, which need not keep Kubernetes back.
	if w.site.Programs.Images == "" {
		_ = w.downloadRuntime(ctx, progress)
	}
	return w.store.Update(func(s *state.State) {
		if w.entry.Journey != "" && s.Upgrade.Serial == w.entry.Journey {
			s.Upgrade.NotePrepared(w.site.Config.Version, tag)
		}
	})
}

// hopsAway says how many minor versions the one that is being prepared is ahead of the node.
func (w *work) hopsAway() int {
	return release.MinorsAhead(w.site.Config.Version, w.store.Get().Node.Config.Version)
}

// bridgeFor cannot know which etcd the hops between will leave, and then takes the bridge for needed.
func (w *work) bridgeFor(running, tag string) string {
	if w.hopsAway() <= 1 {
		return etcd.Bridge(running, tag)
	}
	if bridge := release.EtcdBridgeFor(w.site.Config.Version); etcd.Crosses(running, tag) && release.Older(running, bridge) {
		return bridge
	}
	return ""
}

func splitTag(image string) (repository, tag string) {
	i := strings.LastIndex(image, ":")
	return image[:max(i, 0)], image[i+1:]
}

func (w *work) fetchBridge(ctx context.Context, tag, image string, progress operation.Progress) error {
	want := cri.Images{Required: []string{image}, Progress: progress}
	if set := w.site.Programs; set.Bridge == image {
		want.Archive, want.Archived = set.Images, want.Required
	}
	if err := w.client.EnsureImages(ctx, want); err != nil {
		return &problem.Problem{
			Code: cri.CodeImagePull, Severity: problem.Error, Evidence: err.Error(),
			Message: fmt.Sprintf("etcd can be upgraded to %s only by way of %s, which is not to be had", tag, image),
			Remedy:  "make the bundle with 'kubetend bundle create --image " + image + "', or let the node reach the registry",
		}
	}
	return nil
}
