package node_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/linux"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

var update = flag.Bool("update", false, "rewrite testdata/steps, and add what is missing to testdata/journals")

// variant is an operation under one of the conditions that change its steps.
type variant struct {
	action lifecycle.Action
	when   string
	// alter is given the journal entry of a lone member.
	alter func(*state.Operation)
	// fresh means that the host has no cluster yet.
	fresh bool
}

func (v variant) String() string { return strings.TrimSpace(string(v.action) + " " + v.when) }

func variants(cfg config.Config, hooks string) (list []variant) {
	add := func(action lifecycle.Action, when string, alter func(*state.Operation)) {
		list = append(list, variant{action: action, when: when, alter: alter})
	}
	hooked := func(op *state.Operation) { op.Target.Config.Hooks.Dirs = []string{hooks} }
	inCompany := func(op *state.Operation) { op.From.Cluster.Others = true }

	for _, def := range ops.All() {
		action := def.Name
		if action == lifecycle.DoUpgrade || action == lifecycle.DoRepair {
			continue
		}
		add(action, "", func(*state.Operation) {})
		if def.Hooks != "" {
			add(action, "with hooks", hooked)
		}
	}
	for _, action := range []lifecycle.Action{lifecycle.DoInit, lifecycle.DoJoin, lifecycle.DoRestore} {
		list = append(list, variant{action, "on an empty host", func(op *state.Operation) { op.From = state.Life{} }, true})
	}
	add(lifecycle.DoInit, "with a founder's token", func(op *state.Operation) { op.Target.Config.Join.Token = "any" })
	add(lifecycle.DoLeave, "in company", inCompany)
	add(lifecycle.DoReset, "in company", inCompany)
	for _, name := range []string{repair.Files, repair.HostFit, repair.Address, repair.Certificates, repair.Datastore, repair.BackOff} {
		add(lifecycle.DoRepair, name, func(op *state.Operation) { op.Repair = name })
		add(lifecycle.DoRepair, name+" in turn", func(op *state.Operation) { op.Repair, op.NeedsLock = name, true })
	}
	for _, stage := range daemon.Drivers().Of(cfg).UpgradeStages(cfg.Role) {
		for _, v := range []variant{
			{alter: func(*state.Operation) {}},
			{when: " with hooks", alter: hooked},
			{when: " with a snapshot", alter: func(op *state.Operation) { op.OneWay, op.Snapshot = true, true }},
			{when: " going back", alter: func(op *state.Operation) { op.Back = true }},
			{when: " resumed", alter: func(op *state.Operation) { op.Begun = []string{op.StepName(state.StepInstall), op.StepName("prove")} }},
		} {
			add(lifecycle.DoUpgrade, string(stage)+v.when, func(op *state.Operation) { op.Stage = stage; v.alter(op) })
		}
	}
	return list
}

func nodeWith(t *testing.T, st state.State) ops.Env {
	t.Helper()
	store, err := state.Open(durable.Host(), filepath.Join(t.TempDir(), "state.json"))
	if err == nil {
		st.Format = store.Get().Format
		err = store.Update(func(s *state.State) { *s = st })
	}
	if err != nil {
		t.Fatal(err)
	}
	return envOf(store)
}

func envOf(store *state.Store) ops.Env {
	return ops.NewEnv(&member.Deps{Store: store, Drivers: daemon.Drivers(), Status: status.New(nil, nil), Platform: linux.Platform(member.Observer{})})
}

func operationOf(env ops.Env, entry state.Operation) (operation.Operation[*ops.Run], error) {
	def, err := ops.Find(lifecycle.Action(entry.Name))
	if err != nil {
		return operation.Operation[*ops.Run]{}, err
	}
	return ops.Build(def, ops.NewRun(env, def, entry))
}

func describe(step operation.Step[*ops.Run]) string {
	words := []string{step.Name}
	for _, mark := range []struct {
		word string
		set  bool
	}{
		{"volatile", step.Rerun}, {"parallel", step.Parallel}, {"uninterruptible", step.Uninterruptible}, {"undo", step.Undo != nil}, {"no-return", step.NoReturn},
	} {
		if mark.set {
			words = append(words, mark.word)
		}
	}
	return strings.Join(words, " ")
}

// TestStepsOfEachOperation pins what journals and breakpoints refer to, and what a resumed run makes of it.
func TestStepsOfEachOperation(t *testing.T) {
	hooks := t.TempDir()
	for _, name := range []string{"10-first", "20-second"} {
		if err := os.WriteFile(filepath.Join(hooks, name), []byte("#!/bin/sh\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, distribution := range []config.Distribution{config.Kubeadm, config.K3s} {
		for _, role := range []config.Role{config.ControlPlane, config.Worker, config.TieBreaker} {
			name := fmt.Sprint(distribution, "-", role)
			t.Run(name, func(t *testing.T) {
				cfg := distribution.Default()
				cfg.Name, cfg.Role = "n1", role
				path := filepath.Join("testdata/steps", name+".txt")
				got := listSteps(t, cfg, hooks)
				if *update {
					writeGolden(t, path, []byte(got))
				}
				want, err := os.ReadFile(path)
				if diff := gocmp.Diff(string(want), got); err != nil || diff != "" {
					t.Errorf("%s differs (-want +got); if a release's journal can still be resumed, run with -update: %v\n%s", path, err, diff)
				}
			})
		}
	}
}

func listSteps(t *testing.T, cfg config.Config, hooks string) string {
	life := state.Life{Node: state.Node{Stage: state.Member, Settings: state.Settings{Config: cfg}}, Cluster: state.Membership{ID: "own"}}
	nodes := map[bool]ops.Env{false: nodeWith(t, state.State{Life: life}), true: nodeWith(t, state.State{})}
	var text strings.Builder
	// A list that a variant shares with an earlier one is written once.
	firstWith := map[string]string{}
	for _, v := range variants(cfg, hooks) {
		entry := state.Operation{Record: state.Record{Name: string(v.action)}, Target: life.Node.Settings, From: life}
		v.alter(&entry)
		op, err := operationOf(nodes[v.fresh], entry)
		if err != nil {
			t.Fatalf("%s: %v", v, err)
		}
		var list strings.Builder
		if op.Transient {
			list.WriteString("\t(not journalled)\n")
		}
		for _, step := range op.Steps {
			fmt.Fprintf(&list, "\t%s\n", describe(step))
		}
		fmt.Fprintf(&text, "%s\n%s", v, cmp.Or(firstWith[list.String()], list.String()))
		firstWith[list.String()] = cmp.Or(firstWith[list.String()], fmt.Sprintf("\t(as %s)\n", v))
	}
	return strings.ReplaceAll(text.String(), hooks, "HOOKS")
}

func writeGolden(t *testing.T, path string, data []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}
