package sim

import (
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// scenario is a command at a site. Its name begins with that of the operation that it is about.
type scenario struct {
	name string
	site *site
	host int
	// prepare harms the site. The operator may have to repeat act, and without one the node has to help itself.
	prepare func(*world)
	act     func(*world, *machine) error
	// achieved is asked with the world's lock held.
	achieved func(*world, *machine, state.State) bool
}

// sweep is a scenario with the host whose effects are cut.
type sweep struct {
	scenario
	cut int
	// failing is a step whose effects fail until the operation is undone. Only what follows that is cut.
	failing string
}

func sweeps() (list []sweep) {
	// The steps whose failure takes the most back, where no broken setting or release does.
	failing := map[string]string{
		"init": "render", "join-worker": "install-files", "adopt": "publish-config", "adopt-worker": "load-images", "release": "leave-programs",
		"restore": "rebuild-datastore", "recover-quorum": "rebuild-datastore", "convert": "copy-datastore",
	}
	// In these, the leader acts for a worker.
	served := []string{"leave-worker", "upgrade-worker", "replace-runtime-worker"}
	for _, distribution := range []config.Distribution{config.Kubeadm, config.K3s} {
		at := sitesOf(distribution, "")
		own := ofKubeadm
		if distribution == config.K3s {
			own = ofK3s
		}
		for _, s := range slices.Concat(ofALoneNode(at), ofMembership(at), ofACluster(at), ofOtherTools(distribution), own(at)) {
			add := func(suffix string, cut int, failing string) {
				named := s
				named.name = string(distribution) + "/" + s.name + suffix
				list = append(list, sweep{named, cut, failing})
			}
			if add("", s.host, ""); failing[s.name] != "" {
				add("-undone", s.host, failing[s.name])
			}
			if slices.Contains(served, s.name) {
				add("-on-the-leader", 1, "")
			}
		}
	}
	return list
}

func ofALoneNode(s sites) []scenario {
	stopped := s.lone.then("a stopped node", func(w *world) error { return w.do(w.n(1), lifecycle.Stop) })
	return []scenario{
		{"init", s.empty, 1, nil, func(w *world, h *machine) error { return w.up(h, w.kept.version) }, isUp},
		{"start", s.lone, 1, losing(1), nil, isUp},
		{"update", s.lone, 1, nil, applying("labels: {a: b}"), func(_ *world, _ *machine, st state.State) bool { return st.Node.Config.Labels["a"] == "b" }},
		{"reconfigure", s.lone, 1, nil, applying(kubeletSetting), hasKubeletArgs(1)},
		{"reconfigure-undone", s.lone, 1, nil, applying(brokenSetting), hasKubeletArgs(0)},
		{"restart", s.lone, 1, nil, command(lifecycle.Restart), isUp},
		{"stop", s.lone, 1, nil, command(lifecycle.Stop), func(_ *world, h *machine, st state.State) bool { return st.Stopped && h.main() == nil }},
		{"restart-after-a-stop", stopped, 1, nil, command(lifecycle.Start), isUp},
		{"upgrade", s.lone, 1, nil, upgrading(newVersion), runs(newVersion)},
		{"upgrade-undone", s.lone, 1, nil, upgrading(brokenVersion), runs(oldVersion)},
		{"restore", s.lone, 1, nil, restoring, inNewEpoch},
		{"restore-elsewhere", s.lone, 2, switchingOff(1), restoring, inNewEpoch},
		{"rebuild-state", s.lone, 1, losingTheState(1), nil, isUp},
		{"rebuild-state-worker", s.pair, 4, losingTheState(4), nil, inFirstCluster},
		{"rebuild-state-voter", s.trio, 3, losingTheState(3), nil, inFirstCluster},
		{"repair-certificates", s.lone, 1, nil, command(lifecycle.Renew), isUp},
		{"repair-files", s.lone, 1, func(w *world) { w.n(1).disk.put(manifestOf(apiPod), nil) }, nil, isUp},
		{"repair-host-fit", s.lone, 1, func(w *world) { w.n(1).resolvConf = "/run/resolv.conf" }, nil, func(w *world, h *machine, st state.State) bool {
			return w.works(h.name) && st.HostSettings.ResolvConf == h.resolvConf
		}},
		{"repair-address", s.lone, 1, moving(1), nil, hasMoved},
		{"reset", s.lone, 1, nil, ending(lifecycle.Reset), isReset},
	}
}

func ofMembership(s sites) []scenario {
	twoClusters := s.ready.then("two lone nodes", func(w *world) error { return w.up(w.n(2), w.kept.version) })
	moved := twoClusters.then("a control plane with a saved cluster", func(w *world) error { return w.join(w.n(2), w.kept.controlPlane) })
	tieBroken := moved.then("two control planes and a tie-breaker", func(w *world) error { return joiningAs(config.TieBreaker)(w, w.n(3)) })
	isEmpty := func(_ *world, h *machine, st state.State) bool { return !st.Node.HasCluster() && h.main() == nil }
	return []scenario{
		{"join-worker", s.ready, 4, nil, joiningAs(config.Worker), inFirstCluster},
		{"join-control-plane", s.ready, 2, nil, joiningAs(config.ControlPlane), inFirstCluster},
		{"join-tie-breaker", moved, 3, nil, joiningAs(config.TieBreaker), inFirstCluster},
		{"reconfigure-tie-breaker", tieBroken, 3, nil, applying("role: tie-breaker", kubeletSetting), hasKubeletArgs(1)},
		{"rebuild-state-tie-breaker", tieBroken, 3, losingTheState(3), nil, inFirstCluster},
		{"leave-tie-breaker", tieBroken, 3, nil, command(lifecycle.Leave), standsAlone},
		{"join-with-a-cluster", twoClusters, 2, nil, joiningAs(config.ControlPlane), inFirstCluster},
		{"join-undone", twoClusters, 2, nil, joiningAs(config.ControlPlane, brokenSetting, "join: {watchdog: {attempts: 1}}"), func(w *world, h *machine, st state.State) bool {
			return standsAlone(w, h, st) || isEmpty(w, h, st)
		}},
		{"leave-worker", s.pair, 4, nil, command(lifecycle.Leave), standsAlone},
		{"leave-control-plane", moved, 2, nil, command(lifecycle.Leave), standsAlone},
		{"reset-worker", s.pair, 4, nil, ending(lifecycle.Reset), isReset},
		{"reset-control-plane", s.trio, 3, nil, ending(lifecycle.Reset), isReset},
	}
}

func ofACluster(s sites) []scenario {
	upgradingAll := func(w *world, _ *machine) error { return w.upgradeCluster(w.n(1), w.release(newVersion)) }
	removed := s.trio.then("a control plane that was removed while it was off", func(w *world) error {
		w.locked(func() { switchingOff(3)(w) })
		return w.removeMember(w.n(1), "n3")
	})
	return []scenario{
		{"reconfigure-cluster", s.trio, 2, nil, changingCluster,
			everywhere(func(_ *world, _ *machine, st state.State) bool {
				return len(st.Node.Config.Components.APIServer.Args) == 1
			})},
		{"reconfigure-worker", s.pair, 4, nil, applying(kubeletSetting), hasKubeletArgs(1)},
		{"upgrade-control-plane", s.trio, 2, nil, upgradingAll, everywhere(runs(newVersion))},
		{"upgrade-worker", s.pair, 4, nil, upgradingAll, everywhere(runs(newVersion))},
		{"recover-quorum", s.trio, 1, switchingOff(2, 3), command(lifecycle.Recover), inNewEpoch},
		{"restore-in-company", s.trio, 1, nil, restoring, inNewEpoch},
		{"repair-datastore", s.trio, 2, losing(2, databaseOf(true)), nil, isUp},
		{"repair-address-in-company", s.trio, 2, moving(2), nil, hasMoved},
		{"upgrade-in-company-undone", s.trio, 2, nil, upgrading(brokenVersion), runs(oldVersion)},
		{"withdraw", removed, 3, func(w *world) { w.n(3).back = time.Now() }, nil, func(_ *world, h *machine, st state.State) bool {
			return !st.Cluster.Belongs() && h.main() == nil
		}},
	}
}

func ofOtherTools(distribution config.Distribution) []scenario {
	s := releasableSites(distribution)
	releasing := func(number int) func(*world) error {
		return func(w *world) error { return w.do(w.n(number), lifecycle.Release) }
	}
	return []scenario{
		{"release", s.lone, 1, nil, ending(lifecycle.Release), isReleased},
		{"release-worker", s.pair, 4, nil, ending(lifecycle.Release), isReleased},
		{"adopt", s.lone.then("another tool's node", releasing(1)), 1, nil, (*world).adopt, isUp},
		{"adopt-worker", s.pair.then("another tool's worker", releasing(4)), 4, nil, (*world).adopt, inFirstCluster},
	}
}

func ofKubeadm(s sites) []scenario {
	upgraded := s.lone.then("an upgraded node", func(w *world) error { return w.upgrade(w.n(1), newVersion) })
	return []scenario{
		{"upgrade-rolled-back", upgraded, 1, nil, command(lifecycle.Rollback), runs(oldVersion)},
		{"replace-runtime", s.lone, 1, nil, offering(newRuntime), runsRuntime(newRuntime)},
		{"replace-runtime-undone", s.lone, 1, nil, offering(brokenRuntime), runsRuntime(oldRuntime)},
		{"replace-runtime-worker", s.pair, 4, nil, offering(newRuntime), runsRuntime(newRuntime)},
	}
}

func ofK3s(s sites) []scenario {
	growing := func(w *world, h *machine) error {
		_, err := w.token(h, token.ControlPlane)
		return err
	}
	return []scenario{{"convert", s.lone, 1, nil, growing, func(w *world, h *machine, st state.State) bool { return w.works(h.name) && st.Cluster.Replicated }}}
}
