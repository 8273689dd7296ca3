package node

import (
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// Plan is what applying a config would do.
type Plan struct {
	// Operation is empty if there is nothing to do.
	Operation string          `json:"operation"`
	Version   string          `json:"version,omitempty"`
	Changes   []config.Change `json:"changes"`
	Steps     []string        `json:"steps"`
	// Problems say why the config would be refused.
	Problems problem.List `json:"problems"`
}

// Plan works out what the input, and the bundle if one is named, would do to the
// node. It changes nothing.
func (n *Node) Plan(input Input, bundle string) (Plan, error) {
	st := n.store.Get()
	// Applying a config also tries one that was rejected before.
	st.Rejected = state.Rejection{}
	if bundle != "" && st.Node.Stage != state.Member {
		st.Bundle = bundle
	}
	d := n.desire(input, st)
	plan := Plan{Version: d.Config.Version, Changes: append([]config.Change{}, d.changes...), Steps: []string{}, Problems: problem.List{}}

	have := n.observe(st, d)
	have.Settled = true
	if have.PendingOutdated {
		have.Pending = lifecycle.Nothing
	}
	action := lifecycle.Classify(lifecycle.Desired{Unknown: !d.known, Difference: d.difference}, have)
	switch {
	case action == lifecycle.Refuse || d.objections != nil:
		plan.Problems = n.refusal(d, have)
		return plan, nil
	case action == lifecycle.Nothing:
		return plan, nil
	}
	entry := entryFor(action, st, d)
	op, err := n.newWork(entry).operation(lifecycle.Action(entry.Name))
	plan.Operation, plan.Steps = op.Name, op.StepNames()
	return plan, err
}

// StepNames lists the steps of the named operation.
func (n *Node) StepNames(name string) ([]string, error) {
	op, err := n.newWork(state.Operation{}).operation(lifecycle.Action(name))
	return op.StepNames(), err
}
