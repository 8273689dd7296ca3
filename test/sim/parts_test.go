package sim

import (
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// This file has what scenarios are made of: commands, harm, and aims.

const (
	kubeletSetting = "components: {kubelet: {args: {v: '2'}}}"
	brokenSetting  = "components: {kubelet: {args: {broken: 'true'}}}"
	clusterSetting = "components: {apiServer: {args: {v: '2'}}}"
)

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

func losingTheState(number int) func(*world) {
	return func(w *world) {
		h := w.n(number)
		losing(number)(w)
		for _, path := range []string{layout.StateFile, layout.StateCopy} {
			dir := h.disk.find(filepath.Dir(path))
			delete(dir.names, filepath.Base(path))
			delete(dir.syncedNames, filepath.Base(path))
		}
	}
}

// moving gives a host another address across a boot.
func moving(number int) func(*world) {
	return func(w *world) {
		h := w.n(number)
		w.cutPower(h, outage)
		h.address = netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + number)})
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

func hasMoved(w *world, h *machine, st state.State) bool {
	return w.works(h.name) && st.Node.Addresses[0] == h.address && strings.HasPrefix(st.Cluster.Servers[h.name].API, h.address.String())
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
