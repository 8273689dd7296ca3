package ops

import (
	"context"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/clustersync"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/replacement"
	"github.com/kubetend/kubetend/internal/state"
)

// Env is the parts of a node that operations work with.
type Env struct {
	*member.Deps
	Desired     *desired.Source
	Repairs     *repair.Gate
	Backups     *backups.Keeper
	Replacement *replacement.Planner
	Sync        *clustersync.Sync
}

// NewEnv builds an Env. It starts nothing.
func NewEnv(deps *member.Deps) Env {
	planner := &replacement.Planner{Deps: deps}
	return Env{deps, &desired.Source{Deps: deps}, repair.New(deps), backups.New(deps), planner, &clustersync.Sync{Deps: deps, Replacement: planner}}
}

// Run is one run of an operation. The Rerun steps fill it in for later steps,
// and do so again when the operation is resumed.
type Run struct {
	Env
	Options
	Entry state.Operation
	// Member is the node with the operation's target settings. Node and Driver are shortcuts to its fields.
	Member *member.Member
	Node   *distro.Node
	Driver distro.Driver

	// Resetting means that a reset is waiting for this run to end.
	Resetting bool
	// Repaired means that a step has had to replace files.
	Repaired bool
	// prepared means that the host has been given the operation's settings.
	prepared bool
	hooks    steps
}

// NewRun returns the run of a journal entry.
func NewRun(e Env, def Definition, entry state.Operation) *Run {
	node := member.NodeOf(e.Store.Get().Life)
	node.Config, node.ComponentVersions, node.Keys = entry.Target.Config, entry.Target.ComponentVersions, entry.Keys
	m := e.For(node)
	m.Bundle, m.KeepsStandIn = entry.Bundle, !def.OnlyWaits
	r := &Run{Env: e, Options: def.Options, Entry: entry, Member: m, Node: &m.Node, Driver: m.Driver}
	if def.Setup != nil {
		def.Setup(r)
	}
	return r
}

// Build returns what the runner needs of an operation.
func Build(def Definition, r *Run) (op operation.Operation[*Run], err error) {
	r.hooks, err = hookSteps(r, def.Hooks)
	return operation.Operation[*Run]{Name: string(def.Name), Subject: r, Steps: def.Steps(r), Transient: def.Transient != nil && def.Transient(r.Entry)}, err
}

// StepNames lists the steps that a journal entry has.
func StepNames(e Env, entry state.Operation) ([]string, error) {
	def, err := Find(lifecycle.Action(entry.Name))
	if err != nil {
		return nil, err
	}
	op, err := Build(def, NewRun(e, def, entry))
	return op.StepNames(), err
}

// enterNewCluster is the Setup of an operation that has yet to make the node a member of its entry's cluster.
func enterNewCluster(r *Run) {
	if r.Node.Cluster.Instance != r.Entry.Cluster.Instance {
		r.Node.Cluster, r.Node.Founded = r.Entry.Cluster, false
	}
}

// current returns a run on the node as it is stored, without the host's facts. It shares r's aside folder.
func current(r *Run) *Run {
	entry := state.Operation{Record: state.Record{Name: r.Entry.Name}, Started: r.Entry.Started, Target: r.Store.Get().Node.Settings}
	return NewRun(r.Env, Definition{}, entry)
}

// lastGood is like current, but also inspects the host and fetches the programs.
func lastGood(ctx context.Context, r *Run, options Options) (*Run, error) {
	old := current(r)
	old.Options = options
	return old, inspect(ctx, old)
}

// inspect replaces an operation's first steps. It skips preflight and only warns if the
// host cannot be prepared, so that an unsuitable host never blocks an undo or a leave.
func inspect(ctx context.Context, r *Run) (err error) {
	if !r.prepared {
		if err := r.Host.Prepare(ctx, r.Node.Config); err != nil {
			r.Status.Warn(err.Error())
		}
	}
	if r.Node.Facts, err = r.Host.Inspect(); err != nil {
		return err
	}
	if err := r.Member.ChooseRuntime(ctx); err != nil {
		return err
	}
	return fetchArtifacts(ctx, r)
}

// asideDir stays the same when the operation is resumed.
func asideDir(r *Run) string {
	return layout.Aside(r.Entry.Started, r.Entry.Name)
}

// do runs step functions in order, inside another step or an undo.
func do(ctx context.Context, r *Run, list ...func(context.Context, *Run) error) error {
	for _, step := range list {
		if err := step(ctx, r); err != nil {
			return err
		}
	}
	return nil
}
