// Package upgrade decides how a node gets from one Kubernetes version to
// another, and back: in which stages, and when each may begin. It has no I/O.
package upgrade

import (
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/state"
)

// The stages, in their order.
const (
	Prepare      state.UpgradeStage = "prepare" // fetches and checks, and stops nothing
	Datastore    state.UpgradeStage = "datastore"
	ControlPlane state.UpgradeStage = "control-plane"
	Kubelet      state.UpgradeStage = "kubelet"
	Whole        state.UpgradeStage = "whole"  // replaces the three above if one program has all components
	Addons       state.UpgradeStage = "addons" // of the whole cluster
)

// Progress returns what other nodes need to know about an upgrade.
func Progress(j state.Upgrade) cluster.Progress {
	p := cluster.Progress{From: j.From, To: j.To, State: j.Phase, Preparing: j.Phase == state.Upgrading && !j.Ready()}
	if len(j.Onward) > 0 {
		p.Goal = j.Goal()
	}
	return p
}

// The problems of upgrades.
const (
	CodePath      problem.Code = "upgrade-path"
	CodeUnhealthy problem.Code = "upgrade-unhealthy"
	CodeWaiting   problem.Code = "upgrade-waiting"
	CodePreparing problem.Code = "upgrade-preparing"
	CodeSettings  problem.Code = "upgrade-settings"
	CodeHalted    problem.Code = "upgrade-halted"
	CodeFailed    problem.Code = "upgrade-failed"
)

func refusal(code problem.Code, message, remedy string) *problem.Problem {
	return &problem.Problem{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}
}

// Problems says why the upgrade was abandoned.
func Problems(j state.Upgrade) problem.List {
	if j.Cause == nil {
		return nil
	}
	outcome := map[state.Phase]string{state.RollingBack: ", and is being rolled back", state.RolledBack: ", and was rolled back"}[j.Phase]
	otherwise := "go back with 'kubetend rollback'"
	if j.Phase == state.RolledBack || !j.Ready() {
		otherwise = "stay with 'kubetend upgrade " + j.From + "'"
	}
	at := ""
	if hop, unprepared := j.Unprepared(); unprepared && len(j.Onward) > 0 {
		at = " while preparing " + hop.Version
	} else if len(j.Onward) > 0 {
		at = " at " + j.To
	}
	return append(problem.List{*refusal(CodeFailed, "the upgrade to "+j.Goal()+" has failed"+at+outcome,
		"remove the cause and run 'kubetend upgrade "+j.Goal()+"', or "+otherwise)}, j.Cause...)
}
