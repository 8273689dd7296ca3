package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file start and stop processes.

func startRuntime(ctx context.Context, r *Run) error {
	if err := r.PodNetwork.Scrub(); err != nil {
		return err
	}
	switch {
	case r.Member.Runtime.Embedded() && r.Children.Status(r.Driver.Main()).Running:
		return nil
	case r.Member.Runtime.Embedded():
		return r.Runtimes.Scrub(r.Member.Runtime)
	case r.Member.Runtime.Managed:
		if err := superviseRuntime(ctx, r); err != nil {
			return err
		}
	}
	if err := r.Member.Wait(ctx, []health.Probe{r.Member.RuntimeProbe()}); err != nil {
		return err
	}
	removeFuturePods(ctx, r)
	return nil
}

// removeFuturePods only warns: a pod that stays must not keep the others from starting.
func removeFuturePods(ctx context.Context, r *Run) {
	removed, err := r.Member.CRI.RemoveFuturePods(ctx, time.Now())
	if removed > 0 {
		r.Status.Notice(fmt.Sprintf("removed %d dead pods that were dated later than the clock", removed))
	}
	if err != nil && ctx.Err() == nil {
		r.Status.Warn(err.Error())
	}
}

// loadIntoEmbedded waits for the main process, which contains the runtime, and
// loads the images before any pods need them.
func loadIntoEmbedded(ctx context.Context, r *Run) error {
	main := health.Probe{Name: r.Driver.Main(), Check: func(context.Context) error { return distro.ChildUp(r.Children.Status(r.Driver.Main())) }}
	if err := r.Member.Wait(ctx, []health.Probe{main, r.Member.RuntimeProbe()}); err != nil {
		return err
	}
	removeFuturePods(ctx, r)
	return loadImages(ctx, r)
}

func runtimeSetup(ctx context.Context, r *Run) (member.RuntimeSetup, error) {
	direct := []string{r.Node.Config.Name}
	for _, address := range r.Node.Addresses {
		direct = append(direct, address.String())
	}
	settings := cri.Settings{
		Config: r.Node.Config, Facts: r.Node.Facts, ProgramDirs: r.Node.Programs.RuntimeDirs(),
		SandboxImage: r.Member.Images.Sandbox, Direct: direct, Network: r.Member.NetworkDirs(),
	}
	return r.Runtimes.Setup(ctx, r.Member.Runtime, settings)
}

func superviseRuntime(ctx context.Context, r *Run) error {
	setup, err := runtimeSetup(ctx, r)
	if err != nil {
		return err
	}
	// Stop before writing the files: if this is interrupted, they still differ,
	// and the next run restarts the runtime.
	if r.Restarts && !setup.Installed {
		if err := r.Children.Stop(ctx, setup.Spec.Name); err != nil {
			return err
		}
	}
	runtime := r.Member.Runtime
	setup.Spec.Clear = func() error { return errors.Join(setup.Install(), r.Runtimes.Scrub(runtime)) }
	return r.Children.Start(ctx, setup.Spec)
}

// How long a control plane waits for each one ranked before it: while none is up, and once one has come up.
const (
	staggerLimit = 25 * time.Second
	staggerGap   = 5 * time.Second
)

// stagger lets the control planes of a cluster that was all down start in the order of their names.
func stagger(ctx context.Context, r *Run) error {
	var rank int
	if staggerer, staggers := r.Driver.(distro.Staggerer); staggers && r.Staggers {
		rank = staggerer.StartsAfter(*r.Node)
	}
	peers := r.Node.PeerAPIs()
	if rank <= 0 || r.MainRuns() || r.Network.Listening(ctx, peers) != "" {
		return nil
	}
	longest := time.Duration(rank) * staggerLimit
	due := time.Now().Add(longest)
	return r.Member.Until(ctx, longest+staggerLimit, func(ctx context.Context) error {
		if soon := time.Now().Add(time.Duration(rank-1) * staggerGap); soon.Before(due) && r.Network.Listening(ctx, peers) != "" {
			due = soon
		}
		if time.Now().Before(due) {
			return health.Failing(fmt.Sprintf("%d control planes go first", rank), "", "this one starts by "+due.Format(time.TimeOnly))
		}
		return nil
	})
}

func startMain(ctx context.Context, r *Run) error {
	main, err := startHelpers(ctx, r)
	if err != nil {
		return err
	}
	// Stop outdated pods first: a starting kubelet would run the new pods next to
	// the old ones, which hold their ports.
	if !r.Children.Status(main.Name).Running {
		if err := setAsideStrays(r); err != nil {
			return err
		}
		outdated, err := r.Driver.OutdatedPods(ctx, *r.Node, r.Member.Running())
		if outdated != nil {
			err = r.Member.CRI.EndPods(ctx, outdated)
		}
		if err != nil {
			return err
		}
	}
	return r.Children.Start(ctx, clearKubeletState(r, main))
}

func startHelpers(ctx context.Context, r *Run) (main supervisor.Spec, err error) {
	if err := r.Member.Reach(); err != nil {
		return main, err
	}
	if r.Store.Get().Reserves {
		r.Node.Reserved = reservation(r.Member)
	}
	main, helpers, err := r.Driver.Processes(*r.Node)
	// The proxy may be left from an earlier role.
	if !slices.ContainsFunc(helpers, func(s supervisor.Spec) bool { return s.Name == distro.ProxyName }) {
		err = errors.Join(err, r.Children.Stop(ctx, distro.ProxyName))
	}
	for _, helper := range helpers {
		err = errors.Join(err, r.Children.Start(ctx, helper))
	}
	return main, err
}

func stopForRestart(ctx context.Context, r *Run) error {
	// Only a restart that was asked for has hooks, and a stop is the first half of one.
	if r.hooks != nil || r.Store.Get().Stopped {
		if err := beginReserving(ctx, r); err != nil {
			return err
		}
	}
	return stopMain(ctx, r)
}

func stopMain(ctx context.Context, r *Run) error {
	return r.Children.Stop(ctx, r.Driver.Main())
}

func stopControlPlane(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	// Removing a pod kills it, and etcd would lose what it has not yet committed.
	if pods := r.Driver.ControlPlanePods(*r.Node); pods != nil {
		return r.Member.CRI.EndPods(ctx, pods)
	}
	return nil
}

// keepRuntime keeps the runtime and the helpers running for pods and hooks while the main process is stopped.
func keepRuntime(ctx context.Context, r *Run) error {
	if !r.Store.Get().Node.HasCluster() {
		return nil
	}
	// The host keeps the new settings that the operation has given it.
	kept := current(r)
	kept.prepared = r.prepared
	if err := inspect(ctx, kept); err != nil {
		return err
	}
	_, err := startHelpers(ctx, kept)
	return errors.Join(err, startRuntime(ctx, kept))
}

// keepRuntimeForHooks is keepRuntime until the hooks have run. After that the
// operation replaces the files, and the old settings no longer apply.
func keepRuntimeForHooks(ctx context.Context, r *Run) error {
	if r.Entry.Did(state.StepEndHooks) {
		return nil
	}
	return keepRuntime(ctx, r)
}

// bringUp starts as much of the node as it can. Once the step named until is done, it
// starts only the runtime. It skips preflight, because it is meant for broken nodes.
func bringUp(ctx context.Context, r *Run, until string) error {
	if err := errors.Join(inspect(ctx, r), ctx.Err()); err != nil {
		return operation.Later(err)
	}
	if err := startRuntime(ctx, r); err != nil {
		return operation.Later(err)
	}
	if st := r.Store.Get(); r.Entry.Did(until) || st.Stopped || st.HooksOwed || !st.Cluster.Belongs() {
		return nil
	}
	damaged, unfit := r.Driver.Damaged(*r.Node, true)
	if unfit != nil {
		r.Status.Warn(unfit.Error())
		return nil
	}
	return startRepaired(ctx, r, damaged)
}

// startRepaired starts the main process, after trying to replace any files that a power cut has damaged.
func startRepaired(ctx context.Context, r *Run, damaged []string) error {
	if damaged != nil {
		now, err := lastGood(ctx, r, Options{OnlyWaits: true})
		if err == nil {
			err = verifyFiles(ctx, now)
		}
		if err != nil {
			r.Status.Warn(err.Error())
		}
	}
	return startMain(ctx, r)
}
