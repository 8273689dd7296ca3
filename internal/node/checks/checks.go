// Package checks looks for the faults that would otherwise send someone to the site, and repairs those that it safely can.
package checks

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// checker has what the checks share.
type checker struct {
	ops.Env
	// hanging is the process that was last found hung.
	hanging string
}

const day = 24 * time.Hour

// All returns the checks that every node has. Each looks only at a member that is to be running.
func All(env ops.Env) []upkeep.Check {
	c := &checker{Env: env}
	list := c.checks()
	for i, check := range list {
		list[i].Detect = func(ctx context.Context) error {
			if st := c.Store.Get(); !st.InCluster() || st.Stopped || check.Repair != nil && !c.leavesRoom(st.Operation) {
				return nil
			}
			return check.Detect(ctx)
		}
	}
	return list
}

func (c *checker) checks() []upkeep.Check {
	const wait = 30 * time.Second
	data, layers, crashes := &datastoreWatch{checker: c}, &layerWatch{checker: c}, &crashWatch{checker: c}
	return []upkeep.Check{
		{Name: "state", Detect: c.findDamagedState, Repair: c.rewriteState},
		{Name: repair.Files, Every: wait, Grace: 3 * time.Second, Budget: 20, Detect: c.findDamagedFiles, Repair: c.byOperation(repair.Files, "replaced them, and kept the old in "+layout.AsideDir)},
		{Name: repair.HostFit, Every: wait, Grace: 5 * time.Second, Budget: 10, Detect: c.findChangedHost, Repair: c.byOperation(repair.HostFit, "rendered the node's files for the host as it is")},
		{Name: repair.Address, Every: 5 * time.Second, Grace: 5 * time.Second, Budget: 10, Detect: c.findNewAddress, Repair: c.followAddress},
		{Name: "own-routes", Budget: 20, Detect: c.findMissingRoutes, Repair: c.restoreRoutes},
		{Name: "pod-network", Every: 10 * time.Second, Detect: c.findLostRules, Repair: c.restoreRules},
		{Name: repair.ForwardRules, Budget: 20, Detect: c.findDroppedPods, Repair: c.admitPods},
		{Name: repair.Certificates, Budget: 60, Detect: c.findDueCertificates, Repair: c.byOperation(repair.Certificates, "renewed all of the node's certificates")},
		{Name: repair.Datastore, Grace: 5 * time.Second, Window: day, Detect: data.find, Repair: data.repair},
		{Name: "datastore-space", Budget: 10, Detect: c.findFullDatastore, Repair: c.reclaimSpace},
		{Name: "hung", Every: 10 * time.Second, Grace: 10 * time.Second, Budget: 10, Detect: c.findHung, Repair: c.endHung},
		{Name: "crash", Every: 250 * time.Millisecond, Rest: crashes.rest, Budget: 20, Detect: crashes.find, Repair: crashes.clear},
		{Name: repair.BackOff, Grace: 15 * time.Second, Budget: 10, Detect: c.findBackOff, Repair: c.byOperation(repair.BackOff, "restarted kubelet, which tries them at once")},
		{Name: "images", Every: wait, Unhurried: true, Detect: c.findMissingImages, Repair: c.restoreImages},
		{Name: "image-files", Budget: 20, Detect: layers.find, Repair: layers.mend},
		{Name: "runtime", Every: wait, Detect: c.findUnusableRuntime},
		{Name: "host-runtime", Every: time.Minute, Unhurried: true, Detect: c.findOldHostRuntime},
		{Name: "disk", Every: 10 * time.Second, Detect: c.findFullDisk},
		{Name: "clock", Every: 10 * time.Second, Detect: func(context.Context) error { return c.Clock.Check() }},
		{Name: "authorities", Every: time.Minute, Unhurried: true, Detect: c.findAgingAuthorities},
		{Name: "network-policy", Every: time.Minute, Unhurried: true, Detect: c.findIdlePolicies},
		{Name: "clear-secrets", Every: 10 * time.Second, Unhurried: true, Detect: (&backups.ClearText{Keeper: c.Backups}).Find},
		{Name: "host", Every: wait, Unhurried: true, Detect: c.recheckHost},
	}
}

// RepairNames lists the repairs that can be switched off.
func RepairNames() []string {
	names := []string{repair.KubeletState}
	for _, c := range new(checker).checks() {
		if c.Repair != nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// leavesRoom reports whether a repair may go ahead of what is in the journal.
func (c *checker) leavesRoom(op state.Operation) bool {
	inHooks := op.Began("stop-"+c.Drivers.Of(op.Target.Config).Main()) && !op.Did(state.StepEndHooks)
	return op.Name == "" || lifecycle.Action(op.Name).OnlyWaits() && !inHooks
}

// byOperation returns a repair that asks for one, and waits for its end.
func (c *checker) byOperation(name, done string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) { return done, c.Repairs.Ask(ctx, name) }
}
