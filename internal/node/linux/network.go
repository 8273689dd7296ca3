package linux

import (
	"context"
	"net/netip"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

type network struct{}

func (network) Read() (host.Network, error)                     { return host.ReadNetwork() }
func (network) HasLink(name string) bool                        { return durable.Host().Exists("/sys/class/net/" + name) }
func (network) Address(q host.AddressQuery) (netip.Addr, error) { return host.Address(q) }
func (network) Isolated(podCIDRs []netip.Prefix) bool           { return host.Isolated(podCIDRs) }
func (network) Routable(address netip.Addr) bool                { return host.Routable(address) }
func (network) SetStandIn(address netip.Addr) error             { return host.SetStandIn(address) }
func (network) SetAnchor(address netip.Addr) error              { return host.SetAnchor(address) }

func (network) SecondAddress(first netip.Addr, podCIDRs []netip.Prefix, previous netip.Addr) (netip.Addr, error) {
	return host.SecondAddress(first, podCIDRs, previous)
}

func (network) RouteServices(cidrs []netip.Prefix, own netip.Addr) error {
	return host.RouteServices(cidrs, own)
}

func (network) Listening(ctx context.Context, addresses []string) string {
	return distro.Listening(ctx, addresses)
}

type podNetwork struct{}

func (podNetwork) Plugins() (dir string, ok bool)              { return podnet.Plugins() }
func (podNetwork) InstallPlugins(from string) error            { return podnet.InstallPlugins(from) }
func (podNetwork) LinkPlugins(dirs []string) error             { return podnet.LinkPlugins(dirs) }
func (podNetwork) CapturingPortmap(ctx context.Context) string { return podnet.CapturingPortmap(ctx) }
func (podNetwork) Exists() bool                                { return podnet.Exists() }
func (podNetwork) Ensure(n podnet.Network) error               { return podnet.Ensure(n) }
func (podNetwork) Check(n podnet.Network) error                { return podnet.Check(n) }
func (podNetwork) HasProxyTable() bool                         { return podnet.HasProxyTable() }
func (podNetwork) Scrub() error                                { return podnet.Scrub() }
func (podNetwork) SetAsideAddons(from, dir string) error       { return podnet.SetAsideAddons(from, dir) }
func (podNetwork) Release() error                              { return podnet.Release() }
func (podNetwork) Remove() error                               { return podnet.Remove() }

func (podNetwork) Route(clusterCIDRs []netip.Prefix, peers []podnet.Peer) error {
	return podnet.Route(clusterCIDRs, peers)
}

func (podNetwork) Admit(ctx context.Context, pods []netip.Prefix) error {
	return podnet.Admit(ctx, pods)
}

func (podNetwork) CheckAdmitted(ctx context.Context, pods []netip.Prefix) error {
	return podnet.CheckAdmitted(ctx, pods)
}
