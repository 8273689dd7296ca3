package podnet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

// CodeOtherSubnet marks nodes whose pods the bridge network cannot reach.
const CodeOtherSubnet problem.Code = "node-on-other-subnet"

// routeProtocol marks kubetend's routes. iproute2 assigns it to nobody.
const routeProtocol netlink.RouteProtocol = 107

// Peer is another node and its pods.
type Peer struct {
	Name      string
	Addresses []netip.Addr
	PodCIDRs  []netip.Prefix
}

// Route makes kubetend's routes lead to the pods of just these peers, and changes
// none that is right. If it has to leave a peer out, it does the rest and returns
// a problem with [CodeOtherSubnet]. own is the node's address.
func Route(own netip.Addr, clusterCIDRs []netip.Prefix, peers []Peer) error {
	network, err := host.ReadNetwork()
	if err != nil {
		return err
	}
	want, distant := nextHops(network, own, clusterCIDRs, peers)
	have, err := host.Uninterrupted(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	})
	if err != nil {
		return fmt.Errorf("list the routes to pods: %w", err)
	}
	var errs []error
	for _, route := range have {
		if to, err := netip.ParsePrefix(route.Dst.String()); err == nil && route.Gw.Equal(want[to].AsSlice()) {
			delete(want, to)
		} else if err := netlink.RouteDel(&route); err != nil && !errors.Is(err, unix.ESRCH) {
			errs = append(errs, fmt.Errorf("remove the route to %s: %w", route.Dst, err))
		}
	}
	for to, via := range want {
		if err := netlink.RouteReplace(&netlink.Route{Dst: host.IPNet(to), Gw: via.AsSlice(), Protocol: routeProtocol}); err != nil {
			errs = append(errs, fmt.Errorf("route %s via %s: %w", to, via, err))
		}
	}
	if err := errors.Join(errs...); err != nil || distant == nil {
		return err
	}
	return &problem.Problem{
		Code: CodeOtherSubnet, Severity: problem.Warning,
		Message:  "pods here cannot reach those of nodes on other subnets",
		Evidence: strings.Join(distant, "\n"),
		Remedy:   "route their pod networks in your own routers, or make the cluster with network.cni: none and an overlay network",
	}
}

func nextHops(network host.Network, own netip.Addr, clusterCIDRs []netip.Prefix, peers []Peer) (hops map[netip.Prefix]netip.Addr, distant []string) {
	// Most routes are those to the peers, so they are sorted out only once.
	subnets := slices.DeleteFunc(slices.Clone(network.Routes), func(r host.Route) bool {
		return r.Gateway.IsValid() || r.To.Bits() <= 0 || host.PodLink(r.Link)
	})
	onLink := func(address netip.Addr) bool {
		return slices.ContainsFunc(subnets, func(r host.Route) bool { return r.To.Contains(address) })
	}
	holder, held := network.Holder(own)
	hops = map[netip.Prefix]netip.Addr{}
	for _, peer := range peers {
		for _, pods := range peer.PodCIDRs {
			i := slices.IndexFunc(peer.Addresses, func(a netip.Addr) bool { return a.Is4() == pods.Addr().Is4() })
			// A Node's own word must not draw any traffic but that for pods.
			inside := slices.ContainsFunc(clusterCIDRs, func(all netip.Prefix) bool { return all.Contains(pods.Addr()) && all.Bits() <= pods.Bits() })
			switch {
			case i < 0 || !inside:
			case onLink(peer.Addresses[i]):
				hops[pods.Masked()] = peer.Addresses[i]
			// While the node's own link is down or has no address, no peer is on it.
			case held && !holder.Down && !holder.Prefix.Contains(peer.Addresses[i]):
				distant = append(distant, fmt.Sprintf("%s at %s has %s", peer.Name, peer.Addresses[i], pods))
			}
		}
	}
	return hops, distant
}
