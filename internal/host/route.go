package host

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// serviceMetric lets any other route win, and tells kubetend's from those.
const serviceMetric = 1_000_077

// Routable reports whether the kernel has a route to an address.
func Routable(addr netip.Addr) bool {
	_, err := netlink.RouteGet(addr.AsSlice())
	return err == nil
}

// RouteServices gives the host a route to each Service network that it has none
// for. Without one, it refuses a connection before kube-proxy's rules can see it.
func RouteServices(cidrs []netip.Prefix, own netip.Addr) error {
	n, err := ReadNetwork()
	holder, held := n.Holder(own)
	for _, cidr := range cidrs {
		if !held || holder.Down || Routable(cidr.Addr().Next()) {
			continue
		}
		link, errLink := netlink.LinkByName(holder.Link)
		if errLink == nil {
			errLink = netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: IPNet(cidr), Scope: netlink.SCOPE_LINK, Priority: serviceMetric})
		}
		if errLink != nil {
			err = errors.Join(err, fmt.Errorf("add a route to %s: %w", cidr, errLink))
		}
	}
	return err
}

func removeServiceRoutes() error {
	routes, err := Uninterrupted(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	for _, r := range routes {
		if r.Priority == serviceMetric {
			err = errors.Join(err, netlink.RouteDel(&r))
		}
	}
	return err
}
