package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The sizes that kubeadm accepts, in host bits.
const (
	minHostBits        = 4
	maxServiceHostBits = 20
	maxNodeBits        = 16 // between a pod network's prefix and a node's
)

var (
	interfaceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,14}$`)
	numeric       = regexp.MustCompile(`^[0-9.]+$`)
)

func (d *draft) checkNetwork(n *Node, cluster clusterConfiguration) {
	pods, services := keys("network.podCIDRs"), keys("network.serviceCIDRs")
	podsOK, servicesOK := d.checkCIDRs(pods, n.Network.PodCIDRs), d.checkCIDRs(services, n.Network.ServiceCIDRs)
	if podsOK {
		for i, cidr := range n.Network.PodCIDRs {
			d.checkNodeMask(pods.index(i), cidr, n.Components.ControllerManager, cluster.ControllerManager)
		}
	}
	if servicesOK {
		for i, cidr := range n.Network.ServiceCIDRs {
			if longest := cidr.Addr().BitLen() - maxServiceHostBits; cidr.Bits() < longest {
				d.fault(services.index(i), cidr.String()+" is too large for a Service network", fmt.Sprintf("use /%d or a longer prefix", longest))
			}
		}
	}
	selected := d.checkAddress(&n.Network.Address)
	if podsOK && servicesOK {
		d.checkPodsAgainstServices(n.Network)
		d.checkOutsideCluster(keys("network.address"), selected, n.Network)
		d.checkOutsideCluster(keys("host.interface.address"), single(n.Host.Interface.Address.Addr()), n.Network)
		if first := n.Network.ServiceCIDRs[0]; selected.IsValid() && selected.Addr().Is4() != first.Addr().Is4() {
			d.fault(keys("network.address"), "is not of the same IP family as the first Service network, "+first.String(),
				"set network.serviceCIDRs and network.podCIDRs for the address's family")
		}
	}
	if !isDomain(n.Network.DNSDomain) {
		d.fault(keys("network.dnsDomain"), quote(n.Network.DNSDomain)+" is not a DNS domain", nameFix)
	}
	d.checkAPI(n.API)
}

// checkCIDRs reports whether the list is sound enough to be compared with others.
func (d *draft) checkCIDRs(p path, cidrs []netip.Prefix) bool {
	if len(cidrs) == 0 {
		d.fault(p, "the list is empty", "give a CIDR, or leave the key out for the default")
		return false
	}
	ok := !d.reported(p)
	for i, cidr := range cidrs {
		var message, fix string
		switch addr := cidr.Addr(); {
		case !cidr.IsValid():
			ok = false // reported when it was read
			continue
		case cidr != cidr.Masked():
			message, fix = "has host bits set", "did you mean "+cidr.Masked().String()+"?"
		case !addr.IsGlobalUnicast() || addr.Is4In6():
			message, fix = "is a reserved range", "use a private one, within 10.0.0.0/8 or fd00::/8 for example"
		case addr.BitLen()-cidr.Bits() < minHostBits:
			message, fix = "is too small", fmt.Sprintf("use /%d or a shorter prefix", addr.BitLen()-minHostBits)
		case slices.ContainsFunc(cidrs[:i], sameFamily(cidr)):
			message, fix = "is the second network of its IP family", "give at most one for IPv4 and one for IPv6"
		default:
			continue
		}
		d.fault(p.index(i), cidr.String()+" "+message, fix)
		ok = false
	}
	return ok
}

func sameFamily(a netip.Prefix) func(netip.Prefix) bool {
	return func(b netip.Prefix) bool { return b.IsValid() && a.Addr().Is4() == b.Addr().Is4() }
}

// checkNodeMask checks that a pod network divides into the networks of single nodes.
func (d *draft) checkNodeMask(p path, cidr netip.Prefix, manager Component, document staticPod) {
	flag, mask := "node-cidr-mask-size-ipv4", 24
	if cidr.Addr().Is6() {
		flag, mask = "node-cidr-mask-size-ipv6", 64
	}
	flagPath := keys("components.controllerManager.args").key(flag)
	text, set := manager.Args[flag]
	for i, arg := range document.ExtraArgs {
		if arg.Name == flag {
			flagPath, text, set = keys(clusterKind+".controllerManager.extraArgs").index(i), arg.Value, true
		}
	}
	if set {
		var err error
		if mask, err = strconv.Atoi(text); err != nil || mask < 1 || mask > cidr.Addr().BitLen() {
			d.fault(flagPath, quote(text)+" is not a prefix length", fmt.Sprintf("write a number from 1 to %d", cidr.Addr().BitLen()))
			return
		}
		if !d.given(p) {
			p = flagPath
		}
	}
	if cidr.Bits() > mask || mask-cidr.Bits() > maxNodeBits {
		d.fault(p, fmt.Sprintf("the pod network %s cannot be divided into a /%d for each node", cidr, mask),
			fmt.Sprintf("use a prefix from /%d to /%d, or change the controller manager's %s", max(mask-maxNodeBits, 1), mask, flag))
	}
}

func (d *draft) checkPodsAgainstServices(n Network) {
	for i, service := range n.ServiceCIDRs {
		j := slices.IndexFunc(n.PodCIDRs, sameFamily(service))
		p := keys("network.serviceCIDRs").index(i)
		if !d.given(p) {
			p = keys("network.podCIDRs").index(max(j, 0))
		}
		switch {
		case j < 0:
			d.fault(p, fmt.Sprintf("the Service network %s has no pod network of its IP family", service),
				"set network.podCIDRs and network.serviceCIDRs for the same families")
		case service.Overlaps(n.PodCIDRs[j]):
			d.fault(p, fmt.Sprintf("the Service network %s overlaps the pod network %s", service, n.PodCIDRs[j]),
				"move one of them to a range of its own")
		}
	}
}

// checkAddress puts network.address in its canonical spelling, and returns the
// addresses that it can select, if they are known.
func (d *draft) checkAddress(address *string) netip.Prefix {
	p := keys("network.address")
	if addr, err := netip.ParseAddr(*address); err == nil {
		if addr = addr.Unmap(); !addr.IsGlobalUnicast() || addr.Zone() != "" {
			d.fault(p, quote(*address)+" cannot be reached by pods or other nodes", "use an address of a real interface, or leave the key out")
			return netip.Prefix{}
		}
		*address = addr.String()
		return single(addr)
	}
	if cidr, err := netip.ParsePrefix(*address); err == nil {
		if cidr != cidr.Masked() {
			d.fault(p, cidr.String()+" has host bits set", fmt.Sprintf("write %s for this address, or %s for any in its network", cidr.Addr(), cidr.Masked()))
		}
		*address = cidr.String()
		return cidr
	}
	if *address != "" && (!interfaceName.MatchString(*address) || numeric.MatchString(*address)) {
		d.fault(p, quote(*address)+" is not an address, an interface or a CIDR", "write one such as 192.0.2.10, eth1 or 192.0.2.0/24")
	}
	return netip.Prefix{}
}

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func (d *draft) checkOutsideCluster(p path, addresses netip.Prefix, n Network) {
	for _, cidr := range slices.Concat(n.PodCIDRs, n.ServiceCIDRs) {
		if cidr.Overlaps(addresses) && cidr.Bits() <= addresses.Bits() {
			d.fault(p, "lies inside the cluster's network "+cidr.String(), "move network.podCIDRs or network.serviceCIDRs to a range that the host does not use")
		}
	}
}

func (d *draft) checkAPI(api API) {
	if !isPort(strconv.Itoa(api.Port)) {
		d.fault(keys("api.port"), fmt.Sprintf("%d is not a port", api.Port), "use a number from 1 to 65535")
	}
	if api.Endpoint != "" {
		if host, port, err := net.SplitHostPort(api.Endpoint); err != nil || !isHost(host) || !isPort(port) {
			d.fault(keys("api.endpoint"), "not a host and a port", "write one such as api.example.com:6443 or [fd00::10]:6443, in lower case and without https://")
		}
	}
	d.checkSANs(keys("api.extraSANs"), api.ExtraSANs)
}

func (d *draft) checkSANs(p path, names []string) {
	for i, name := range names {
		if domain, wildcard := strings.CutPrefix(name, "*."); !isHost(domain) || wildcard && !isDomain(domain) {
			d.fault(p.index(i), quote(name)+" is not a DNS name or an IP address", "write it in lower case, without a scheme or a port")
		}
	}
}

// isHost accepts an IP address or a lower-case DNS name, but not a mistyped address.
func isHost(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Zone() == ""
	}
	return isDomain(host) && !numeric.MatchString(host)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}
