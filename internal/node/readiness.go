package node

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cri"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
)

// Each of these sets of probes holds the one before it, so that a wait also
// notices when something that it builds on breaks.

// serving passes once the API can be used.
func (w *work) serving() []health.Probe {
	serving, _ := w.driver.Probes(w.site, w.running())
	return append([]health.Probe{w.runtimeProbe()}, serving...)
}

// components passes once every component is healthy.
func (w *work) components() []health.Probe {
	_, rest := w.driver.Probes(w.site, w.running())
	return append(w.serving(), rest...)
}

// readiness passes once the node can run workloads.
func (w *work) readiness() []health.Probe {
	return append(w.components(),
		w.nodeProbe(kube.NodeReady),
		w.apiProbe("system-pods", w.checkSystemPods),
		w.apiProbe("services", func(ctx context.Context, api *kube.Connection) error { return kube.ServicesReady(ctx, api) }),
	)
}

func (w *work) waitAPI(ctx context.Context, progress operation.Progress) error {
	return w.wait(ctx, w.serving(), progress)
}

func (w *work) waitComponents(ctx context.Context, progress operation.Progress) error {
	return w.wait(ctx, w.components(), progress)
}

func (w *work) waitReady(ctx context.Context, progress operation.Progress) error {
	return w.wait(ctx, w.readiness(), progress)
}

func (w *work) wait(ctx context.Context, probes []health.Probe, progress operation.Progress) (err error) {
	w.report, err = health.Wait(ctx, probes, progress)
	// An update restarts nothing, so a component that is down is not its fault.
	if w.entry.Name == string(lifecycle.DoUpdate) {
		return operation.Later(err)
	}
	return err
}

func (w *work) runtimeProbe() health.Probe {
	name := string(w.runtime.Kind)
	return health.Probe{Name: name, Check: func(ctx context.Context) error {
		remedy := "start the host's " + name + ", and see its log"
		if w.runtime.Managed {
			remedy = "see 'kubetend logs " + name + "'"
			if err := distro.ChildUp(w.children.Status(name)); err != nil {
				return err
			}
		}
		if err := w.client.Healthy(ctx); err != nil {
			return health.Failing(name+" is not healthy", err.Error(), remedy)
		}
		return nil
	}}
}

func (w *work) checkSystemPods(ctx context.Context, api *kube.Connection) error {
	containers, err := w.client.Containers(ctx, metav1.NamespaceSystem)
	if err != nil {
		return err
	}
	return kube.SystemPodsReady(ctx, api, w.site.Config.Name, func(id string) bool {
		return slices.ContainsFunc(containers, func(c cri.Container) bool { return c.ID == id && c.Running })
	})
}
