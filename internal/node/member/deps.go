// Package member has this node's clients and processes: how it reaches its API
// server, its datastore and its runtime, and how it tells that they work.
package member

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/client-go/dynamic"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// Deps holds the dependencies that the parts of a node share. The daemon assembles it.
type Deps struct {
	Platform
	Store   *state.Store
	Drivers distro.Drivers
	// Loader reads configs as this build does.
	Loader config.Loader
	Status *status.Board
	Addons Addons
	// Volumes looks after the data of an add-on for storage.
	Volumes Volumes
	// SharedRuntime is where the runtime keeps its files if the config enables EVE.
	SharedRuntime state.Folders

	Inventory pki.Inventory
	Started   Started
	runtimes  runtimes
	// routing is held while the routes and the list of API servers are written.
	routing sync.Mutex
}

// Addons keeps the add-ons of the config in the cluster. See [addon.Keeper].
type Addons interface {
	Run(context.Context, kube.Connect)
	Observe(addon.Cluster)
	Reread([]config.Addon)
	Pause(names []string)
	Statuses() addon.Statuses
}

// Volumes is what an add-on keeps on this host's disks.
type Volumes interface {
	// SetAsideUnknown moves data that the cluster does not know about into folders
	// called name, and lists what it moved.
	SetAsideUnknown(ctx context.Context, api dynamic.Interface, cfg config.Config, name string) (moved []string, err error)
	// AsideDirs lists where those folders are.
	AsideDirs(config.Config) []string
}

// Close releases the node's resources. Its children and pods keep running.
func (d *Deps) Close() {
	d.Children.Close()
	d.runtimes.close()
}

// Current returns the node as it is stored, without the host's facts.
func (d *Deps) Current() *Member { return d.For(NodeOf(d.Store.Get().Life)) }

// For returns the node as it is with other settings, or in another cluster.
func (d *Deps) For(node distro.Node) *Member {
	return &Member{Deps: d, Driver: d.Drivers.Of(node.Config), Node: node}
}

// NodeOf describes a stored node to its driver.
func NodeOf(life state.Life) distro.Node {
	return distro.Node{Config: life.Node.Config, ComponentVersions: life.Node.ComponentVersions, Addresses: life.Node.Addresses, Founded: life.Node.HasCluster(), Cluster: life.Cluster}
}

// Why a command cannot act on the cluster.
const (
	CodeNotAMember       problem.Code = "not-a-member"
	CodeNotAControlPlane problem.Code = "not-a-control-plane"
)

// InCluster returns the node as it is, if it is in a cluster.
func (d *Deps) InCluster(mustVote bool) (*Member, error) {
	switch st := d.Store.Get(); {
	case st.Node.Stage != state.Member:
		return nil, &problem.Problem{
			Code: CodeNotAMember, Severity: problem.Error, Message: "this host is not a node of a cluster yet", Remedy: "run 'kubetend up'",
		}
	case !st.Cluster.Belongs():
		return nil, st.Cluster.Removed
	case mustVote && !st.Node.Config.Role.Votes():
		return nil, &problem.Problem{
			Code: CodeNotAControlPlane, Severity: problem.Error, Message: "a worker has no right to do that", Remedy: "run it on a control plane",
		}
	}
	return d.Current(), nil
}

// Inspected returns the node as it is stored, with the host's facts and a client of its runtime.
func (d *Deps) Inspected(ctx context.Context) (m *Member, err error) {
	m = d.Current()
	if m.Node.Facts, err = d.Host.Inspect(); err != nil {
		return nil, err
	}
	return m, m.ChooseRuntime(ctx)
}

// MainRuns reports whether the stored node's main process is running.
func (d *Deps) MainRuns() bool { return d.Children.Status(d.Current().Driver.Main()).Running }

// LockedOut reports whether the node is a worker with no credentials to use.
func (d *Deps) LockedOut(st state.State) bool {
	if st.Node.Stage != state.Member || st.Node.Config.Role.Votes() {
		return false
	}
	_, err := d.Kube.Get(d.Drivers.Of(st.Node.Config).Access(NodeOf(st.Life)))
	return err != nil
}

// FindRoute returns the upgrade route to a version, using the releases in the bundles and in the artifact store.
func (d *Deps) FindRoute(from state.Parts, to string, bundles ...string) (state.Route, error) {
	sources := upgrade.Sources{Staged: d.Artifacts.Staged()}
	for _, path := range bundles {
		manifest, err := d.Artifacts.Inspect(path)
		if err != nil {
			return nil, err
		}
		sources.Bundles = append(sources.Bundles, state.Hop{Version: manifest.Version, Bundle: path})
	}
	return upgrade.FindRoute(from, to, sources)
}

// NewAddons returns the keeper of a node's add-ons.
func (d *Deps) NewAddons() *addon.Keeper {
	return &addon.Keeper{
		Loader: &source.Loader{CacheDir: layout.AddonDir, Packs: d.Artifacts.AddonPacks},
		Notice: d.Status.Notice,
		// Use only the committed config: a config that is later undone must not uninstall anything.
		Settings: func() addon.Settings {
			st := d.Store.Get()
			op := st.Operation
			return addon.Settings{
				Config: st.Node.Config, Active: st.Node.Stage == state.Member && st.Cluster.Belongs() && st.Node.Config.Role.Votes(),
				Changing: op.Name != "" && !op.Did(state.StepCommit) && !reflect.DeepEqual(op.Target.Config.Addons, st.Node.Config.Addons),
			}
		},
	}
}
