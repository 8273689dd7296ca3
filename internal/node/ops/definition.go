// Package ops has the operations. Each is one [Definition], in a file whose name begins
// with op_. The steps that several of them have are in the files that begin with steps_.
package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

type (
	step  = operation.Step[*Run]
	steps = []step
)

// Definition describes one operation. Only Name and Steps are required.
type Definition struct {
	// Name is stored in the journal.
	Name lifecycle.Action
	// Verb is the request that asks for the operation directly, if there is one.
	Verb lifecycle.Verb
	Options
	// Hooks is the reason that is passed to the hooks. If it is empty, no hooks run.
	Hooks lifecycle.Reason
	// Transient reports whether the operation needs no journal, because it only
	// makes the node match its stored state.
	Transient func(state.Operation) bool
	// AllowsRepairs lets the operation run while repairs are under way.
	AllowsRepairs bool
	// NeedsStart means that the operation leaves the node neither running nor
	// deliberately stopped, so a start must follow.
	NeedsStart bool
	// BeginsEpoch means that the operation starts a new epoch. The job's result
	// then has the epoch and its revision.
	BeginsEpoch bool

	// Due is called on a ready node. It reports whether the operation should start
	// by itself, and may fill in its entry.
	Due func(context.Context, Env, *state.Operation) bool
	// Permit can refuse a request for the operation before anything changes.
	Permit func(context.Context, *Run) error
	// Begin fills in a new journal entry, whose target is the settings in force.
	Begin func(entry *state.Operation, st state.State, d desired.Config)
	// Setup adapts a run to its entry.
	Setup func(*Run)
	// Steps lists the steps. The list must depend only on the entry, because
	// journals and breakpoints refer to steps by name.
	Steps func(*Run) steps
	// Outdated reports whether a pending run should be undone instead of resumed.
	// unwanted means that its target is no longer wanted.
	Outdated func(r *Run, d desired.Config, unwanted bool) bool
	// Irreversible reports whether a pending run that is abandoned must be committed instead of undone.
	Irreversible func(state.Operation) bool
	// Finish changes the state in the write that clears the journal. The cause is set if a failure has been undone.
	Finish func(r *Run, s *state.State, cause problem.List)
	// AfterUndo decides what follows a failure. It returns what to report if the job can go on, or else an error.
	AfterUndo func(context.Context, *Run, Undone) (problem.List, error)
	// AfterSuccess is called once the node counts as ready.
	AfterSuccess func(context.Context, *Run)
}

// Options say how the shared steps behave.
type Options struct {
	// Restarts lets the steps restart a process that runs with different settings. Without it
	// they leave the process as it is, so that a new kubetend with new defaults restarts nothing.
	Restarts bool
	// OnlyWaits leaves damaged files to the files check while the node is running.
	OnlyWaits bool
	// Staggers makes the control planes start one after another when the whole cluster was down.
	Staggers bool
	// KeepsRuntime stops a member from taking a newer runtime out of the entry's bundle.
	KeepsRuntime bool
	// Share returns the cluster's settings as the operation wants them. Nil leaves them as they are.
	Share func(r *Run, stored config.Shared) config.Shared
}

// Undone describes a failed operation that has been undone.
type Undone struct {
	Cause problem.List
	// Before is the state from before the run, and Input is the config of its job.
	Before state.State
	Input  desired.Input
}

// All lists the operations. If several are due, they run in this order.
func All() []Definition {
	return []Definition{
		initOp(), joinOp(), startOp(), updateOp(), reconfigureOp(), restartOp(), stopOp(), leaveOp(), convertOp(),
		recoverOp(), upgradeOp(), runtimeOp(), restoreOp(), repairOp(), withdrawOp(), adoptOp(), rebuildOp(), releaseOp(), resetOp(),
	}
}

// Find returns the operation of that name.
func Find(name lifecycle.Action) (Definition, error) {
	var names []lifecycle.Action
	for _, def := range All() {
		if names = append(names, def.Name); def.Name == name {
			return def, nil
		}
	}
	return Definition{}, fmt.Errorf("this kubetend has no operation %q; it has %q", name, names)
}

// AskedBy returns the operation that a request asks for directly, if there is one.
func AskedBy(verb lifecycle.Verb) lifecycle.Action {
	for _, def := range All() {
		if def.Verb != "" && def.Verb == verb {
			return def.Name
		}
	}
	return lifecycle.Nothing
}

// Begin returns the journal entry that an action starts or continues.
func Begin(action lifecycle.Action, st state.State, d desired.Config) state.Operation {
	if action == lifecycle.Resume || action == lifecycle.Abandon {
		return st.Operation
	}
	entry := state.Operation{Record: state.Record{Name: string(action)}, Started: time.Now().UTC(), Target: st.Node.Settings}
	if def, err := Find(action); err == nil && def.Begin != nil {
		def.Begin(&entry, st, d)
	}
	return entry
}

// NextDue returns the entry of the first operation that is due. The entry's name is empty if none is.
func NextDue(ctx context.Context, e Env) state.Operation {
	for _, def := range All() {
		if def.Due != nil {
			if entry := Begin(def.Name, e.Store.Get(), desired.Config{}); def.Due(ctx, e, &entry) {
				return entry
			}
		}
	}
	return state.Operation{}
}

func always(state.Operation) bool { return true }

// aimAtConfig is the Begin of an operation that puts the desired config in force.
func aimAtConfig(entry *state.Operation, _ state.State, d desired.Config) {
	entry.Target, entry.Bundle = d.Settings, d.Bundle
}

// fromHere is the Begin of an operation that has to know the node as it was.
func fromHere(entry *state.Operation, st state.State, _ desired.Config) { entry.From = st.Life }
