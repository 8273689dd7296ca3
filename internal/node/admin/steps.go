package admin

import (
	"slices"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/checks"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

// StepNames lists the steps that the named operation can have: with the node's
// distribution, or on an empty host with any.
func (a *Admin) StepNames(name string) ([]string, error) {
	distributions := []config.Distribution{config.Kubeadm, config.K3s}
	if node := a.Store.Get().Node; node.HasCluster() {
		distributions = []config.Distribution{node.Config.Distribution}
	}
	var entries []state.Operation
	for _, distribution := range distributions {
		entries = append(entries, a.variants(name, state.Settings{Config: distribution.Default()})...)
	}
	names, err := a.stepsOf(entries)
	seen := map[string]bool{}
	return slices.DeleteFunc(names, func(name string) bool {
		defer func() { seen[name] = true }()
		return seen[name]
	}), err
}

// variants returns journal entries that together cover all steps of an operation.
func (a *Admin) variants(name string, target state.Settings) (entries []state.Operation) {
	entry := state.Operation{Record: state.Record{Name: name}, Target: target, NeedsLock: true}
	switch lifecycle.Action(name) {
	case lifecycle.DoUpgrade:
		return a.stages(target, true)
	case lifecycle.DoRepair:
		for _, entry.Repair = range checks.RepairNames() {
			entries = append(entries, entry)
		}
	default:
		entry.Target.Config.Join.Token = "any"
		for _, entry.From = range []state.Life{{}, {Node: state.Node{Stage: state.Member}, Cluster: state.Membership{Others: true}}} {
			entries = append(entries, entry)
		}
	}
	return entries
}

// stages returns an entry for each stage of an upgrade.
func (a *Admin) stages(target state.Settings, alone bool) (entries []state.Operation) {
	for _, stage := range a.Drivers.Of(target.Config).UpgradeStages(target.Config.Role) {
		entries = append(entries, state.Operation{Record: state.Record{Name: string(lifecycle.DoUpgrade)}, Target: target, Stage: stage, Snapshot: alone})
	}
	return entries
}

func (a *Admin) stepsOf(entries []state.Operation) (names []string, err error) {
	for _, entry := range entries {
		more, err := ops.StepNames(a.Env, entry)
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	return names, nil
}
