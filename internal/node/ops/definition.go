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

// Definition is all that there is to know of one operation. Only Name and Steps have to be set.
type Definition struct {
	// Name is stored in the journal.
	Name lifecycle.Action
	Options
	// Hooks is the reason that it gives the hooks. Without one, it runs none.
	Hooks lifecycle.Reason
	// Transient reports whether it keeps no journal, as it only brings the node to where its state says it is.
	Transient func(state.Operation) bool
	// AllowsRepairs lets it run while repairs are under way.
	AllowsRepairs bool
	// NeedsStart means that it does not leave the node running, or stopped on purpose.
	NeedsStart bool
	// BeginsEpoch means that its result has the revision and the epoch with which the cluster goes on.
	BeginsEpoch bool

	// Due is asked on a ready node. It reports whether the operation is to begin unasked, and may fill in its entry.
	Due func(context.Context, Env, *state.Operation) bool
	// Permit refuses a request for it before anything changes.
	Permit func(context.Context, *Run) error
	// Begin fills in a new journal entry, whose target is the settings in force.
	Begin func(entry *state.Operation, st state.State, d desired.Config)
	// Setup adapts a run to its entry.
	Setup func(*Run)
	// Steps lists the steps. Which it has may depend on the entry alone, as journals and breakpoints name them.
	Steps func(*Run) steps
	// Outdated reports whether a pending run is better undone than resumed. It is told whether its target is no longer wanted.
	Outdated func(r *Run, d desired.Config, unwanted bool) bool
	// Finish changes the state in the write that clears the journal. The cause is set if a failure has been undone.
	Finish func(r *Run, s *state.State, cause problem.List)
	// AfterUndo decides what follows a failure. It returns what to report if the job can go on, or else an error.
	AfterUndo func(context.Context, *Run, Undone) (problem.List, error)
	// AfterSuccess is called once the node counts as ready.
	AfterSuccess func(context.Context, *Run)
}

// Options say how the shared steps behave.
type Options struct {
	// Restarts lets them restart what runs with other settings. Without it they adopt
	// that as it is, so that a new kubetend with new defaults restarts nothing.
	Restarts bool
	// OnlyWaits leaves damaged files to their check for as long as the node runs.
	OnlyWaits bool
	// Staggers lets the control planes of a cluster that was all down start in turn.
	Staggers bool
	// Share returns the cluster's settings as the operation wants them. Nil leaves them as they are.
	Share func(r *Run, stored config.Shared) config.Shared
}

// Undone describes a failure that has been taken back.
type Undone struct {
	Cause problem.List
	// Before is the state from before the run, and Input the config that its job goes by.
	Before state.State
	Input  desired.Input
}

// All lists the operations. Of those that are due at once, the first goes first.
func All() []Definition {
	return []Definition{
		initOp(), joinOp(), startOp(), updateOp(), reconfigureOp(), restartOp(), stopOp(), leaveOp(), convertOp(),
		recoverOp(), upgradeOp(), runtimeOp(), restoreOp(), repairOp(), withdrawOp(), adoptOp(), releaseOp(), resetOp(),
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

// NextDue returns the entry of the first operation that is to begin unasked. It has no name if there is none.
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
