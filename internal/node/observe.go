package node

import (
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeForeign is the problem of a host that is left alone.
const CodeForeign problem.Code = "foreign-node"

// observe looks at the node. A job knows by itself whether it is settled.
func (n *Node) observe(st state.State, d desire) lifecycle.Observed {
	have := lifecycle.Observed{Standing: lifecycle.Fresh, Pending: lifecycle.Action(st.Operation.Name), Ousted: !st.Cluster.Belongs()}
	switch {
	case st.Node.Stage == state.Member:
		have.Standing = lifecycle.Member
	case st.Node.HasCluster():
		have.Standing = lifecycle.Partial
	case len(n.foreignFiles(d)) > 0:
		have.Standing = lifecycle.Foreign
	case st.Node.Stage == state.Claimed:
		have.Standing = lifecycle.Partial
	}
	op := st.Operation
	have.Departed = slices.Contains(op.Done, stepLeaveCluster)
	aim := op.Target.Digest()
	if joining(st) {
		aim = op.Source
	}
	have.PendingOutdated = have.Pending != lifecycle.Nothing && !op.Undoing &&
		(aim != d.Digest() || d.bundle != "" && d.bundle != op.Bundle || missesRestart(st) || have.Ousted && !joining(st))
	switch have.Pending {
	case lifecycle.DoUpgrade:
		have.PendingOutdated = stageOutdated(st, d)
	case lifecycle.DoRuntime:
		// Its first steps need a node that runs, and a cluster as it was then.
		have.PendingOutdated = have.PendingOutdated || !op.Undoing && !op.Began(stepSwitchRuntime)
	case lifecycle.DoConvert:
		have.PendingOutdated = have.PendingOutdated && !op.Began("start-"+driverOf(op.Target.Config).Main())
	case lifecycle.DoRestore:
		have.PendingOutdated = op.Unpacked != st.Restore.Unpacked
	}
	return have
}

// foreignFiles lists what shows a cluster of another tool's. To a joiner,
// manifests alone are leftovers, which preflight names.
func (n *Node) foreignFiles(d desire) []string {
	traces := driverOf(d.Config).Traces(d.Config)
	// The other distribution's node would be in the way as well.
	for _, other := range []config.Distribution{config.Kubeadm, config.K3s} {
		if cfg := other.Default(); other != d.Config.Distribution && len(traces.Node) == 0 {
			traces.Node = driverOf(cfg).Traces(cfg).Node
		}
	}
	if d.token.Kind != "" && !d.founds() {
		return traces.Node
	}
	return slices.Concat(traces.Node, traces.ControlPlane)
}

// joining reports whether a join is under way that has not made the node a member yet.
func joining(st state.State) bool {
	return st.Operation.Name == string(lifecycle.DoJoin) && (st.Node.Stage != state.Member || st.Cluster.Instance != st.Operation.Cluster.Instance)
}

// missesRestart reports whether a restart has been asked for that the pending
// operation is too far along to serve.
func missesRestart(st state.State) bool {
	op := st.Operation
	return st.HooksOwed && !joining(st) &&
		(op.Name == string(lifecycle.DoUpdate) || op.Name == string(lifecycle.DoJoin) || slices.Contains(op.Done, stepEndHooks) || slices.Contains(op.Done, stepClaimHost))
}

// refusal explains why Classify has refused.
func (n *Node) refusal(st state.State, d desire, have lifecycle.Observed) problem.List {
	switch {
	case have.Standing == lifecycle.Foreign:
		return problem.List{{
			Code: CodeForeign, Severity: problem.Error,
			Message:  "this host has a cluster that kubetend did not make, so it is left alone",
			Evidence: strings.Join(n.foreignFiles(d), "\n"),
			Remedy:   "'kubetend adopt' takes it over; if it is no longer wanted, remove it with the tool that made it, such as 'kubeadm reset' or k3s-uninstall.sh",
		}}
	case have.Ousted:
		return problem.List{*st.Cluster.Ousted}
	default:
		return d.objections
	}
}
