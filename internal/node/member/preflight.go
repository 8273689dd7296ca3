package member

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
	"github.com/kubetend/kubetend/internal/artifact/registry"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/node/preflight"
)

// Preflight says what the checks of the host have to allow for.
type Preflight struct {
	// Prepared means that the node's host settings have been applied. Images turns on the check of images.
	Prepared, Images bool
	// Joining looks for manifests that would follow the node into its new cluster.
	Joining bool
	// Adopting skips the ports that another tool's node holds.
	Adopting bool
}

// Check runs the preflight checks. As a side effect, it chooses the node's addresses and runtime.
func (m *Member) Check(ctx context.Context, p Preflight) problem.List {
	// A joining node's old cluster still holds the ports until the node gives it up.
	running := m.Store.Get().Node.HasCluster()
	in := preflight.Input{
		Config: m.Node.Config, Facts: m.Node.Facts, Prepared: p.Prepared, Adopting: p.Adopting, Founded: running,
		AddressErr: m.ChooseAddresses(), Open: m.openPorts(),
	}
	if p.Images {
		in.Images = m.checkImages
	}
	if m.Node.Addresses != nil {
		in.Address = m.Node.Addresses[0]
		if m.Node.Config.Role.Votes() {
			in.Folders = []string{m.Driver.Store(m.Node).Folder()}
		}
	}
	runtimeErr := m.ChooseRuntime(ctx)
	in.Runtime = func(ctx context.Context) error { return cmp.Or(runtimeErr, m.checkRuntime(ctx)) }
	if runtimeErr == nil {
		in.Folders = append(in.Folders, m.Runtime.Folder())
	}
	node := m.Node
	node.Founded = running
	in.Ports = m.Driver.Ports(ctx, node, m.Running())
	// The node being adopted already holds its ports.
	if p.Adopting {
		in.Ports = slices.DeleteFunc(in.Ports, func(p distro.Port) bool { return p.Component != distro.ProxyName })
	}
	if p.Joining {
		if in.StaticPods = m.Driver.Traces(node.Config).StaticPods; running {
			in.StaticPods.ControlPlane = nil
		}
	}
	found := m.Host.Preflight(ctx, in)
	if runtimeErr == nil {
		found = append(found, m.Runtime.Unapplied(m.Node.Config)...)
	}
	return found
}

// openPorts lists the ports that other nodes must be able to reach.
func (m *Member) openPorts() []string {
	cfg := m.Node.Config
	if !m.Node.Cluster.Others && cfg.Join.Token == "" {
		return nil
	}
	var ports []string
	for _, port := range m.Driver.PeerPorts(m.Node) {
		ports = append(ports, fmt.Sprint(port, "/tcp"))
	}
	if cfg.Network.CNI == config.CNIFlannel {
		ports = append(ports, "8472/udp")
	}
	return append(ports, catalog.Ports(cfg.Addons, m.Network.HasLink)...)
}

func (m *Member) checkRuntime(ctx context.Context) error {
	switch {
	case m.CRI == nil, m.Runtime.Embedded():
		return nil
	case !m.Runtime.Managed:
		if err := m.CRI.Healthy(ctx); err != nil {
			return err
		}
		return m.checkCNIDirs(ctx)
	case !m.Children.Status(string(m.Runtime.Kind)).Running && m.CRI.Healthy(ctx) == nil:
		return &problem.Problem{
			Severity: problem.Error,
			Message:  fmt.Sprintf("kubetend runs this node's %s, but another one answers at %s", m.Runtime.Kind, m.Runtime.Endpoint),
			Remedy:   "stop and disable the host's own service for it",
		}
	}
	return nil
}

// checkCNIDirs looks at a runtime that kubetend does not configure.
func (m *Member) checkCNIDirs(ctx context.Context) error {
	plugins, configs, err := m.CRI.CNIDirs(ctx)
	switch cni := m.Node.Config.Network.CNI; {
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

// checkImages checks that each image is in a bundle, is in the runtime, or can be pulled.
// It passes an existing node whose runtime is down, because that node has had its images.
func (m *Member) checkImages(ctx context.Context) error {
	runtimeUp := m.CRI != nil && m.CRI.Healthy(ctx) == nil
	if m.Node.Founded && !runtimeUp || m.Node.Config.Version == "" {
		return nil
	}
	node := m.Node.As(m.Node.Config.Version)
	node.Programs = m.Artifacts.Lookup(node.Config.Version)
	atHand := node.Programs.ImageNames
	if path := m.BundlePath(node.Config.Version); path != "" && atHand == nil {
		manifest, err := m.Artifacts.Inspect(path)
		if err != nil {
			return err
		}
		if manifest.Version != node.Config.Version {
			return nil // Fetching the artifacts reports this mismatch more clearly.
		}
		for _, image := range manifest.Images {
			atHand = append(atHand, image.Name)
		}
	}
	images, err := m.Driver.Images(ctx, node)
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(images.Required, func(name string) bool { return slices.Contains(atHand, name) })
	if runtimeUp && len(missing) > 0 {
		if missing, err = m.CRI.Missing(ctx, missing); err != nil {
			return err
		}
	}
	return m.checkPulls(ctx, missing)
}

func (m *Member) checkPulls(ctx context.Context, images []string) error {
	client, err := registry.New(m.Node.Config)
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
	// The host's runtime has its own mirrors and proxy, and reports a failed pull itself.
	case m.CRI != nil && !m.Runtime.Managed && !m.Runtime.Embedded():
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
