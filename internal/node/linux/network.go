package linux

import (
	"context"
	"net"
	"net/netip"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/apiproxy"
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

func (network) ServedNames(ctx context.Context, address string) []string {
	return pki.ServedNames(ctx, address)
}

func (network) AvoidServers(addresses []string) error {
	return apiproxy.Avoid(layout.UnreadyFile, addresses)
}

type podNetwork struct{}

func (podNetwork) DamagedPlugins(from string) []string         { return podnet.DamagedPlugins(from) }
func (podNetwork) Plugins() (dir string, ok bool)              { return podnet.Plugins() }
func (podNetwork) InstallPlugins(from string) error            { return podnet.InstallPlugins(from) }
func (podNetwork) LinkPlugins(dirs []string) error             { return podnet.LinkPlugins(dirs) }
func (podNetwork) CapturingPortmap(ctx context.Context) string { return podnet.CapturingPortmap(ctx) }
func (podNetwork) Exists() bool                                { return podnet.Exists() }
func (podNetwork) Ensure(n podnet.Network) error               { return podnet.Ensure(n) }
func (podNetwork) Scrub() error                                { return podnet.Scrub() }
func (podNetwork) SetAsideAddons(from, dir string) error       { return podnet.SetAsideAddons(from, dir) }
func (podNetwork) Release() error                              { return podnet.Release() }
func (podNetwork) Remove() error                               { return podnet.Remove() }

func (podNetwork) Route(own netip.Addr, clusterCIDRs []netip.Prefix, peers []podnet.Peer) error {
	return podnet.Route(own, clusterCIDRs, peers)
}

func (podNetwork) Admit(ctx context.Context, pods []netip.Prefix) error {
	return podnet.Admit(ctx, pods)
}

func (podNetwork) CheckAdmitted(ctx context.Context, pods []netip.Prefix) error {
	return podnet.CheckAdmitted(ctx, pods)
}

func (podNetwork) Faults(ctx context.Context, e podnet.Expected) ([]podnet.Fault, error) {
	return podnet.Faults(ctx, e)
}

func (podNetwork) Probeable(dirs podnet.Dirs) bool { return dirs.Probeable() }

func (podNetwork) AttachProbe(ctx context.Context, dirs podnet.Dirs, afresh bool) (netip.Addr, error) {
	return dirs.AttachProbe(ctx, afresh)
}

func (podNetwork) DetachProbe(ctx context.Context, dirs podnet.Dirs) error {
	return dirs.DetachProbe(ctx)
}

func (podNetwork) Dial(ctx context.Context, fromProbe bool, network, address string) (net.Conn, error) {
	if fromProbe {
		return podnet.DialFromProbe(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
