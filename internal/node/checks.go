package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/registry"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/preflight"
	"github.com/kubetend/kubetend/internal/state"
)

// Doctor runs the preflight checks, and judges the config, without changing
// anything. It needs no daemon.
func (n *Node) Doctor(ctx context.Context, input Input) (_ problem.List, err error) {
	defer problem.Recover(&err)
	st := n.store.Get()
	d := n.desire(input, st)
	found := d.objections
	if have := n.observe(st, d); have.Standing == lifecycle.Foreign || have.Ousted {
		found = slices.Concat(found, n.refusal(st, d, have))
	}
	if !d.known {
		if input.Err != nil {
			return found, nil
		}
		// The host can be judged for the role that the config names, whatever else is wrong.
		d.Settings = settingsOf(input, state.State{})
		_ = d.resolve(state.State{}) // The objections have this error already.
	}
	w := n.newWork(state.Operation{Target: d.Settings, Bundle: d.bundle})
	if d.move == lifecycle.MoveIn && !joining(st) {
		w = n.newWork(entryFor(lifecycle.DoJoin, st, d))
	}
	if w.site.Facts, err = host.Inspect(); err != nil {
		return nil, err
	}
	return slices.Concat(found, w.check(ctx, n.mainRuns(), w.checkImages)), nil
}

func (w *work) preflight(ctx context.Context, _ operation.Progress) error {
	// The checks name an address that cannot be chosen.
	if w.chooseAddresses() == nil {
		if err := w.reachSelf(); err != nil {
			return err
		}
	}
	found := w.check(ctx, true, w.checkImages)
	if found.Blocking() {
		// An address that comes late after a boot is not the config's fault.
		late := w.store.Get().Node.HasCluster() && !w.movesAddress() && slices.ContainsFunc(found, func(p problem.Problem) bool { return p.Code == host.CodeAddress })
		if late {
			return w.unlessRepairing(found)
		}
		return found
	}
	w.note(aboutHost, found)
	// A waiver cannot stand in for an address or a runtime.
	if w.site.Addresses == nil {
		return w.chooseAddresses()
	}
	return w.chooseRuntime(ctx)
}

func (w *work) check(ctx context.Context, prepared bool, images func(context.Context) error) problem.List {
	// Until a joiner has given up its own cluster, that holds the ports.
	running := w.store.Get().Node.HasCluster()
	in := preflight.Input{
		Config: w.site.Config, Facts: w.site.Facts, Prepared: prepared, Founded: running,
		AddressErr: w.chooseAddresses(), Images: images, Open: w.openPorts(),
	}
	if w.site.Addresses != nil {
		in.Address = w.site.Addresses[0]
		if w.site.Config.Role.Votes() {
			in.Folders = []string{w.driver.Store(w.site).Folder()}
		}
	}
	runtimeErr := w.chooseRuntime(ctx)
	in.Runtime = func(ctx context.Context) error { return cmp.Or(runtimeErr, w.checkRuntime(ctx)) }
	if runtimeErr == nil {
		in.Folders = append(in.Folders, w.runtime.Folder())
	}
	site := w.site
	site.Founded = running
	in.Ports = w.driver.Ports(ctx, site, w.running())
	// What is to be adopted holds its own ports.
	if in.Adopting = w.action() == lifecycle.DoAdopt && !w.entry.Did(stepTakeOver); in.Adopting {
		in.Ports = slices.DeleteFunc(in.Ports, func(p distro.Port) bool { return p.Component != distro.ProxyName })
	}
	if w.action() == lifecycle.DoJoin {
		if in.StaticPods = w.driver.Traces(site.Config).StaticPods; running {
			in.StaticPods.ControlPlane = nil
		}
	}
	found := preflight.Run(ctx, in)
	if runtimeErr == nil {
		found = append(found, w.runtime.Unapplied(w.site.Config)...)
	}
	return found
}

// openPorts lists those that other nodes have to reach.
func (w *work) openPorts() []string {
	cfg := w.site.Config
	if !w.site.Cluster.Others && cfg.Join.Token == "" {
		return nil
	}
	var ports []string
	for _, port := range w.driver.PeerPorts(w.site) {
		ports = append(ports, fmt.Sprint(port, "/tcp"))
	}
	if cfg.Network.CNI == config.CNIFlannel {
		ports = append(ports, "8472/udp")
	}
	return append(ports, catalog.Ports(cfg.Addons, func(link string) bool { return distro.Exists("/sys/class/net/" + link) })...)
}

func (w *work) checkRuntime(ctx context.Context) error {
	switch {
	case w.client == nil, w.runtime.Embedded():
		return nil
	case !w.runtime.Managed:
		if err := w.client.Healthy(ctx); err != nil {
			return err
		}
		return w.checkCNIDirs(ctx)
	case !w.children.Status(string(w.runtime.Kind)).Running && w.client.Healthy(ctx) == nil:
		return &problem.Problem{
			Severity: problem.Error,
			Message:  fmt.Sprintf("kubetend runs this node's %s, but another one answers at %s", w.runtime.Kind, w.runtime.Endpoint),
			Remedy:   "stop and disable the host's own service for it",
		}
	}
	return nil
}

// checkCNIDirs looks at a runtime that kubetend does not configure.
func (w *work) checkCNIDirs(ctx context.Context) error {
	plugins, configs, err := w.client.CNIDirs(ctx)
	switch cni := w.site.Config.Network.CNI; {
	case cni == config.CNIBridge && configs != "" && filepath.Clean(configs) != podnet.ConfDir:
		return &problem.Problem{
			Severity: problem.Error, Message: fmt.Sprintf("the host's runtime reads CNI configs from %s, and kubetend writes its own to %s", configs, podnet.ConfDir),
			Remedy: "set conf_dir to " + podnet.ConfDir + " in /etc/containerd/config.toml, and restart containerd",
		}
	case cni == config.CNINone && !podnet.Searches(plugins):
		return &problem.Problem{
			Severity: problem.Warning, Message: fmt.Sprintf("the host's runtime looks for CNI plugins in %s, and most add-ons install theirs in %s", strings.Join(plugins, ", "), podnet.BinDir),
			Remedy: "set bin_dir to " + podnet.BinDir + " in /etc/containerd/config.toml, and restart containerd",
		}
	}
	return err
}

// checkImages makes sure that each image is in a bundle, in the runtime, or can
// be pulled. A node that has run has had them, and its runtime may be down.
func (w *work) checkImages(ctx context.Context) error {
	runtimeUp := w.client != nil && w.client.Healthy(ctx) == nil
	if w.site.Founded && !runtimeUp || w.site.Config.Version == "" {
		return nil
	}
	site := w.site.As(w.site.Config.Version)
	site.Programs = w.artifacts.Lookup(site.Config.Version)
	atHand := site.Programs.ImageNames
	if path := w.bundlePath(site.Config.Version); path != "" && atHand == nil {
		manifest, err := bundle.Inspect(path)
		if err != nil {
			return err
		}
		if manifest.Version != site.Config.Version {
			return nil // Fetching the artifacts names this better.
		}
		for _, image := range manifest.Images {
			atHand = append(atHand, image.Name)
		}
	}
	images, err := w.driver.Images(ctx, site)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(images.Required, func(name string) bool { return slices.Contains(atHand, name) })
	if runtimeUp && len(missing) > 0 {
		if missing, err = w.client.Missing(ctx, missing); err != nil {
			return err
		}
	}
	return w.checkPulls(ctx, missing)
}

func (w *work) checkPulls(ctx context.Context, images []string) error {
	client, err := registry.New(w.site.Config)
	if err != nil {
		return err
	}
	errs := make([]error, len(images))
	var wg sync.WaitGroup
	for i, image := range images {
		wg.Go(func() { errs[i] = client.Pullable(ctx, image) })
	}
	wg.Wait()
	switch err := errors.Join(errs...); {
	case err == nil:
		return nil
	// It has mirrors and a proxy of its own, and says so itself if it cannot pull.
	case w.client != nil && !w.runtime.Managed && !w.runtime.Embedded():
		return &problem.Problem{
			Severity: problem.Warning, Message: "images that the node needs are not here, and only the host's runtime may know a way to them", Evidence: err.Error(),
			Remedy: "if it has no mirror or proxy for them, give the command a --bundle",
		}
	default:
		return &problem.Problem{
			Severity: problem.Error, Message: "images that the node needs are not here and cannot be pulled", Evidence: err.Error(),
			Remedy: "give the command a --bundle, or set registries or proxy in the config",
		}
	}
}
