package node

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/state"
)

// This file lists the checks, and keeps repairs and operations out of each other's way.

// CodeMaintenance reminds the operator that nothing is being repaired.
const CodeMaintenance problem.Code = "maintenance"

// The checks whose repairs other code refers to.
const (
	checkFiles        = "files"
	checkHostFit      = "host-fit"
	checkAddress      = "address"
	checkCertificates = "certificates"
	checkDatastore    = "datastore"
	checkBackOff      = "back-off"
	checkKubeletState = "kubelet-state"
	checkForwardRules = "forward-rules"
)

const day = 24 * time.Hour

// checks returns those that every node has. Each looks only at a member that is to be running.
func (n *Node) checks() []upkeep.Check {
	const wait = 30 * time.Second
	data, layers, crashes := &datastoreWatch{Node: n}, &layerWatch{Node: n}, &crashWatch{Node: n}
	list := []upkeep.Check{
		{Name: "state", Detect: n.findDamagedState, Repair: n.rewriteState},
		{Name: checkFiles, Every: wait, Grace: 3 * time.Second, Budget: 20, Detect: n.findDamagedFiles, Repair: n.byOperation(checkFiles, "replaced them, and kept the old in "+layout.AsideDir)},
		{Name: checkHostFit, Every: wait, Grace: 5 * time.Second, Budget: 10, Detect: n.findMisfit, Repair: n.byOperation(checkHostFit, "rendered the node's files for the host as it is")},
		{Name: checkAddress, Every: 5 * time.Second, Grace: 5 * time.Second, Budget: 10, Detect: n.findNewAddress, Repair: n.followAddress},
		{Name: "own-routes", Budget: 20, Detect: n.findMissingRoutes, Repair: n.restoreRoutes},
		{Name: "pod-network", Every: 10 * time.Second, Detect: n.findLostRules, Repair: n.restoreRules},
		{Name: checkForwardRules, Budget: 20, Detect: n.findDroppedPods, Repair: n.admitPods},
		{Name: checkCertificates, Budget: 60, Detect: n.findDueCertificates, Repair: n.byOperation(checkCertificates, "renewed all of the node's certificates")},
		{Name: checkDatastore, Grace: 5 * time.Second, Window: day, Detect: data.find, Repair: data.repair},
		{Name: "datastore-space", Budget: 10, Detect: n.findFullDatastore, Repair: n.reclaimSpace},
		{Name: "hung", Every: 10 * time.Second, Grace: 10 * time.Second, Budget: 10, Detect: n.findHung, Repair: n.endHung},
		{Name: "crash", Every: 250 * time.Millisecond, Rest: crashes.rest, Budget: 20, Detect: crashes.find, Repair: crashes.clear},
		{Name: checkBackOff, Grace: 15 * time.Second, Budget: 10, Detect: n.findBackOff, Repair: n.byOperation(checkBackOff, "restarted kubelet, which tries them at once")},
		{Name: "images", Every: wait, Unhurried: true, Detect: n.findMissingImages, Repair: n.restoreImages},
		{Name: "image-files", Budget: 20, Detect: layers.find, Repair: layers.mend},
		{Name: "runtime", Every: wait, Detect: n.findUnusableRuntime},
		{Name: "host-runtime", Every: time.Minute, Unhurried: true, Detect: n.findOldHostRuntime},
		{Name: "disk", Every: 10 * time.Second, Detect: n.findFullDisk},
		{Name: "clock", Every: 10 * time.Second, Detect: func(context.Context) error { return clock.Host().Check() }},
		{Name: "authorities", Every: time.Minute, Unhurried: true, Detect: n.findAgingAuthorities},
		{Name: "network-policy", Every: time.Minute, Unhurried: true, Detect: n.findIdlePolicies},
		{Name: "clear-secrets", Every: 10 * time.Second, Unhurried: true, Detect: (&clearTextWatch{Node: n}).find},
		{Name: "host", Every: wait, Unhurried: true, Detect: n.recheckHost},
	}
	for i, c := range list {
		list[i].Detect = func(ctx context.Context) error {
			if st := n.store.Get(); st.Node.Stage != state.Member || !st.Cluster.Belongs() || st.Stopped || c.Repair != nil && !leavesRoom(st.Operation) {
				return nil
			}
			return c.Detect(ctx)
		}
	}
	return list
}

// RepairNames lists the repairs that can be switched off.
func RepairNames() []string {
	names := []string{checkKubeletState}
	for _, c := range new(Node).checks() {
		if c.Repair != nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// leavesRoom reports whether a repair may go ahead of what is in the journal.
func leavesRoom(op state.Operation) bool {
	inHooks := op.Began("stop-"+driverOf(op.Target.Config).Main()) && !op.Did(stepEndHooks)
	return op.Name == "" || lifecycle.Action(op.Name).OnlyWaits() && !inHooks
}

// KeepUp runs the node's own checks until ctx is done.
func (n *Node) KeepUp(ctx context.Context) { n.Keep(ctx, n.checks()...) }

// Keep runs more checks until ctx is done. Status shows what they find.
func (n *Node) Keep(ctx context.Context, checks ...upkeep.Check) { n.keeper.Keep(ctx, checks...) }

// Maintain holds all repairs back, or lets them go on.
func (n *Node) Maintain(on bool) error {
	if n.store.Get().Node.Stage == state.Untouched {
		_, err := n.member(false)
		return err
	}
	return n.store.Update(func(s *state.State) { s.Maintenance = on })
}

func maintenance(st state.State) problem.List {
	if !st.Maintenance {
		return nil
	}
	return problem.List{{Code: CodeMaintenance, Message: "maintenance is on, so nothing is repaired or renewed", Remedy: "run 'kubetend maintenance off'"}}
}

// allowRepair says why the operator does not want one made.
func (n *Node) allowRepair(name string) error {
	st := n.store.Get()
	switch {
	case st.Maintenance:
		return upkeep.HeldError("maintenance is on")
	case slices.Contains(st.Node.Config.Repairs.Disabled, name), slices.Contains(st.Operation.Target.Config.Repairs.Disabled, name):
		return upkeep.HeldError("repairs.disabled has " + name)
	}
	return nil
}

// permitRepair holds operations off until the repair has ended.
func (n *Node) permitRepair(name string) (release func(), err error) {
	if err := n.allowRepair(name); err != nil {
		return nil, err
	}
	if n.store.Get().Operation.Name == string(lifecycle.DoRepair) || !n.operating.TryAcquire(1) {
		return nil, errBusy
	}
	return func() { n.operating.Release(1) }, nil
}

// allRepairs is more than can be under way at once.
const allRepairs = 1 << 16

const errBusy upkeep.HeldError = "an operation is under way"

// charge reports whether the budget allows a repair that a start makes by itself.
func (n *Node) charge(name string) bool {
	allowed, err := n.keeper.Charge(name)
	// It counts all the same, and a full disk must not keep the node down.
	if err != nil {
		n.warn(err.Error())
	}
	return allowed
}

// tellRepair tells of a repair that a start has made by itself.
func (n *Node) tellRepair(name, found, done string) {
	n.publish(event.Event{Type: event.Repaired, Repair: name, Message: "found: " + found + "; done: " + done})
}

// unwellFor returns how long the node has not been known to be ready.
func (n *Node) unwellFor() (d time.Duration) {
	n.locked(func() {
		if !n.unwellSince.IsZero() {
			d = time.Since(n.unwellSince)
		}
	})
	return d
}

func (n *Node) unwell() bool { return n.unwellFor() > 0 }

func (n *Node) noteHealth(well bool, at time.Time) {
	n.locked(func() {
		if well {
			n.unwellSince, n.mended, n.lastWell = time.Time{}, time.Time{}, at
		} else if n.unwellSince.IsZero() {
			n.unwellSince = time.Now()
		}
	})
}

// inspected returns work on the node as it is stored, with the host's facts and a client of its runtime.
func (n *Node) inspected(ctx context.Context) (w *work, err error) {
	w = n.current()
	if w.site.Facts, err = host.Inspect(); err != nil {
		return nil, err
	}
	return w, w.chooseRuntime(ctx)
}
