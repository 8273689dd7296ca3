package sim

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/member"
)

var onHost = flag.Bool("contract.host", false, "hold the driver of this host's node to the contract; only for a lab host whose daemon is stopped")

// TestDriverContract holds the simulated drivers to what the core relies on. A scenario
// in test/e2e runs it on lab hosts, for the real ones.
func TestDriverContract(t *testing.T) {
	if *onHost {
		deps, err := daemon.Open(daemon.Observer{})
		if err != nil {
			t.Fatal(err)
		}
		defer deps.Close()
		checkContract(t.Context(), t, deps)
		return
	}
	for _, distribution := range []config.Distribution{config.Kubeadm, config.K3s} {
		s := sitesOf(distribution, "")
		for _, start := range []*site{s.lone, s.ready} {
			w := start.get(t).clone()
			w.n(1).disk.find(filepath.Dir(unitFile)).names = nil
			synctest.Test(t, func(t *testing.T) {
				w.run(func() {
					err := w.beside(w.n(1), "contract", func(ctx context.Context, n *node.Node) error { checkContract(ctx, t, n.Deps); return nil })
					if err != nil || w.violations != nil {
						t.Error(err, w.story())
					}
				})
			})
		}
	}
}

// contract is a lone control plane that runs, and the questions to its driver.
type contract struct {
	*testing.T
	*member.Member
	ctx      context.Context
	keys     distro.Keys
	revision int64
}

const contractAside = layout.AsideDir + "/contract"

// checkContract leaves the node stopped, with its data.
func checkContract(ctx context.Context, t *testing.T, deps *member.Deps) {
	t.Helper()
	m, err := deps.Inspected(ctx)
	if err != nil {
		t.Error(err)
		return
	}
	m.Node.Programs = m.Artifacts.Lookup(m.Node.Config.Version)
	c := &contract{T: t, Member: m, ctx: ctx}
	for _, clause := range []func(){c.describesARunningNode, c.keepsItsKeys, c.copiesItsData, c.noticesAStop, c.namesALostFile, c.replacesItsData, c.setsTheClusterAside} {
		if clause(); t.Failed() {
			return
		}
	}
}

func (c *contract) expect(holds bool, clause string, evidence ...any) {
	if c.Helper(); !holds {
		c.Errorf("%s: %s: %v", c.Node.Config.Distribution, clause, evidence)
	}
}

// twice is for what may be cut and called again.
func (c *contract) twice(name string, do func() error) {
	c.Helper()
	err := errors.Join(do(), do())
	c.expect(err == nil, name+" succeeds twice", err)
}

func (c *contract) expectSound() {
	c.Helper()
	damaged, err := c.Driver.Damaged(c.Node, true)
	c.expect(damaged == nil && err == nil, "nothing is damaged", damaged, err)
	keys, err := c.Driver.Keys()
	c.expect(err == nil && len(keys) > 0 && (c.keys == nil || maps.EqualFunc(keys, c.keys, bytes.Equal)), "the keys are the cluster's", err)
	c.expect(len(c.Driver.Traces(c.Node.Config).Node) > 0, "the cluster leaves traces")
	c.keys = keys
}

func (c *contract) describesARunningNode() {
	c.expectSound()
	main, _, err := c.Driver.Processes(c.Node)
	c.expect(err == nil && main.Name == c.Driver.Main(), "the main process has the driver's name for it", main.Name, err)
	probes := c.Serving()
	c.expect(c.Wait(c.ctx, probes) == nil, "the probes pass", c.Report.Problems())
	c.expect(slices.ContainsFunc(probes, func(p health.Probe) bool { return p.Name == distro.API }), "a probe is named after the API")
	_, err = c.Look(c.ctx)
	c.expect(err == nil, "its access to the API reads the record", err)
	c.expect(!c.HasEtcd() || c.InQuorum(c.ctx), "its access to etcd finds the node's own member")
}

func (c *contract) keepsItsKeys() {
	c.twice("rendering and installing", func() error {
		files, err := c.Driver.Render(c.ctx, c.Node)
		if err != nil {
			return err
		}
		return files.Install(c.Node)
	})
	c.expectSound()
	outdated, err := c.Driver.OutdatedPods(c.ctx, c.Node, c.Running())
	c.expect(outdated == nil && err == nil, "the same settings outdate no pod", outdated, err)
}

func (c *contract) copiesItsData() {
	var err error
	c.revision, err = c.Driver.Store(c.Node).Snapshot(c.ctx, layout.SnapshotFile)
	c.expect(err == nil && c.revision > 0 && c.Disk.Exists(layout.SnapshotFile), "a snapshot has a revision", c.revision, err)
}

func (c *contract) noticesAStop() {
	err := c.Children.Stop(c.ctx, c.Driver.Main())
	if pods := c.Driver.ControlPlanePods(c.Node); pods != nil {
		err = errors.Join(err, c.CRI.EndPods(c.ctx, pods))
	}
	_, errAPI := c.AnyAPI(c.ctx)
	c.expect(err == nil && errAPI != nil, "the API ends with the main process and the control plane's pods", err)
	c.expect(!health.Run(c.ctx, c.Serving()).Healthy(), "the probes fail then")
}

func (c *contract) namesALostFile() {
	ca := c.Driver.Access(c.Node).CA
	err := c.Storage.Move(ca, ca+".lost")
	damaged, errDamaged := c.Driver.Damaged(c.Node, true)
	c.expect(err == nil && errDamaged == nil && slices.Contains(damaged, ca), "the lost CA is damaged", damaged, err, errDamaged)
	c.twice("putting it back", func() error { return c.Storage.Move(ca+".lost", ca) })
}

func (c *contract) replacesItsData() {
	store := c.Driver.Store(c.Node)
	rebuild := func() error {
		revision, err := store.Rebuild(c.ctx, layout.SnapshotFile, c.Node.Config.Name, "contract", etcd.EpochLift)
		c.expect(revision == c.revision, "a rebuild has the snapshot's revision", revision, c.revision)
		return err
	}
	c.twice("Rebuild", rebuild)
	c.twice("DropRebuilt", store.DropRebuilt)
	c.twice("UseRebuilt of nothing", func() error { return store.UseRebuilt(contractAside) })
	c.expect(!c.Disk.Exists(contractAside), "what has been dropped replaces nothing")
	c.twice("Rebuild", rebuild)
	c.twice("UseRebuilt", func() error { return store.UseRebuilt(contractAside) })
	c.expect(c.Disk.Exists(contractAside), "the old data is kept")
	damage, err := store.Damage(c.ctx)
	c.expect(damage == "" && err == nil, "the new data is sound", damage, err)
	c.expectSound()
}

func (c *contract) setsTheClusterAside() {
	const dir = contractAside + "-saved"
	c.twice("SetAside", func() error { return c.Driver.SetAside(c.Node, dir) })
	traces := c.Driver.Traces(c.Node.Config)
	c.expect(len(traces.Node)+len(traces.ControlPlane) == 0, "no trace is left", traces)
	c.expect(problem.Has(c.Driver.CheckData(c.Node, true), distro.CodeDatastoreMissing), "a member misses its data")
	c.expect(c.Driver.CheckData(c.Node, false) == nil, "a new node does not")
	c.twice("PutBack", func() error { return c.Driver.PutBack(c.Node, dir) })
	c.expectSound()
}
