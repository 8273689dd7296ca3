package sim

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// notes is what an operator keeps from one command to the next.
type notes struct {
	// base has the lines that every config of the site has.
	base                 string
	version              string
	controlPlane, worker config.Secret
	backup               []byte
}

// site is a state of the world from which histories begin.
type site struct {
	name   string
	parent *site
	build  func(*world) error

	once  sync.Once
	world *world
}

// scenario is a command at a site. The sweep cuts it at each effect of one host.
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

// set writes a config with the site's own lines.
func (w *world) set(h *machine, lines ...string) { w.configure(h, append(lines, w.kept.base)...) }

func (s *site) then(name string, build func(*world) error) *site {
	return &site{name: name, parent: s, build: build}
}

// sites are those of one distribution.
type sites struct{ empty, lone, ready, pair, trio *site }

func sitesOf(distribution config.Distribution, base string) (s sites) {
	s.empty = &site{name: "empty hosts", build: func(w *world) error {
		w.kept = notes{base: "distribution: " + string(distribution) + "\n" + base, version: oldVersion}
		if distribution == config.K3s {
			w.kept.version += k3sBuild
		}
		for _, h := range w.hosts {
			w.set(h)
		}
		return nil
	}}
	s.lone = s.empty.then("a lone node", func(w *world) (err error) {
		if err = w.up(w.n(1), w.kept.version); err == nil {
			w.kept.backup, err = w.backUp(w.n(1))
		}
		return err
	})
	s.ready = s.lone.then("a node with tokens", func(w *world) (err error) {
		if w.kept.worker, err = w.token(w.n(1), token.Worker); err == nil {
			w.kept.controlPlane, err = w.token(w.n(1), token.ControlPlane)
		}
		return err
	})
	s.pair = s.ready.then("a control plane and a worker", func(w *world) error { return w.join(w.n(4), w.kept.worker) })
	s.trio = s.ready.then("three control planes", func(w *world) (err error) {
		if err = errors.Join(w.join(w.n(2), w.kept.controlPlane), w.join(w.n(3), w.kept.controlPlane)); err == nil {
			w.kept.backup, err = w.backUp(w.n(1))
		}
		return err
	})
	return s
}

// release returns the site's form of a version.
func (w *world) release(version string) string {
	return version + strings.TrimPrefix(w.kept.version, oldVersion)
}

const (
	kubeletSetting = "components: {kubelet: {args: {v: '2'}}}"
	brokenSetting  = "components: {kubelet: {args: {broken: 'true'}}}"
	clusterSetting = "components: {apiServer: {args: {v: '2'}}}"
)

// These make the parts of scenarios.

func command(verb lifecycle.Verb) func(*world, *machine) error {
	return func(w *world, h *machine) error { return w.do(h, verb) }
}

func ending(verb lifecycle.Verb) func(*world, *machine) error {
	return func(w *world, h *machine) error { return w.end(h, verb) }
}

func applying(lines ...string) func(*world, *machine) error {
	return func(w *world, h *machine) error {
		w.set(h, lines...)
		return w.up(h, "")
	}
}

func upgrading(version string) func(*world, *machine) error {
	return func(w *world, h *machine) error { return w.upgrade(h, w.release(version)) }
}

func offering(runtime string) func(*world, *machine) error {
	return func(w *world, h *machine) error {
		w.locked(func() { h.runtimeAtHand = runtime })
		return w.up(h, "")
	}
}

func joiningAs(role config.Role, lines ...string) func(*world, *machine) error {
	return func(w *world, h *machine) error {
		if w.set(h, append([]string{"role: " + string(role)}, lines...)...); role == config.Worker {
			return w.join(h, w.kept.worker)
		}
		return w.join(h, w.kept.controlPlane)
	}
}

// changingCluster also asks a control plane again that has rejected the change.
func changingCluster(w *world, h *machine) error {
	var rejected bool
	if w.locked(func() { rejected = h.stored().Rejected != nil }); rejected {
		return w.up(h, "")
	}
	return applying(clusterSetting)(w, w.n(1))
}

func restoring(w *world, h *machine) error { return w.restore(h, w.kept.backup) }

func losing(number int, paths ...string) func(*world) {
	return func(w *world) {
		h := w.n(number)
		w.cutPower(h, outage)
		for _, path := range paths {
			h.disk.put(path, nil)
		}
	}
}

func switchingOff(numbers ...int) func(*world) {
	return func(w *world) {
		for _, number := range numbers {
			w.cutPower(w.n(number), 100*24*time.Hour)
		}
	}
}

func isUp(w *world, h *machine, _ state.State) bool { return w.works(h.name) }

func isGone(_ *world, h *machine, _ state.State) bool {
	own := h.disk.find(layout.StateDir)
	return (own == nil || len(own.names) == 0) && !h.disk.exists(unitFile) && len(h.children) == 0
}

func isReset(w *world, h *machine, st state.State) bool {
	return isGone(w, h, st) && len(h.pods) == 0 && !h.disk.exists(caFile)
}

func isReleased(w *world, h *machine, st state.State) bool {
	return isGone(w, h, st) && h.main() != nil
}

func inFirstCluster(w *world, h *machine, st state.State) bool {
	return w.works(h.name) && st.Cluster.ID == w.n(1).stored().Cluster.ID
}

func standsAlone(w *world, h *machine, st state.State) bool {
	return w.works(h.name) && !st.Cluster.Others && !inFirstCluster(w, h, st)
}

func inNewEpoch(w *world, h *machine, st state.State) bool {
	return w.works(h.name) && st.Cluster.Epoch > 0
}

func hasKubeletArgs(count int) func(*world, *machine, state.State) bool {
	return func(w *world, h *machine, st state.State) bool {
		return w.works(h.name) && len(st.Node.Config.Components.Kubelet.Args) == count
	}
}

func runs(version string) func(*world, *machine, state.State) bool {
	return func(w *world, h *machine, st state.State) bool {
		return w.works(h.name) && st.Node.Config.Version == w.release(version) && st.Upgrade.Phase.Final()
	}
}

func runsRuntime(version string) func(*world, *machine, state.State) bool {
	return func(w *world, h *machine, _ state.State) bool {
		return w.works(h.name) && h.runtimeVersion() == version
	}
}

// everywhere asks each host that has a daemon.
func everywhere(achieved func(*world, *machine, state.State) bool) func(*world, *machine, state.State) bool {
	return func(w *world, _ *machine, _ state.State) bool {
		return !slices.ContainsFunc(w.hosts, func(h *machine) bool { return h.alive() != nil && !achieved(w, h, h.stored()) })
	}
}

func scenarios() (list []scenario) {
	for _, distribution := range []config.Distribution{config.Kubeadm, config.K3s} {
		s := sitesOf(distribution, "")
		own := slices.Concat(ofALoneNode(s), ofMembership(s), ofACluster(s), ofOtherTools(distribution))
		if distribution == config.K3s {
			own = append(own, ofK3s(s)...)
		} else {
			own = append(own, ofKubeadm(s)...)
		}
		for _, each := range own {
			each.name = string(distribution) + "/" + each.name
			list = append(list, each)
		}
	}
	return list
}

func ofALoneNode(s sites) []scenario {
	stopped := s.lone.then("a stopped node", func(w *world) error { return w.do(w.n(1), lifecycle.Stop) })
	return []scenario{
		{"init", s.empty, 1, nil, func(w *world, h *machine) error { return w.up(h, w.kept.version) }, isUp},
		{"boot", s.lone, 1, losing(1), nil, isUp},
		{"update", s.lone, 1, nil, applying("labels: {a: b}"), func(_ *world, _ *machine, st state.State) bool { return st.Node.Config.Labels["a"] == "b" }},
		{"reconfigure", s.lone, 1, nil, applying(kubeletSetting), hasKubeletArgs(1)},
		{"reconfigure-undone", s.lone, 1, nil, applying(brokenSetting), hasKubeletArgs(0)},
		{"restart", s.lone, 1, nil, command(lifecycle.Restart), isUp},
		{"stop", s.lone, 1, nil, command(lifecycle.Stop), func(_ *world, h *machine, st state.State) bool { return st.Stopped && h.main() == nil }},
		{"start", stopped, 1, nil, command(lifecycle.Start), isUp},
		{"upgrade", s.lone, 1, nil, upgrading(newVersion), runs(newVersion)},
		{"upgrade-undone", s.lone, 1, nil, upgrading(brokenVersion), runs(oldVersion)},
		{"restore", s.lone, 1, nil, restoring, inNewEpoch},
		{"restore-elsewhere", s.lone, 2, switchingOff(1), restoring, inNewEpoch},
		{"renew", s.lone, 1, nil, command(lifecycle.Renew), isUp},
		{"repair-files", s.lone, 1, func(w *world) { w.n(1).disk.put(manifestOf(apiPod), nil) }, nil, isUp},
		{"reset", s.lone, 1, nil, ending(lifecycle.Reset), isReset},
	}
}

func ofMembership(s sites) []scenario {
	twoClusters := s.ready.then("two lone nodes", func(w *world) error { return w.up(w.n(2), w.kept.version) })
	moved := twoClusters.then("a control plane with a saved cluster", func(w *world) error { return w.join(w.n(2), w.kept.controlPlane) })
	isEmpty := func(_ *world, h *machine, st state.State) bool { return !st.Node.HasCluster() && h.main() == nil }
	return []scenario{
		{"join-worker", s.ready, 4, nil, joiningAs(config.Worker), inFirstCluster},
		{"join-control-plane", s.ready, 2, nil, joiningAs(config.ControlPlane), inFirstCluster},
		{"join-tie-breaker", moved, 3, nil, joiningAs(config.TieBreaker), inFirstCluster},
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
		{"withdraw", removed, 3, func(w *world) { w.n(3).back = time.Now() }, nil, func(_ *world, h *machine, st state.State) bool {
			return !st.Cluster.Belongs() && h.main() == nil
		}},
	}
}

// ofOtherTools has nodes that can do without kubetend.
func ofOtherTools(distribution config.Distribution) []scenario {
	base := "network: {cni: none}"
	if distribution == config.Kubeadm {
		base += "\napi: {endpoint: '192.0.2.1:6443'}"
	}
	s := sitesOf(distribution, base)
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
		{"rollback", upgraded, 1, nil, command(lifecycle.Rollback), runs(oldVersion)},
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
