package node

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// Plan is what applying a config would do.
type Plan struct {
	// Operation is empty if there is nothing to do.
	Operation string `json:"operation"`
	Version   string `json:"version,omitempty"`
	// Route lists the releases that an upgrade takes in turn. The steps are those of each.
	Route   []string        `json:"route,omitempty"`
	Changes []config.Change `json:"changes"`
	Steps   []string        `json:"steps"`
	// Problems say why the config would be refused.
	Problems problem.List `json:"problems"`
	// Notes say where the node would not follow the files to the letter.
	Notes problem.List `json:"notes,omitempty"`
	// Reapplies means that the config takes back what another control plane has changed.
	Reapplies bool `json:"-"`
	// Token is the one that the operation would use.
	Token config.Secret `json:"-"`
}

// CodeWorkerIgnores is the note on cluster-wide keys in a worker's config.
const CodeWorkerIgnores problem.Code = "config-ignored"

// Plan works out what the input and an offer would do to the node. It changes nothing.
func (n *Node) Plan(input Input, o Offer) (Plan, error) {
	st := n.store.Get()
	// Applying a config also tries again what has failed before.
	st.Rejected, st.Setback = nil, state.Setback{}
	if st.Node.Stage != state.Member {
		st.Bundle = cmp.Or(o.Bundle, earlierOffer(st))
	}
	if o.Join.Token != "" {
		n.intend(&st, o.Join, input)
	}
	replaced, errBundle := n.replacedBundle(input, st)
	if st.Node.Stage == state.Member {
		st.Bundle = replaced
	}
	before := n.desire(input, st)
	st.Reapply = st.Reapply || o.Reapply
	d := n.desire(input, st)
	if errBundle != nil && o.Bundle == "" {
		d.objections = slices.Concat(d.objections, problem.From(errBundle, "", ""))
	}
	plan := Plan{Version: d.Config.Version, Changes: append([]config.Change{}, d.changes...), Steps: []string{}, Problems: problem.List{}}

	plan.Notes, plan.Reapplies = slices.Concat(d.notes, d.ignored()), !d.Config.Shared().Equal(before.Config.Shared())
	have := n.observe(st, d)
	have.Settled = true
	if have.PendingOutdated {
		have.Pending = lifecycle.Nothing
	}
	action := lifecycle.Classify(lifecycle.Desired{Unknown: !d.known, Move: d.move, Difference: d.difference}, have)
	switch {
	case d.objections != nil && have.Standing != lifecycle.Foreign:
		plan.Problems = d.objections
	case action == lifecycle.Refuse:
		plan.Problems = n.refusal(st, d, have)
	case d.route != nil:
		return n.planUpgrade(plan, st, d.Settings, d.route)
	case action != lifecycle.Nothing:
		w := n.newWork(entryFor(action, st, d))
		op, err := w.operation(w.action())
		plan.Operation, plan.Steps = op.Name, op.StepNames()
		if action == lifecycle.DoJoin || action == lifecycle.DoInit && !st.Node.HasCluster() {
			plan.Token = d.Config.Join.Token
		}
		return plan, err
	}
	return plan, nil
}

func (d desire) ignored() problem.List {
	own := d.Asked
	if own.Role = d.Config.Role; own.Role != config.Worker || own.ClusterKeys() == nil {
		return nil
	}
	return problem.List{{
		Code: CodeWorkerIgnores, Severity: problem.Warning, Message: "a worker ignores these keys, which belong to the cluster: " + strings.Join(own.ClusterKeys(), ", "),
		Remedy: "set them on a control plane",
	}}
}

// PlanUpgrade works out what 'upgrade' would do. It changes nothing.
func (n *Node) PlanUpgrade(version string, bundles []string) (Plan, error) {
	w, err := n.member(false)
	if err != nil {
		return Plan{}, err
	}
	st := n.store.Get()
	plan := Plan{Version: w.site.Config.Version, Changes: []config.Change{}, Steps: []string{}, Problems: problem.List{}}
	route, err := findRoute(w.site.Parts(), version, bundles...)
	if err != nil {
		plan.Problems = problem.From(err, upgrade.CodePath, "")
		return plan, nil
	}
	if version == plan.Version {
		return plan, nil
	}
	plan.Changes = []config.Change{{Path: "version", From: plan.Version, To: version, Effect: config.Upgrades}}
	return n.planUpgrade(plan, st, st.Node.Settings, route)
}

func (n *Node) planUpgrade(plan Plan, st state.State, target state.Settings, route state.Route) (_ Plan, err error) {
	plan.Operation, plan.Route, plan.Version = string(lifecycle.DoUpgrade), route.Versions(), route[len(route)-1].Version
	plan.Steps, err = n.upgradeSteps(target, len(st.Cluster.Servers) <= 1)
	return plan, err
}

// StepNames lists the steps that the named operation can have: with the node's
// distribution, or on an empty host with any.
func (n *Node) StepNames(name string) (names []string, err error) {
	distributions := []config.Distribution{config.Kubeadm, config.K3s}
	if node := n.store.Get().Node; node.HasCluster() {
		distributions = []config.Distribution{node.Config.Distribution}
	}
	for _, distribution := range distributions {
		more, err := n.stepNames(lifecycle.Action(name), state.Settings{Config: distribution.Default()})
		if err != nil {
			return nil, err
		}
		for _, step := range more {
			if !slices.Contains(names, step) {
				names = append(names, step)
			}
		}
	}
	return names, nil
}

func (n *Node) stepNames(action lifecycle.Action, target state.Settings) (names []string, err error) {
	if action == lifecycle.DoUpgrade {
		return n.upgradeSteps(target, true)
	}
	if action == lifecycle.DoRepair {
		return n.repairStepNames(target)
	}
	target.Config.Join.Token = "any"
	for _, from := range []state.Life{{}, {Node: state.Node{Stage: state.Member}, Cluster: state.Membership{Others: true}}} {
		op, err := n.newWork(state.Operation{From: from, Target: target}).operation(action)
		if err != nil {
			return nil, err
		}
		names = slices.Concat(names, op.StepNames())
	}
	return names, nil
}

func (n *Node) repairStepNames(target state.Settings) (names []string, err error) {
	for _, repair := range RepairNames() {
		op, err := n.newWork(state.Operation{Target: target, Repair: repair, InTurn: true}).operation(lifecycle.DoRepair)
		if err != nil {
			return nil, err
		}
		names = slices.Concat(names, op.StepNames())
	}
	return names, nil
}
