package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

func (n node) checkAddress(context.Context) (problem.List, error) {
	if !n.Prepared && n.Config.Host.Interface.Name != "" {
		return nil, nil
	}
	return findingsOf(n.AddressErr, "Set network.address to an address, interface or CIDR of this host."), nil
}

func (n node) checkForwarding(context.Context) (problem.List, error) {
	var findings problem.List
	for _, cidr := range n.Config.Network.PodCIDRs {
		name := host.ForwardingSysctl(cidr)
		if _, err := n.sysctl(name); err != nil {
			findings = append(findings, failure(fmt.Sprintf("the kernel cannot route the pod network %s", cidr), err.Error(),
				"Boot without ipv6.disable=1, or take the IPv6 networks out of the config.")...)
		} else {
			findings = append(findings, n.needSysctl(name, "the host does not forward the packets of pods")...)
		}
	}
	return findings, nil
}

func (n node) checkBridgeNetfilter(context.Context) (problem.List, error) {
	if n.Config.Network.CNI == config.CNINone {
		return nil, nil
	}
	if findings := n.needModule(host.BridgeNetfilter, "Services need bridge netfilter"); findings != nil {
		return findings, nil
	}
	var findings problem.List
	for _, cidr := range n.Config.Network.PodCIDRs {
		findings = append(findings, n.needSysctl(host.BridgeSysctl(cidr), "bridged packets bypass the packet filter, which breaks Services")...)
	}
	return findings, nil
}

// needSysctl checks a sysctl that [host.Prepare] sets to 1.
func (n node) needSysctl(name, message string) problem.List {
	if !n.Prepared {
		return nil
	}
	value, err := n.sysctl(name)
	if value == "1" {
		return nil
	}
	evidence := name + " = " + value
	if err != nil {
		evidence = err.Error()
	}
	return failure(message, evidence, "Remove what turns it off from host.sysctls or /etc/sysctl.d, and run: sysctl -w "+name+"=1")
}

func (n node) checkPacketFilter(context.Context) (problem.List, error) {
	err := n.probeNFTables()
	if err == nil {
		return nil, nil
	}
	// Without kubetend's own NAT, kube-proxy can make do with the older backend.
	if n.Config.Network.CNI == config.CNINone && n.module("ip_tables") != host.ModuleAbsent {
		return nil, nil
	}
	return failure("the kernel's packet filter, nf_tables, cannot be used", err.Error(),
		"Install the running kernel's modules and run: modprobe nf_tables"), nil
}

func (n node) checkOverlap(context.Context) (problem.List, error) {
	network, err := n.network()
	if err != nil {
		return nil, err
	}
	if planned := n.Config.Host.Interface; !n.Prepared && planned.Address.IsValid() {
		network.Addresses = append(slices.Clone(network.Addresses), host.LinkAddress{Link: planned.Name, Prefix: planned.Address})
	}
	var findings problem.List
	report := func(setting string, cidr netip.Prefix, own func(host.Route) bool) {
		inside, around := overlaps(network, cidr, own)
		remedy := "Set " + setting + " to a range that the host's networks do not use, or renumber those."
		if len(inside) > 0 {
			findings = append(findings, n.unsuitable(fmt.Sprintf("%s in %s overlaps a network of the host", cidr, setting),
				strings.Join(inside, "\n"), remedy)...)
		} else if len(around) > 0 {
			findings = append(findings, warning(fmt.Sprintf("%s in %s hides a part of a network of the host", cidr, setting),
				strings.Join(around, "\n"), remedy)...)
		}
	}
	for _, cidr := range n.Config.Network.PodCIDRs {
		// Once there is a cluster, routes lead to the pods of its other nodes.
		report("network.podCIDRs", cidr, func(r host.Route) bool { return n.Founded && r.Gateway.IsValid() })
	}
	for _, cidr := range n.Config.Network.ServiceCIDRs {
		// This is the route that the check service-route asks for.
		report("network.serviceCIDRs", cidr, func(r host.Route) bool { return r.To == cidr })
	}
	return findings, nil
}

// overlaps describes the host's addresses and routes inside cidr, other than
// the cluster's own, and its routes to wider networks around it.
func overlaps(network host.Network, cidr netip.Prefix, own func(host.Route) bool) (inside, around []string) {
	for _, a := range network.Addresses {
		if cidr.Contains(a.Prefix.Addr()) && !host.PodLink(a.Link) {
			inside = append(inside, fmt.Sprintf("address %s on %s", a.Prefix, a.Link))
		}
	}
	for _, r := range network.Routes {
		switch text := fmt.Sprintf("route to %s on %s", r.To, r.Link); {
		case !r.To.Overlaps(cidr), host.PodLink(r.Link):
		case r.To.Bits() <= 1: // a default route, or the two halves with which a VPN overrides one
		case r.To.Bits() < cidr.Bits():
			around = append(around, text)
		case !own(r):
			inside = append(inside, text)
		}
	}
	return inside, around
}

func (n node) checkServiceRoute(context.Context) (problem.List, error) {
	if !n.Prepared {
		return nil, nil
	}
	network, err := n.network()
	if err != nil {
		return nil, err
	}
	holder, ok := network.Holder(n.Address)
	if !ok { // checkAddress reports this
		return nil, nil
	}
	var findings problem.List
	for _, cidr := range n.Config.Network.ServiceCIDRs {
		if first := cidr.Addr().Next(); !n.routable(first) {
			findings = append(findings, warning(
				fmt.Sprintf("the host has no route for %s, so it and its host-network pods cannot reach Services", cidr),
				fmt.Sprintf("The kernel finds no route to %s.", first),
				fmt.Sprintf("Add a default route, or run at every boot: ip route add %s dev %s", cidr, holder.Link))...)
		}
	}
	return findings, nil
}

func (n node) checkResolver(context.Context) (problem.List, error) {
	source, servers := "host.dns.servers", n.Config.Host.DNS.Servers
	if len(servers) == 0 {
		if source = n.Facts.ResolvConf; source == host.NoResolver {
			source = "/etc/resolv.conf"
		}
		servers = n.nameservers(source)
	}
	if slices.ContainsFunc(servers, host.ReachableFromPods) {
		return nil, nil
	}
	return warning("the host has no name server that pods can reach, so they resolve only the cluster's own names",
		fmt.Sprintf("%s lists %v.", source, servers),
		"Set host.dns.servers to a server that is not a loopback address."), nil
}
