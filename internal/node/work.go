package node

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/cri"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/health"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/kube"
	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/state"
)

// work is one run of an operation. Its volatile steps fill it in for the later
// ones, and do so again when the operation is resumed.
type work struct {
	*Node
	entry state.Operation

	site    distro.Site
	runtime cri.Runtime
	client  *cri.Client
	images  distro.Images
	files   distro.Files
	report  health.Report // of the last wait
	// repaired means that a start has had to change files.
	repaired bool
}

func (n *Node) newWork(entry state.Operation) *work {
	return &work{Node: n, entry: entry, site: distro.Site{Config: entry.Target.Config, Founded: n.store.Get().Node.HasCluster()}}
}

// lastGood returns work that aims at the settings in force, with the host
// inspected and the programs at hand.
func (w *work) lastGood(ctx context.Context, action lifecycle.Action) (*work, error) {
	old := w.newWork(state.Operation{
		Record: operation.Record{Name: string(action)}, Started: w.entry.Started, Target: w.store.Get().Node.Settings,
	})
	if err := old.prepareHost(ctx, quiet); err != nil {
		return nil, err
	}
	old.site.Addresses = w.store.Get().Node.Addresses
	if err := old.chooseRuntime(ctx); err != nil {
		return nil, err
	}
	return old, old.fetchArtifacts(ctx, quiet)
}

func quiet(string) {}

// patiently makes the steps' failures leave their operation pending.
func patiently(list steps) steps {
	list = slices.Clone(list)
	for i, step := range list {
		list[i].Do = func(ctx context.Context, progress operation.Progress) error {
			return operation.Later(step.Do(ctx, progress))
		}
	}
	return list
}

// changesSettings reports whether the operation is one that may restart what
// runs with other settings. The others adopt it as it is, so that a new kubetend
// with new defaults restarts nothing.
func (w *work) changesSettings() bool {
	action := lifecycle.Action(w.entry.Name)
	return action == lifecycle.DoInit || action == lifecycle.DoReconfigure
}

func (w *work) running() distro.Running {
	return distro.Running{Child: w.children.Status, Runtime: w.client, Kube: &w.kube}
}

func (w *work) api() (*kube.Connection, error) { return w.kube.Get(w.driver.Access(w.site)) }

// asideDir stays the same when the operation is resumed.
func (w *work) asideDir() string {
	return filepath.Join(layout.AsideDir, w.entry.Started.Format("20060102-150405")+"-"+w.entry.Name)
}

// chooseRuntime keeps to the runtime that was chosen when the host was claimed.
func (w *work) chooseRuntime(ctx context.Context) (err error) {
	if node := w.store.Get().Node; node.Stage != state.Untouched {
		w.runtime = node.Runtime
	} else if w.runtime, err = cri.Choose(ctx, w.site.Config.Runtime); err != nil {
		return err
	}
	w.site.RuntimeEndpoint = w.runtime.Endpoint
	w.client, err = w.dial(w.runtime)
	return err
}

// chooseAddresses keeps to the addresses that the cluster knows, unless the
// config asks for others.
func (w *work) chooseAddresses() error {
	node, cfg := w.store.Get().Node, w.site.Config
	var previous [2]netip.Addr
	copy(previous[:], node.Addresses)

	first, err := host.Address(cfg.Network.Address, cfg.Network.PodCIDRs, previous[0])
	if err != nil {
		return err
	}
	second, err := host.SecondAddress(first, cfg.Network.PodCIDRs, previous[1])
	if err != nil {
		return err
	}
	w.site.Addresses = slices.DeleteFunc([]netip.Addr{first, second}, func(a netip.Addr) bool { return !a.IsValid() })

	asked := cfg.Network.Address != node.Config.Network.Address || cfg.Host.Interface != node.Config.Host.Interface
	if node.HasCluster() && !asked && !slices.Equal(w.site.Addresses, node.Addresses) {
		return &problem.Problem{
			Code: host.CodeAddress, Severity: problem.Error,
			Message: fmt.Sprintf("the node's address is %v, and the host now has %v", node.Addresses, w.site.Addresses),
			Remedy:  fmt.Sprintf("give the host its address back, or move the node by setting network.address: %s", first),
		}
	}
	return nil
}
