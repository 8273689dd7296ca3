package node

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/state"
)

// work is one run of an operation. Its volatile steps fill it in for the later
// ones, and do so again when the operation is resumed.
type work struct {
	*Node
	entry state.Operation

	driver  distro.Driver
	site    distro.Site
	runtime cri.Runtime
	client  *cri.Client
	images  distro.Images
	files   distro.Files
	report  health.Report // of the last wait
	// repaired means that a start has had to change files.
	repaired bool
	// prepared means that the host has been given the operation's settings.
	prepared bool
	// resetting means that a reset is waiting for this work to be undone.
	resetting bool
	// standIn means that no link has an address, so that the node's is on the loopback.
	standIn bool
	// peersOnly keeps anyAPI from the node's own API server.
	peersOnly bool
}

func (n *Node) newWork(entry state.Operation) *work {
	st := n.store.Get()
	w := &work{Node: n, entry: entry, driver: driverOf(entry.Target.Config), site: siteOf(st.Life)}
	w.site.Config, w.site.Apart, w.site.Keys = entry.Target.Config, entry.Target.Apart, entry.Keys
	w.site.Renew = entry.Repair == checkCertificates
	switch w.action() {
	case lifecycle.DoInit, lifecycle.DoJoin, lifecycle.DoRestore:
		if st.Cluster.Instance != entry.Cluster.Instance {
			w.site.Cluster, w.site.Founded = entry.Cluster, false
		}
	case lifecycle.DoLeave:
		w.site.Cluster = entry.From.Cluster
	}
	return w
}

func siteOf(life state.Life) distro.Site {
	return distro.Site{Config: life.Node.Config, Apart: life.Node.Apart, Addresses: life.Node.Addresses, Founded: life.Node.HasCluster(), Cluster: life.Cluster}
}

// current returns work on the node as it is stored, which knows nothing of the host.
func (n *Node) current() *work {
	return n.newWork(state.Operation{Target: n.store.Get().Node.Settings})
}

func (w *work) action() lifecycle.Action { return lifecycle.Action(w.entry.Name) }

// lastGood returns work that aims at the settings in force, with the host
// inspected and the programs at hand.
func (w *work) lastGood(ctx context.Context, action lifecycle.Action) (*work, error) {
	old := w.current()
	old.entry.Name, old.entry.Started = string(action), w.entry.Started
	return old, old.inspect(ctx)
}

// inspect stands in for an operation's first steps. A host that no longer fits
// its settings must not be what keeps a node from going back or leaving.
func (w *work) inspect(ctx context.Context) (err error) {
	if !w.prepared {
		if err := host.Prepare(ctx, w.site.Config); err != nil {
			w.warn(err.Error())
		}
	}
	if w.site.Facts, err = host.Inspect(); err != nil {
		return err
	}
	if err := w.chooseRuntime(ctx); err != nil {
		return err
	}
	return w.fetchArtifacts(ctx, quiet)
}

// do runs steps within another, or within an undo.
func (w *work) do(ctx context.Context, list ...func(context.Context, operation.Progress) error) error {
	for _, step := range list {
		if err := step(ctx, quiet); err != nil {
			return err
		}
	}
	return nil
}

func quiet(string) {}

// patiently makes the steps' failures leave their operation pending.
func patiently(list steps) steps { return patientlyUnless(func(error) bool { return false }, list) }

func patientlyUnless(final func(error) bool, list steps) steps {
	return judged(list, func(_ context.Context, err error) error {
		if err != nil && final(err) {
			return err
		}
		return operation.Later(err)
	})
}

// judged passes the steps' results through judge.
func judged(list steps, judge func(context.Context, error) error) steps {
	list = slices.Clone(list)
	for i, step := range list {
		list[i].Do = func(ctx context.Context, progress operation.Progress) error {
			return judge(ctx, step.Do(ctx, progress))
		}
	}
	return list
}

// changesSettings reports whether the operation is one that may restart what
// runs with other settings. The others adopt it as it is, so that a new kubetend
// with new defaults restarts nothing.
func (w *work) changesSettings() bool {
	return w.entry.Stage == upgrade.Kubelet || w.entry.Stage == upgrade.Whole ||
		slices.Contains([]lifecycle.Action{lifecycle.DoInit, lifecycle.DoJoin, lifecycle.DoReconfigure, lifecycle.DoRestore}, w.action())
}

func (w *work) running() distro.Running {
	return distro.Running{Child: w.children.Status, Runtime: w.client, Kube: &w.kube}
}

func (w *work) api() (*kube.Connection, error) { return w.kube.Get(w.driver.Access(w.site)) }

// asideDir stays the same when the operation is resumed.
func (w *work) asideDir() string {
	return layout.Aside(w.entry.Started, w.entry.Name)
}

// chooseRuntime keeps to the runtime that was chosen when the host was claimed.
func (w *work) chooseRuntime(ctx context.Context) (err error) {
	if node := w.store.Get().Node; node.Stage != state.Untouched {
		w.runtime = cri.Runtime(node.Runtime)
	} else if w.site.Config.EVE.Enabled && w.site.Config.Runtime.Endpoint == "" {
		w.runtime = cri.Share(state.Folders{Root: overlay.RuntimeRoot, State: overlay.RuntimeState})
	} else if w.site.Config.Runtime.IsEmbedded() {
		w.runtime = cri.Embed(w.driver.Traits().Runtime)
	} else if w.runtime, err = cri.Choose(ctx, w.site.Config.Runtime); err != nil {
		return err
	}
	w.site.RuntimeEndpoint = w.runtime.Endpoint
	w.client, err = w.dial(state.Runtime(w.runtime))
	return err
}
