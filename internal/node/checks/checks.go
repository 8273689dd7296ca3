// Package checks detects the faults that would otherwise need a site visit, and repairs them where that is safe.
package checks

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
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

// All returns the checks that every node has. They run only on a cluster member that is not stopped.
func All(env ops.Env) []upkeep.Check {
	c := &checker{Env: env}
	list := c.checks()
	for i, check := range list {
		list[i].Detect = func(ctx context.Context) error {
			if st := c.Store.Get(); !st.InCluster() || st.Stopped || check.Repair != nil && !c.allowsRepair(check.Name, st.Operation) {
				return nil
			}
			return check.Detect(ctx)
		}
	}
	return list
}

// checks gathers the list of each file.
func (c *checker) checks() []upkeep.Check {
	return slices.Concat(c.fileChecks(), c.hostChecks(), c.addressChecks(), c.networkChecks(), c.certificateChecks(),
		c.datastoreChecks(), c.processChecks(), c.imageChecks(), c.runtimeChecks(), c.objectChecks(), c.registrationChecks(), c.diskChecks(), c.supportChecks())
}

// RepairNames lists the repairs that can be switched off.
func RepairNames() []string {
	names := []string{repair.KubeletState, repair.Quota}
	for _, c := range new(checker).checks() {
		if c.Repair != nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// allowsRepair reports whether a repair may run while op is in the journal.
func (c *checker) allowsRepair(name string, op state.Operation) bool {
	inHooks := op.Began("stop-"+c.Drivers.Of(op.Target.Config).Main()) && !op.Did(state.StepEndHooks)
	return op.Name == "" || lifecycle.Action(op.Name).GivesWay(name == repair.Address) && !inHooks
}

// byOperation returns a repair that requests a repair operation and waits for it to end.
func (c *checker) byOperation(name, done string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) { return done, c.Repairs.Ask(ctx, name) }
}
