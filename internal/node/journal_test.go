package node_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// Each file in testdata/journals is a node as a past release left it in the middle of an
// operation: its config, its state, and the digests of that config. The files are never rewritten.
const journals = "testdata/journals"

func TestAReleasesOperationIsResumed(t *testing.T) {
	if *update {
		addJournals(t)
	}
	paths, err := filepath.Glob(journals + "/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no journals: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text, stored, digests := archive.Files[0].Data, archive.Files[1].Data, archive.Files[2].Data
			n, input := openStored(t, stored), parseInput(t, string(text))
			st := n.Store.Get()
			if got := digestsOf(input, st); got != string(digests) {
				t.Errorf("the digests are\n%swant\n%s", got, digests)
			}
			d := n.Desired.Weigh(input, st)
			have := ops.Observe(n, st, d)
			action := lifecycle.Classify(lifecycle.Desired{Unknown: !d.Known, Move: d.Move, Difference: d.Difference}, have)
			if action != lifecycle.Resume || d.Objections != nil {
				t.Errorf("the node would %s, and objects: %v", action, d.Objections)
			}
			if changes := config.Diff(st.Operation.Target.Asked, input.Config); changes != nil {
				t.Errorf("the same file now asks for changes: %+v", changes)
			}
			op, err := operationOf(n, st.Operation)
			begun := slices.DeleteFunc(op.StepNames(), func(name string) bool { return !slices.Contains(st.Operation.Begun, name) })
			if err != nil || !slices.Equal(begun, st.Operation.Begun) {
				t.Errorf("of the steps %v, the operation now has %v: %v", st.Operation.Begun, begun, err)
			}
		})
	}
}

// openStored also checks that saving the state again would lose and change nothing.
func openStored(t *testing.T, stored []byte) ops.Env {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.json")
	writeGolden(t, path, stored)
	store, err := state.Open(durable.Host(), path)
	if err != nil {
		t.Fatal(err)
	}
	again, err := json.Marshal(store.Get())
	if err != nil {
		t.Fatal(err)
	}
	if overlaid, err := jsonpatch.MergePatch(again, stored); err != nil || !jsonpatch.Equal(overlaid, again) {
		t.Errorf("the state does not open whole (%v), but as\n%s", err, again)
	}
	return envOf(store)
}

func parseInput(t *testing.T, text string) desired.Input {
	t.Helper()
	cfg, err := daemon.Loader().Parse("node.yaml", []byte(text), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return desired.Input{Config: cfg, FromFile: true}
}

func digestsOf(input desired.Input, st state.State) string {
	return fmt.Sprintf("file %s\nnode %s\ntarget %s\n", input.Config.Digest(), st.Node.Digest(), st.Operation.Target.Digest())
}

const sampleConfig = `apiVersion: kubetend/v1
kind: NodeConfig
distribution: %s
name: n1
labels: {site: north}
backup: {keep: 3}
upgrade: {window: {start: "0 2 * * SUN", duration: 2h}}
registries: {docker.io: {mirrors: [{url: "https://mirror.example.com"}]}}
`

func addJournals(t *testing.T) {
	for distribution, build := range map[config.Distribution]string{config.Kubeadm: "", config.K3s: "+k3s1"} {
		text := fmt.Sprintf(sampleConfig, distribution)
		for _, def := range ops.All() {
			action := def.Name
			stages := []state.UpgradeStage{""}
			if action == lifecycle.DoUpgrade {
				stages = daemon.Drivers()[distribution].UpgradeStages(config.ControlPlane)
			}
			for _, stage := range stages {
				path := filepath.Join(journals, strings.TrimSuffix(fmt.Sprint(distribution, "-", action, "-", stage), "-")+".txtar")
				if _, err := os.Stat(path); err == nil {
					continue
				}
				if archive := halfWay(t, text, build, action, stage); archive != nil {
					writeGolden(t, path, txtar.Format(archive))
				}
			}
		}
	}
}

// halfWay returns nil for an operation that keeps no journal.
func halfWay(t *testing.T, text, build string, action lifecycle.Action, stage state.UpgradeStage) *txtar.Archive {
	from, to := "v1.33.4"+build, "v1.34.3"+build
	text += "version: " + from + "\n"
	input := parseInput(t, text)
	st := memberOf("own", false, input)
	st.Cluster.Instance, st.Cluster.Shared = "first", input.Config.Shared()
	st.Node.Addresses, st.Node.Runtime = []netip.Addr{netip.MustParseAddr("192.0.2.12")}, state.Runtime{Kind: config.Containerd, Managed: true}
	switch action {
	case lifecycle.DoInit, lifecycle.DoAdopt:
		st = state.State{Adopting: action == lifecycle.DoAdopt}
	case lifecycle.DoUpdate:
		text += "annotations: {rack: two}\n"
	case lifecycle.DoReconfigure:
		text += "api: {extraSANs: [api.example.com]}\n"
	case lifecycle.DoJoin:
		set, err := token.Generate([]string{"192.0.2.11:6443"}, time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC))
		encoded, errEncode := set.Worker.Encode()
		if err := cmp.Or(err, errEncode); err != nil {
			t.Fatal(err)
		}
		text += "join: {token: " + encoded + "}\n"
	case lifecycle.DoLeave:
		st.Cluster.Others = true
		nodeWith(t, st).Desired.Apply(&st, desired.Command{}, input)
	case lifecycle.DoRestore:
		st.Restore = state.Operation{Target: st.Node.Settings, Cluster: st.Cluster, Unpacked: "/var/lib/kubetend/restore/sample"}
		st.Restore.Name = string(action)
	}
	input = parseInput(t, text)
	n := nodeWith(t, st)
	entry := ops.Begin(action, st, n.Desired.Weigh(input, st))
	switch action {
	case lifecycle.DoRepair:
		entry.Repair = repair.Certificates
	case lifecycle.DoRuntime:
		entry.Runtime = state.Replacement{
			From: []state.Release{{Component: artifact.Containerd, Version: "v2.1.5", SHA256: "01"}},
			To:   []state.Release{{Component: artifact.Containerd, Version: "v2.2.10", SHA256: "02"}},
		}
	case lifecycle.DoUpgrade:
		st.Upgrade = state.Upgrade{Serial: "sample", From: from, To: to, Phase: state.Upgrading, Bundle: "/media/usb/next.tar", Prepared: true}
		parts := map[state.UpgradeStage]state.Parts{
			upgrade.Datastore: {Kubelet: from, ControlPlane: from, Datastore: to}, upgrade.ControlPlane: {Kubelet: from, ControlPlane: to, Datastore: to},
		}[stage]
		entry = ops.StageEntry(st, st.Upgrade, upgrade.Move{Stage: stage, Parts: cmp.Or(parts, state.Parts{}.With(to))})
	}
	op, err := operationOf(n, entry)
	if err != nil {
		t.Fatal(err)
	}
	if op.Transient || op.Steps == nil {
		return nil
	}
	// A stage that has changed nothing yet is begun anew, and not resumed.
	last := max(len(op.Steps)/2, slices.Index(op.StepNames(), entry.StepName("prove")))
	entry.Begun, entry.Done = op.StepNames()[:last+1], op.StepNames()[:last]
	st.Operation = entry
	st = nodeWith(t, st).Store.Get()
	stored, err := json.Marshal(st)
	if err != nil {
		t.Fatal(err)
	}
	return &txtar.Archive{Files: []txtar.File{
		{Name: "node.yaml", Data: []byte(text)}, {Name: "state.json", Data: stored}, {Name: "digests", Data: []byte(digestsOf(input, st))},
	}}
}
