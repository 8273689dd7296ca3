package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Network is the host's addresses and its main routing table.
type Network struct {
	Addresses []LinkAddress
	// Routes holds those that lead out through a link, lowest metric first.
	Routes []Route
}

// LinkAddress is one address of the host.
type LinkAddress struct {
	Link string
	MTU  int
	// Down says that the link is switched off, not that it lacks a carrier.
	Down bool
	// Prefix is the address with the length of its subnet.
	Prefix netip.Prefix
	// Tentative says that the address is not yet known to be unique.
	Tentative bool
	// Secondary marks an address that tends to come and go: an alias, or an
	// IPv6 address that is temporary or deprecated.
	Secondary bool
	// StandIn marks the one that [SetStandIn] has made.
	StandIn bool
}

// Route is one route of the host. Gateway and Source may be invalid.
type Route struct {
	To      netip.Prefix
	Link    string
	Gateway netip.Addr
	Source  netip.Addr
}

// ReadNetwork reads the host's addresses and routes.
func ReadNetwork() (Network, error) {
	n, err := Uninterrupted(readNetwork)
	if err != nil {
		return Network{}, fmt.Errorf("list the host's addresses and routes: %w", err)
	}
	return n, nil
}

// Uninterrupted repeats a listing by netlink that the kernel interrupts because
// it has changed, as it does whenever a pod starts.
func Uninterrupted[T any](list func() (T, error)) (T, error) {
	listed, err := list()
	for retries := 10; retries > 0 && errors.Is(err, netlink.ErrDumpInterrupted); retries-- {
		listed, err = list()
	}
	return listed, err
}

func readNetwork() (Network, error) {
	list, linkErr := netlink.LinkList()
	addresses, addressErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err := errors.Join(linkErr, addressErr, routeErr); err != nil {
		return Network{}, err
	}
	links := map[int]*netlink.LinkAttrs{}
	for _, link := range list {
		links[link.Attrs().Index] = link.Attrs()
	}

	var n Network
	for _, a := range addresses {
		if link, ok := links[a.LinkIndex]; ok {
			n.Addresses = append(n.Addresses, LinkAddress{
				Link:      link.Name,
				MTU:       link.MTU,
				Down:      link.Flags&net.FlagUp == 0,
				Prefix:    toPrefix(a.IPNet),
				StandIn:   a.Label == standInLabel,
				Tentative: a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0,
				Secondary: a.Flags&(unix.IFA_F_SECONDARY|unix.IFA_F_DEPRECATED) != 0,
			})
		}
	}
	slices.SortStableFunc(routes, func(a, b netlink.Route) int { return cmp.Compare(a.Priority, b.Priority) })
	for _, r := range routes {
		if len(r.MultiPath) > 0 {
			r.LinkIndex, r.Gw = r.MultiPath[0].LinkIndex, r.MultiPath[0].Gw
		}
		if link, ok := links[r.LinkIndex]; ok && r.Type == unix.RTN_UNICAST && r.Dst != nil {
			n.Routes = append(n.Routes, Route{To: toPrefix(r.Dst), Link: link.Name, Gateway: toAddr(r.Gw), Source: toAddr(r.Src)})
		}
	}
	return n, nil
}

// Holder finds the link that has addr.
func (n Network) Holder(addr netip.Addr) (LinkAddress, bool) {
	holders := keep(n.Addresses, func(a LinkAddress) bool { return a.Prefix.Addr() == addr })
	if holders = prefer(holders, func(a LinkAddress) bool { return !a.StandIn }); len(holders) == 0 {
		return LinkAddress{}, false
	}
	return holders[0], true
}

// SourceBeside returns the address from which the host connects to the subnet of addr, if that is another than addr.
func (n Network) SourceBeside(addr netip.Addr) netip.Addr {
	for _, r := range n.Routes {
		if r.To.Bits() > 0 && r.To.Contains(addr) && r.Source.IsValid() && r.Source != addr {
			return r.Source
		} else if r.To.Bits() > 0 && r.To.Contains(addr) {
			break
		}
	}
	return netip.Addr{}
}

// PodLink reports whether a link's name is one that a pod network or kube-proxy uses.
func PodLink(name string) bool {
	return hasAnyPrefix(name, "cni", "flannel", "cali", "tunl0", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali",
		"cilium_", "lxc_health", "kube-", "weave", "antrea-", "ovn-k8s-", "nodelocaldns")
}

// guestLink reports whether a link's name is that of a bridge to the host's own
// containers or virtual machines.
func guestLink(name string) bool {
	dockerNetwork := strings.HasPrefix(name, "br-") && len(name) == 15 && strings.Trim(name[3:], "0123456789abcdef") == ""
	return dockerNetwork || hasAnyPrefix(name, "docker", "podman", "nerdctl", "virbr", "lxcbr", "lxdbr", "incusbr")
}

func hasAnyPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toPrefix(n *net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), bits)
}

// IPNet converts a prefix for netlink.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
