package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/hook"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file start and stop processes.

func (w *work) startRuntime(ctx context.Context, progress operation.Progress) error {
	if err := podnet.Scrub(); err != nil {
		return err
	}
	switch {
	case w.runtime.Embedded() && w.children.Status(w.driver.Main()).Running:
		return nil
	case w.runtime.Embedded():
		return w.runtime.Scrub()
	case w.runtime.Managed:
		if err := w.superviseRuntime(ctx); err != nil {
			return err
		}
	}
	if err := w.wait(ctx, []health.Probe{w.runtimeProbe()}, progress); err != nil {
		return err
	}
	w.removeFuturePods(ctx)
	return nil
}

// removeFuturePods only warns: a pod that stays must not keep the others from starting.
func (w *work) removeFuturePods(ctx context.Context) {
	removed, err := w.client.RemoveFuturePods(ctx, time.Now())
	if removed > 0 {
		w.notice(fmt.Sprintf("removed %d dead pods that were dated later than the clock", removed))
	}
	if err != nil && ctx.Err() == nil {
		w.warn(err.Error())
	}
}

// loadIntoEmbedded has to wait for the main process, and is done before that has pods to run.
func (w *work) loadIntoEmbedded(ctx context.Context, progress operation.Progress) error {
	main := health.Probe{Name: w.driver.Main(), Check: func(context.Context) error { return distro.ChildUp(w.children.Status(w.driver.Main())) }}
	if err := w.wait(ctx, []health.Probe{main, w.runtimeProbe()}, progress); err != nil {
		return err
	}
	w.removeFuturePods(ctx)
	return w.loadImages(ctx, progress)
}

func (w *work) runtimeSetup(ctx context.Context) (cri.Setup, error) {
	direct := []string{w.site.Config.Name}
	for _, address := range w.site.Addresses {
		direct = append(direct, address.String())
	}
	settings := cri.Settings{
		Config: w.site.Config, Facts: w.site.Facts, ProgramDirs: w.site.Programs.RuntimeDirs(),
		SandboxImage: w.images.Sandbox, Direct: direct,
	}
	if w.site.Config.Network.CNI.BringsPlugins() {
		settings.Network = w.driver.Traits().Network
	}
	return w.runtime.Setup(ctx, settings)
}

func (w *work) superviseRuntime(ctx context.Context) error {
	setup, err := w.runtimeSetup(ctx)
	if err != nil {
		return err
	}
	// Stopping comes before writing: if that is cut, the files still differ.
	if w.changesSettings() && !setup.Installed() {
		if err := w.children.Stop(ctx, setup.Spec.Name); err != nil {
			return err
		}
	}
	runtime := w.runtime
	setup.Spec.Clear = func() error { return errors.Join(setup.Install(), runtime.Scrub()) }
	return w.children.Start(ctx, setup.Spec)
}

// How long each rank waits for a control plane that stays down, and after one has come up.
const (
	staggerLimit = 25 * time.Second
	staggerGap   = 5 * time.Second
)

// stagger lets the control planes of a cluster that was all down start in the order of their names.
func (w *work) stagger(ctx context.Context, progress operation.Progress) error {
	rank := slices.Index(slices.Sorted(maps.Keys(w.site.Cluster.Servers)), w.site.Config.Name)
	peers := w.site.PeerAPIs()
	if rank <= 0 || w.action() != lifecycle.DoStart || w.mainRuns() || distro.Listening(ctx, peers) != "" {
		return nil
	}
	longest := time.Duration(rank) * staggerLimit
	due := time.Now().Add(longest)
	return w.until(ctx, longest+staggerLimit, progress, func(ctx context.Context) error {
		if soon := time.Now().Add(time.Duration(rank-1) * staggerGap); soon.Before(due) && distro.Listening(ctx, peers) != "" {
			due = soon
		}
		if time.Now().Before(due) {
			return health.Failing(fmt.Sprintf("%d control planes go first", rank), "", "this one starts by "+due.Format(time.TimeOnly))
		}
		return nil
	})
}

func (w *work) startMain(ctx context.Context, _ operation.Progress) error {
	main, err := w.startHelpers(ctx)
	if err != nil {
		return err
	}
	// A kubelet that starts would run the new pods beside the old, which hold their ports.
	if !w.children.Status(main.Name).Running {
		outdated, err := w.driver.OutdatedPods(ctx, w.site, w.running())
		if outdated != nil {
			err = w.client.EndPods(ctx, outdated)
		}
		if err != nil {
			return err
		}
	}
	return w.children.Start(ctx, w.clearKubeletState(main))
}

func (w *work) startHelpers(ctx context.Context) (main supervisor.Spec, err error) {
	w.absorbing.Lock()
	err = errors.Join(w.remember(func(*state.Membership) {}), w.driver.Reach(w.site))
	w.absorbing.Unlock()
	if err != nil {
		return main, err
	}
	main, helpers, err := w.driver.Processes(w.site)
	// It may be left from another role.
	if !slices.ContainsFunc(helpers, func(s supervisor.Spec) bool { return s.Name == distro.ProxyName }) {
		err = errors.Join(err, w.children.Stop(ctx, distro.ProxyName))
	}
	for _, helper := range helpers {
		err = errors.Join(err, w.children.Start(ctx, helper))
	}
	return main, err
}

func (w *work) stopMain(ctx context.Context, _ operation.Progress) error {
	return w.children.Stop(ctx, w.driver.Main())
}

// keepRuntime keeps up what pods and hooks depend on while the main process is stopped.
func (w *work) keepRuntime(ctx context.Context, progress operation.Progress) error {
	if w.action() == lifecycle.DoWithdraw {
		w.stopWatch()
		w.forgetCluster()
	}
	// Once its files have been replaced, the old settings no longer hold.
	if !w.store.Get().Node.HasCluster() || w.entry.Did(stepEndHooks) && w.action() != lifecycle.DoJoin && w.action() != lifecycle.DoRestore {
		return nil
	}
	// The host keeps the new settings that the operation has given it.
	kept := w.current()
	kept.entry.Name, kept.entry.Started, kept.prepared = string(lifecycle.DoStop), w.entry.Started, w.prepared
	if err := kept.inspect(ctx); err != nil {
		return err
	}
	_, err := kept.startHelpers(ctx)
	return errors.Join(err, kept.startRuntime(ctx, progress))
}

// hookSteps makes each hook a step, so that the journal knows which have run.
func (w *work) hookSteps(action lifecycle.Action) (steps, error) {
	reason, runs := action.HookReason()
	if !runs {
		return nil, nil
	}
	hooks, err := hook.List(layout.HooksDir, w.site.Config.Hooks.Dirs...)
	var list steps
	for _, h := range hooks {
		list = append(list, operation.Step{Name: "hook:" + h.Name, Unbroken: true, Do: func(ctx context.Context, _ operation.Progress) error {
			err := w.runHook(ctx, h, reason)
			if err != nil && !h.Required && ctx.Err() == nil {
				w.warn(err.Error())
				return nil
			}
			return err
		}})
	}
	list = append(list, operation.Step{Name: stepEndHooks, Do: func(context.Context, operation.Progress) error { return w.oweHooks(false) }})
	return patiently(list), err
}

func (w *work) oweHooks(owed bool) error {
	return w.store.Update(func(s *state.State) { s.HooksOwed = owed })
}

func (w *work) runHook(ctx context.Context, h hook.Hook, reason lifecycle.Reason) error {
	const maxLogSize = 1 << 20
	if err := w.oweHooks(true); err != nil {
		return err
	}
	path := supervisor.LogPath(layout.LogDir, "hooks")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	err = h.Run(ctx, string(reason), time.Duration(w.site.Config.Hooks.Timeout), log)
	if _, err := logfile.Rotate(path, maxLogSize); err != nil {
		w.warn(err.Error())
	}
	return err
}
