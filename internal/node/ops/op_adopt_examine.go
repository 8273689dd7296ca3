package ops

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// This file reads a node that another tool has made. It changes nothing.

// Adoption describes how another tool's node would be taken over.
type Adoption struct {
	distro.Finding
	// Text is a config file that keeps the node as it is.
	Text []byte

	driver  distro.Driver
	cluster state.Membership
	// asked is Text as parsed, without drop-ins.
	asked config.Config
}

// Examine fails unless the node can be adopted, with the drop-ins that the host has.
func Examine(ctx context.Context, e Env) (a Adoption, err error) {
	distributions := []config.Distribution{config.Kubeadm, config.K3s}
	at := slices.IndexFunc(distributions, func(d config.Distribution) bool { return len(e.Drivers.Of(d.Default()).Traces(d.Default()).Node) > 0 })
	if at < 0 {
		return a, distro.Unadoptable("this host has no files of kubeadm or k3s", "'kubetend up' makes a new node")
	}
	a.driver = e.Drivers[distributions[at]]
	if a.Finding, err = a.driver.Examine(ctx, e.Kube); err != nil {
		return a, err
	}
	if release.MinorsAhead(release.OldestKubernetes, a.Config.Version) > 0 {
		return a, distro.Unadoptable("it runs "+a.Config.Version, "upgrade it to "+release.OldestKubernetes+" or later first")
	}
	api, err := e.Kube.Get(a.Access)
	if err != nil {
		return a, err
	}
	withDropIns, err := a.writeConfig(e)
	if err != nil {
		return a, err
	}
	a.noteProxy(withDropIns.Proxy)
	if err := a.findPlace(ctx, api, withDropIns); err != nil {
		return a, err
	}
	return a, a.checkConfig(ctx, api, withDropIns)
}

// writeConfig leaves the version out, as a file that names one would be outdated by the first upgrade.
func (a *Adoption) writeConfig(e Env) (withDropIns config.Config, err error) {
	cfg := a.Config
	cfg.Version = ""
	text, err := cfg.Text()
	if err != nil {
		return cfg, err
	}
	a.Text = fmt.Appendf(nil, "# Derived by 'kubetend adopt' from a node of Kubernetes %s.\n%s", a.Config.Version, text)
	if a.asked, err = e.Loader.Parse("(derived)", a.Text, ""); err != nil {
		refusal := distro.Unadoptable("it has settings that kubetend does not take", "change them with the distribution's own tools first")
		refusal.Evidence = err.Error()
		return cfg, refusal
	}
	if withDropIns, err = e.Loader.Parse(e.ConfigFile, a.Text, e.DropInDir); err != nil {
		return cfg, desired.Invalid(err)
	}
	return withDropIns, nil
}

// noteProxy warns that the service's proxy is not carried over. It omits the value, which may contain a password.
func (a *Adoption) noteProxy(configured config.Proxy) {
	inUnit := slices.ContainsFunc(a.Service.Env, func(variable string) bool {
		name, value, _ := strings.Cut(strings.ToUpper(variable), "=")
		return value != "" && (strings.HasSuffix(name, "HTTP_PROXY") || strings.HasSuffix(name, "HTTPS_PROXY"))
	})
	if inUnit && configured.HTTP == "" && configured.HTTPS == "" {
		a.Notes = append(a.Notes, a.Service.Name+" runs with a proxy, which is not carried over. To keep it, set proxy in a file in "+layout.DropInDir+".")
	}
}

// findPlace works out the node's membership. It uses the cluster's record if
// another kubetend node maintains it, and otherwise starts a new one.
func (a *Adoption) findPlace(ctx context.Context, api *kube.Connection, cfg config.Config) error {
	// Reuse an instance label left from before a 'release'. Otherwise the Node
	// would seem to belong to another host.
	own, _, err := cluster.GetNode(ctx, api, cfg.Name)
	if err != nil {
		return err
	}
	a.cluster = state.Membership{ID: token.NewID(), Instance: cmp.Or(own.Instance, token.NewID()), Replicated: a.Replicated, Shared: cfg.Shared()}
	votes := cfg.Role.Votes()
	record, err := cluster.Read(ctx, api)
	switch missing := apierrors.IsNotFound(err) || apierrors.IsForbidden(err); {
	case missing && !votes:
		return distro.Unadoptable("kubetend runs none of its control planes", "adopt those first")
	case err != nil && !missing:
		return err
	}
	servers, kept := state.Servers{}, !votes
	if votes {
		if servers, kept, err = a.findServers(ctx, api); err != nil {
			return err
		}
	}
	if a.cluster.Servers, a.cluster.Others = servers, len(servers) != 1; !kept || record.ID == "" {
		return nil
	}
	a.cluster.ID, a.cluster.Others = record.ID, true
	cluster.Learn(&a.cluster, record)
	if keys := cfg.Shared().Differing(record.Shared); votes && keys != nil {
		return distro.Unadoptable("control planes share their settings, and this one has others for "+strings.Join(keys, ", "),
			"make them agree, by hand here or in the config of one that is adopted; a drop-in's podCIDRs are needed here too")
	}
	return nil
}

// findServers lists the control planes, and reports whether kubetend runs one of the others.
func (a *Adoption) findServers(ctx context.Context, api *kube.Connection) (servers state.Servers, kept bool, err error) {
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: cluster.RolePrefix + string(config.ControlPlane)})
	if err != nil {
		return nil, false, fmt.Errorf("list the control planes: %w", err)
	}
	servers = state.Servers{}
	add := func(name string, addresses []netip.Addr) {
		node := distro.Node{Config: a.Config, Addresses: addresses, Cluster: a.cluster}
		servers[name] = state.Server{API: node.LocalAPI(), Datastore: a.driver.Datastore(node).URL}
	}
	for _, node := range nodes.Items {
		if addresses := distro.NodeAddresses(&node); node.Name != a.Config.Name && addresses != nil {
			add(node.Name, addresses)
			kept = kept || node.Labels[cluster.InstanceLabel] != ""
		}
	}
	add(a.Config.Name, a.Addresses)
	return servers, kept, nil
}

// checkConfig refuses a config that does not match the node, because adoption renders no files to apply it.
func (a *Adoption) checkConfig(ctx context.Context, api *kube.Connection, cfg config.Config) error {
	for _, c := range config.Diff(a.asked, cfg) {
		if c.Effect != config.Live && (!a.OwnAddressing || c.Path != "network.podCIDRs") {
			return distro.Unadoptable("a drop-in changes "+c.Path, "take that out of "+layout.DropInDir+" until the node is adopted")
		}
	}
	if !a.OwnAddressing {
		return nil
	}
	pods, err := api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.hostNetwork=false,status.phase=Running", Limit: 50})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	if at := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
		address, err := netip.ParseAddr(pod.Status.PodIP)
		return err == nil && !slices.ContainsFunc(cfg.Network.PodCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(address) })
	}); at >= 0 {
		return distro.Unadoptable("kubeadm has not been told the pods' network, and a pod has the address "+pods.Items[at].Status.PodIP,
			"set network.podCIDRs in a file in "+layout.DropInDir)
	}
	return nil
}
