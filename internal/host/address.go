package host

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeAddress marks a host on which the node's address cannot be chosen.
const CodeAddress problem.Code = "address"

// AddressQuery is what the node's address is chosen by.
type AddressQuery struct {
	// Setting is an address, an interface, a CIDR or empty.
	Setting  string
	PodCIDRs []netip.Prefix
	// Previous is kept for as long as the host has it and it fits the setting.
	Previous netip.Addr
	// Toward is a control plane's address. Without a setting, the link that leads there is chosen.
	Toward netip.Addr
}

// Address chooses the node's address, in the family of the first pod network.
func Address(w AddressQuery) (netip.Addr, error) {
	n, err := ReadNetwork()
	if err != nil {
		return netip.Addr{}, err
	}
	return chooser{n, w.PodCIDRs, len(w.PodCIDRs) > 0 && w.PodCIDRs[0].Addr().Is6()}.chooseToward(w)
}

func (c chooser) chooseToward(w AddressQuery) (netip.Addr, error) {
	usual, err := c.choose(w.Setting, w.Previous)
	if w.Setting != "" || err == nil && usual == w.Previous {
		return usual, err
	}
	// The most specific route wins, and of equals the first.
	best := Route{}
	for _, r := range c.Routes {
		if r.To.Contains(w.Toward) && r.To.Bits() > max(best.To.Bits(), 0) {
			best = r
		}
	}
	if !best.To.IsValid() {
		return usual, err
	}
	near := keep(c.Addresses, func(a LinkAddress) bool { return c.objection(a) == "" && a.Link == best.Link })
	near = steadiest(prefer(near, func(a LinkAddress) bool { return a.Prefix.Contains(cmp.Or(best.Gateway, w.Toward)) }))
	if len(near) == 0 {
		return usual, err
	}
	return near[0].Prefix.Addr(), nil
}

// Isolated reports whether the host has no IPv4 address at all that could be a node's.
func Isolated(podCIDRs []netip.Prefix) bool {
	n, err := ReadNetwork()
	c := chooser{Network: n, podCIDRs: podCIDRs}
	return err == nil && !slices.ContainsFunc(n.Addresses, func(a LinkAddress) bool { return c.objection(a) == "" && !a.Down && !guestLink(a.Link) })
}

// SecondAddress chooses a dual-stack node's address in the other family than
// first, on the same link if there is one. On a single-stack node it returns
// the invalid address.
func SecondAddress(first netip.Addr, podCIDRs []netip.Prefix, previous netip.Addr) (netip.Addr, error) {
	if len(podCIDRs) < 2 {
		return netip.Addr{}, nil
	}
	n, err := ReadNetwork()
	if err != nil {
		return netip.Addr{}, err
	}
	c := chooser{n, podCIDRs, first.Is4()}
	if holder, ok := n.Holder(first); ok {
		if addr, err := c.choose(holder.Link, previous); err == nil {
			return addr, nil
		}
	}
	return c.choose("", previous)
}

type chooser struct {
	Network
	podCIDRs []netip.Prefix
	ipv6     bool
}

func (c chooser) choose(setting string, previous netip.Addr) (netip.Addr, error) {
	candidates := keep(c.Addresses, func(a LinkAddress) bool { return c.objection(a) == "" && fits(a, setting) })
	if slices.ContainsFunc(candidates, func(a LinkAddress) bool { return a.Prefix.Addr() == previous }) {
		return previous, nil
	}
	candidates = prefer(candidates, func(a LinkAddress) bool { return !a.Down })
	if routed := c.onDefaultRoute(candidates); len(routed) > 0 {
		return steadiest(routed)[0].Prefix.Addr(), nil
	}
	if setting == "" {
		candidates = keep(candidates, func(a LinkAddress) bool { return !a.Down && !guestLink(a.Link) })
	}
	switch candidates = steadiest(candidates); {
	case len(candidates) == 0 && setting != "":
		return netip.Addr{}, c.failure(fmt.Sprintf("the host has no usable %s address that fits network.address %q", c.family(), setting))
	case len(candidates) == 0:
		return netip.Addr{}, c.failure("the host has no usable " + c.family() + " address")
	case len(candidates) > 1 && setting == "":
		return netip.Addr{}, c.failure("the host has several " + c.family() + " addresses and no default route to choose by")
	}
	return candidates[0].Prefix.Addr(), nil
}

// objection says why an address can never be the node's, if that is so.
func (c chooser) objection(a LinkAddress) string {
	switch addr := a.Prefix.Addr(); {
	case addr.IsLoopback():
		return "loopback"
	case !addr.IsGlobalUnicast():
		return "link-local"
	case addr.Is6() != c.ipv6:
		return "not " + c.family()
	case a.StandIn:
		return "stands in"
	case a.Tentative:
		return "tentative"
	case PodLink(a.Link):
		return "on a pod network's link"
	case slices.ContainsFunc(c.podCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(addr) }):
		return "inside network.podCIDRs"
	}
	return ""
}

func fits(a LinkAddress, setting string) bool {
	if addr, err := netip.ParseAddr(setting); err == nil {
		return a.Prefix.Addr() == addr
	}
	if cidr, err := netip.ParsePrefix(setting); err == nil {
		return cidr.Contains(a.Prefix.Addr())
	}
	return setting == "" || a.Link == setting
}

// onDefaultRoute narrows candidates to the sources of the best default route that has any.
func (c chooser) onDefaultRoute(candidates []LinkAddress) []LinkAddress {
	for _, r := range c.Routes {
		if r.To.Bits() != 0 || r.To.Addr().Is6() != c.ipv6 {
			continue
		}
		if named := keep(candidates, func(a LinkAddress) bool { return a.Prefix.Addr() == r.Source }); len(named) > 0 {
			return named
		}
		if onLink := keep(candidates, func(a LinkAddress) bool { return a.Link == r.Link }); len(onLink) > 0 {
			return prefer(onLink, func(a LinkAddress) bool { return a.Prefix.Contains(r.Gateway) })
		}
	}
	return nil
}

// steadiest drops the addresses that are likely to move, if others remain. An
// address without a subnet is most often a VIP.
func steadiest(list []LinkAddress) []LinkAddress {
	list = prefer(list, func(a LinkAddress) bool { return !a.Secondary })
	return prefer(list, func(a LinkAddress) bool { return !a.Prefix.IsSingleIP() })
}

func (c chooser) family() string {
	if c.ipv6 {
		return "IPv6"
	}
	return "IPv4"
}

func (c chooser) failure(message string) error {
	var lines []string
	for _, a := range c.Addresses {
		line := a.Link + " " + a.Prefix.String()
		if objection := c.objection(a); objection != "" {
			line += " (" + objection + ")"
		} else if a.Down {
			line += " (link is down)"
		}
		lines = append(lines, line)
	}
	return &problem.Problem{
		Code: CodeAddress, Severity: problem.Error,
		Message:  message,
		Evidence: strings.Join(lines, "\n"),
		Remedy:   "Set network.address to an address, interface or CIDR of this host, or give the host an address with host.interface.",
	}
}

func keep(list []LinkAddress, wanted func(LinkAddress) bool) []LinkAddress {
	return slices.DeleteFunc(slices.Clone(list), func(a LinkAddress) bool { return !wanted(a) })
}

// prefer is keep, unless that would leave nothing.
func prefer(list []LinkAddress, wanted func(LinkAddress) bool) []LinkAddress {
	if kept := keep(list, wanted); len(kept) > 0 {
		return kept
	}
	return list
}
