package ops

import (
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeForeign is the problem of a host with another tool's node, which kubetend leaves alone.
const CodeForeign problem.Code = "foreign-node"

// Observe returns the node's observed state, except for Settled, which the job sets.
func Observe(e Env, st state.State, d desired.Config) lifecycle.Observed {
	have := lifecycle.Observed{Standing: lifecycle.Fresh, Pending: lifecycle.Action(st.Operation.Name), Removed: !st.Cluster.Belongs()}
	switch {
	case st.Node.Stage == state.Member:
		have.Standing = lifecycle.Member
	case st.Node.HasCluster():
		have.Standing = lifecycle.Partial
	case len(foreignFiles(e, d)) > 0:
		have.Standing = lifecycle.Foreign
		if _, ours := e.Drivers.Recognize(d.Config); ours && !st.Adopting {
			have.Standing = lifecycle.Stateless
		}
	case st.Node.Stage == state.Claimed:
		have.Standing = lifecycle.Partial
	}
	op := st.Operation
	have.Departed = slices.Contains(op.Done, state.StepLeaveCluster)
	aim := op.Target.Digest()
	if desired.Joining(st) {
		aim = op.Source
	}
	have.PendingOutdated = have.Pending != lifecycle.Nothing && !op.Undoing &&
		(aim != d.Digest() || d.Bundle != "" && d.Bundle != op.Bundle || missesRestart(st) || have.Removed && !desired.Joining(st))
	if def, err := Find(have.Pending); err == nil && def.Outdated != nil {
		have.PendingOutdated = def.Outdated(NewRun(e, def, op), d, have.PendingOutdated)
	}
	return have
}

// foreignFiles lists the files that show that another tool has made a cluster here.
// On a joining node, manifests alone count as leftovers, which preflight reports.
func foreignFiles(e Env, d desired.Config) []string {
	traces := e.Drivers.Of(d.Config).Traces(d.Config)
	// The other distribution's node would be in the way as well.
	for _, other := range []config.Distribution{config.Kubeadm, config.K3s} {
		if cfg := other.Default(); other != d.Config.Distribution && len(traces.Node) == 0 {
			traces.Node = e.Drivers.Of(cfg).Traces(cfg).Node
		}
	}
	if d.Token.Kind != "" && !d.Founds() {
		return traces.Node
	}
	return slices.Concat(traces.Node, traces.ControlPlane)
}

// missesRestart reports whether a restart has been asked for that the pending
// operation is too far along to serve.
func missesRestart(st state.State) bool {
	op := st.Operation
	return st.HooksOwed && !desired.Joining(st) &&
		(slices.Contains(op.Done, state.StepEndHooks) || slices.Contains(op.Done, state.StepClaimHost))
}

// Refusal explains why Classify has refused.
func Refusal(e Env, st state.State, d desired.Config, have lifecycle.Observed) problem.List {
	switch {
	case have.Standing == lifecycle.Foreign:
		return problem.List{{
			Code: CodeForeign, Severity: problem.Error,
			Message:  "this host has a cluster that kubetend did not make, so it is left alone",
			Evidence: strings.Join(foreignFiles(e, d), "\n"),
			Remedy:   "'kubetend adopt' takes it over; if it is no longer wanted, remove it with the tool that made it, such as 'kubeadm reset' or k3s-uninstall.sh",
		}}
	case have.Removed:
		return problem.List{*st.Cluster.Removed}
	default:
		return d.Objections
	}
}
