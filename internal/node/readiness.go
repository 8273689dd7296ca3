package node

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/host/cri"
)

// Each of these sets of probes holds the one before it, so that a wait also
// notices when something that it builds on breaks.

// serving passes once the API can be used.
func (w *work) serving() []health.Probe {
	serving, _ := w.driver.Probes(w.site, w.running())
	if w.runtime.Embedded() {
		return append(serving, w.runtimeProbe())
	}
	return append([]health.Probe{w.runtimeProbe()}, serving...)
}

// components passes once every component is healthy.
func (w *work) components() []health.Probe {
	_, rest := w.driver.Probes(w.site, w.running())
	return append(w.serving(), rest...)
}

// readiness passes once the node can run workloads.
func (w *work) readiness(exceptPods ...string) []health.Probe {
	return append(w.components(),
		w.nodeProbe(kube.NodeReady),
		w.apiProbe("system-pods", func(ctx context.Context, api *kube.Connection) error { return w.checkSystemPods(ctx, api, exceptPods) }),
		w.apiProbe("services", w.checkServices),
	)
}

// monitoring is readiness for a node that has been ready. It goes by the control
// plane's own answers: a kubelet that restarts calls its pods unready for a while.
func (w *work) monitoring() []health.Probe { return w.readiness(w.driver.ControlPlanePods(w.site)...) }

func (w *work) waitAPI(ctx context.Context, progress operation.Progress) error {
	if err := w.wait(ctx, w.serving(), progress); err != nil {
		return err
	}
	// A full disk must not keep the node from being ready, and its check names it.
	if err := clock.Host().Note(); err != nil {
		w.warn(err.Error())
	}
	return w.driver.Flush(w.site)
}

// freeLeases only saves time, as a Lease ends by itself.
func (w *work) freeLeases(ctx context.Context, _ operation.Progress) error {
	elector, elects := w.driver.(distro.Elector)
	api, err := w.api()
	if err != nil || !elects || w.servers() != nil || w.site.Config.Components.StockTiming {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	freed, err := elector.FreeLeases(bounded, w.site, w.running(), api)
	if freed != nil {
		w.notice("freed the Leases of the last " + strings.Join(freed, " and "))
	}
	if err != nil && ctx.Err() == nil {
		w.warn(err.Error())
	}
	return ctx.Err()
}

func (w *work) waitComponents(ctx context.Context, progress operation.Progress) error {
	return w.wait(ctx, w.components(), progress)
}

func (w *work) waitReady(ctx context.Context, progress operation.Progress) error {
	if w.site.Config.Network.CNI != config.CNINone {
		return w.wait(ctx, w.readiness(), progress)
	}
	return w.wait(ctx, append(w.readiness(), w.networkAddonProbe()), progress)
}

// patience is how long a wait goes on without progress. Zero is the usual.
type patience = time.Duration

// briefly is the patience for what may well never come.
const briefly patience = 30 * time.Second

func (w *work) patience() patience {
	if w.action() == lifecycle.DoJoin {
		return time.Duration(w.site.Config.Join.Watchdog.Stall)
	}
	return 0
}

func hopeless(err error) bool {
	return cluster.Refusal(err) || slices.ContainsFunc(problem.From(err, "", ""), func(p problem.Problem) bool { return p.Code == addon.CodeFailed })
}

// waiter tells the followers and status what it waits for, until done is called.
func (w *work) waiter(patience patience, progress operation.Progress) (waiter health.Waiter, done func()) {
	since, said := time.Now(), ""
	return health.Waiter{Patience: patience, Hopeless: hopeless, Waiting: func(text string, problems problem.List) {
		w.locked(func() { w.waiting, w.waitingSince = problems, since })
		if text != said {
			said = text
			progress(text)
		}
	}}, func() { w.locked(func() { w.waiting = nil }) }
}

func (w *work) wait(ctx context.Context, probes []health.Probe, progress operation.Progress) (err error) {
	waiter, done := w.waiter(w.patience(), progress)
	defer done()
	w.report, err = waiter.For(ctx, probes)
	return err
}

// until calls try until it succeeds, is refused, or stops making progress.
func (w *work) until(ctx context.Context, patience patience, progress operation.Progress, try func(context.Context) error) error {
	waiter, done := w.waiter(patience, progress)
	defer done()
	return waiter.Until(ctx, try)
}

// checkServices leaves CoreDNS to the control planes, as a worker may not look at it.
func (w *work) checkServices(ctx context.Context, api *kube.Connection) error {
	if err := kube.ProxyReady(ctx, api, w.site.Config.Name); err != nil || !w.site.Config.Role.Votes() {
		return err
	}
	return kube.DNSReady(ctx, api)
}

func (w *work) runtimeProbe() health.Probe {
	name := string(w.runtime.Kind)
	remedy, after := "start the host's "+name+", and see its log", ""
	if w.runtime.Embedded() {
		remedy, after = "see 'kubetend logs "+w.driver.Main()+"' and "+w.runtime.Within.Root+"/containerd.log", w.driver.Main()
	} else if w.runtime.Managed {
		remedy = "see 'kubetend logs " + name + "'"
	}
	return health.Probe{Name: name, After: after, Check: func(ctx context.Context) error {
		if w.runtime.Managed {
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

func (w *work) checkSystemPods(ctx context.Context, api *kube.Connection, except []string) error {
	containers, err := w.client.Containers(ctx, metav1.NamespaceSystem)
	if err != nil {
		return err
	}
	return kube.SystemPodsReady(ctx, api, w.site.Config.Name, except, func(id string) bool {
		return slices.ContainsFunc(containers, func(c cri.Container) bool { return c.ID == id && c.Running })
	})
}

func (w *work) nodeProbe(check func(*corev1.Node) error) health.Probe {
	return w.apiProbe("node", func(ctx context.Context, api *kube.Connection) error {
		node, err := kube.GetNode(ctx, api, w.site.Config.Name, w.site.Facts.BootID)
		if err != nil {
			return err
		}
		return check(node)
	})
}

func (w *work) apiProbe(name string, check func(context.Context, *kube.Connection) error) health.Probe {
	return health.Probe{Name: name, After: distro.API, Check: func(ctx context.Context) error {
		api, err := w.api()
		if err != nil {
			return err
		}
		return check(ctx, api)
	}}
}

// retrying gets a step over a moment's trouble, such as another node's election.
func (w *work) retrying(ctx context.Context, progress operation.Progress, try func(*kube.Connection) error) error {
	return w.until(ctx, briefly, progress, func(context.Context) error {
		api, err := w.api()
		if err != nil {
			return err
		}
		return try(api)
	})
}
