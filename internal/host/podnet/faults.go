package podnet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// This file compares the pod network with what kubetend and the plugins have made of it. It judges
// only the host's side, because a pod may rearrange its own, as one of KubeVirt does.

// pluginTime is longer than the plugins take to connect a pod.
const pluginTime = 30 * time.Second

// Fault is one difference, and the way to undo it.
type Fault struct {
	What string
	Mend func(context.Context) error
}

// Expected is what the pod network should be.
type Expected struct {
	// Network is zero unless the network is the built-in one.
	Network
	Dirs
	// Sandboxes has the IDs of the runtime's sandboxes, and whether each runs.
	Sandboxes map[string]bool
	// HadPorts has the sandboxes whose host ports have been seen. Faults keeps it up to date.
	HadPorts map[string]bool
	// Stop ends a sandbox, which kubelet then replaces.
	Stop func(ctx context.Context, id string) error
}

// Faults lists the differences, in the order in which they have to be mended.
func Faults(ctx context.Context, e Expected) ([]Fault, error) {
	all, errCache := e.attachments()
	network, errNetwork := host.ReadNetwork()
	links, errLinks := host.Uninterrupted(netlink.LinkList)
	if err := errors.Join(errCache, errNetwork, errLinks); err != nil {
		return nil, err
	}
	s := &survey{Expected: e, host: network, links: map[string]netlink.Link{}}
	for _, link := range links {
		s.links[link.Attrs().Name] = link
	}
	running := slices.DeleteFunc(slices.Clone(all), func(a attachment) bool { return !e.Sandboxes[a.pod.ContainerID] && a.pod.ContainerID != probeName })
	s.ownFiles()
	running = slices.DeleteFunc(running, s.stray)
	if len(running) > 0 {
		s.bridge(running)
	}
	err := s.leases(all, running)
	for _, a := range running {
		s.port(a)
	}
	return s.faults, errors.Join(err, s.hostPorts(ctx, running))
}

type survey struct {
	Expected
	host   host.Network
	links  map[string]netlink.Link
	faults []Fault
	// mtu is that of the node's link. It is zero if that is unknown, or the network is not the built-in one.
	mtu int
}

func (s *survey) found(what string, mend func() error) {
	s.faults = append(s.faults, Fault{what, func(context.Context) error { return mend() }})
}

// ownFiles compares what Ensure makes.
func (s *survey) ownFiles() {
	var err error
	// The address check reports a node that has lost its address.
	if s.mtu, err = linkMTU(s.host, s.Address); err != nil || s.NodeCIDRs == nil {
		return
	}
	if !hasNAT(s.Network) {
		s.found("the rules by which pods reach other networks are gone", func() error { return ensureNAT(s.Network) })
	}
	if want := newConfList(s.NodeCIDRs, s.mtu, canMapPorts()); !want.installed() {
		s.found(confFile+" is gone or out of date", want.write)
	}
}

// stray finds a pod whose address is no longer the node's to give. No other node has a route to it.
func (s *survey) stray(a attachment) bool {
	if s.NodeCIDRs == nil || slices.ContainsFunc(s.NodeCIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(a.addresses[0]) }) {
		return false
	}
	s.faults = append(s.faults, Fault{fmt.Sprintf("%s has the address %s, which is outside the node's pod network", a, a.addresses[0]), func(ctx context.Context) error {
		if a.pod.ContainerID == probeName {
			return s.DetachProbe(ctx)
		}
		return s.Stop(ctx, a.pod.ContainerID)
	}})
	return true
}

func (s *survey) bridge(running []attachment) {
	bridge := s.links[Bridge]
	switch {
	case bridge == nil:
		s.found("the bridge "+Bridge+" is gone", func() error {
			// Without a hardware address of its own, it would take another whenever a pod comes or goes.
			mac, _ := net.ParseMAC(running[0].bridgeMAC)
			return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: Bridge, HardwareAddr: mac, Flags: net.FlagUp, TxQLen: -1}})
		})
	case bridge.Attrs().Flags&net.FlagUp == 0:
		s.found("the bridge "+Bridge+" is down", func() error { return netlink.LinkSetUp(bridge) })
	}
	// The probe may be left from an earlier network of Flannel, so a pod's word counts first.
	a := running[max(0, slices.IndexFunc(running, func(a attachment) bool { return a.pod.ContainerID != probeName }))]
	for _, gateway := range a.gateways {
		holder, _ := s.host.Holder(gateway.Addr())
		routed := slices.ContainsFunc(s.host.Routes, func(r host.Route) bool { return r.Link == Bridge && r.To == gateway.Masked() })
		if !gateway.IsValid() || holder.Link == Bridge && routed {
			continue
		}
		s.found(fmt.Sprintf("the bridge has lost the address %s, or its route", gateway), func() error {
			bridge, err := netlink.LinkByName(Bridge)
			if err != nil {
				return err
			}
			// The kernel adds the route with the address.
			address := &netlink.Addr{IPNet: host.IPNet(gateway), Flags: unix.IFA_F_NODAD}
			_ = netlink.AddrDel(bridge, address)
			return netlink.AddrReplace(bridge, address)
		})
	}
}

// port compares a pod's link.
func (s *survey) port(a attachment) {
	veth, bridge := s.links[a.veth], s.links[Bridge]
	if veth == nil {
		s.faults = append(s.faults, Fault{fmt.Sprintf("the link of %s is gone", a), func(ctx context.Context) error { return a.renew(ctx, s.Dirs) }})
		return
	}
	if have := veth.Attrs(); bridge == nil || have.MasterIndex != bridge.Attrs().Index || have.Flags&net.FlagUp == 0 {
		s.found(fmt.Sprintf("the link of %s is down or off the bridge", a), func() error {
			bridge, err := netlink.LinkByName(Bridge)
			if err != nil {
				return err
			}
			// Losing its carrier makes the pod forget the hardware address of an earlier bridge.
			return errors.Join(netlink.LinkSetDown(veth), netlink.LinkSetMaster(veth, bridge), netlink.LinkSetHairpin(veth, true), netlink.LinkSetUp(veth))
		})
	}
	if have := veth.Attrs(); s.mtu != 0 && have.MTU != s.mtu {
		s.found(fmt.Sprintf("the link of %s has the MTU %d, and the node's has %d", a, have.MTU, s.mtu), func() error {
			errs := []error{netlink.LinkSetMTU(veth, s.mtu), inNamespace(enter(a.pod.NetNS), func() error {
				return netlink.LinkSetMTU(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: have.ParentIndex}}, s.mtu)
			})}
			if bridge != nil {
				errs = append(errs, netlink.LinkSetMTU(bridge, s.mtu))
			}
			return errors.Join(errs...)
		})
	}
}

// leases compares host-local's files. One that is left takes up an address for good, and one that is
// gone lets a second pod have the address.
func (s *survey) leases(all, running []attachment) error {
	dir := leasesDir
	if s.NodeCIDRs == nil {
		dir = filepath.Join(networksDir, flannelNetwork)
	}
	if s.NodeCIDRs == nil && !host.Exists(dir) {
		return nil
	}
	holders, stale := map[string]string{}, map[string]string{}
	err := eachFile(dir, func(name string, data []byte) error {
		holder := leaseHolder(data)
		_, known := s.Sandboxes[holder]
		// A sandbox that is being made is in the cache before the runtime lists it.
		if holders[name] = holder; isLease(name) && !known && !slices.ContainsFunc(all, func(a attachment) bool { return a.pod.ContainerID == holder }) {
			stale[name] = holder
		}
		return nil
	})
	// The plugins may still be at work on a new lease.
	maps.DeleteFunc(stale, func(name, _ string) bool {
		info, err := os.Stat(filepath.Join(dir, name))
		return err != nil || time.Since(info.ModTime()).Abs() < pluginTime
	})
	if len(stale) > 0 {
		s.found(fmt.Sprintf("addresses are leased to pods that are gone (%d)", len(stale)), func() error {
			return withLeases(dir, func() error {
				return removeFiles(dir, func(name string, data []byte) bool {
					holder, is := stale[name]
					return is && holder == leaseHolder(data)
				})
			})
		})
	}
	for _, a := range running {
		for _, address := range a.addresses {
			if _, leased := holders[address.String()]; !leased {
				s.found(fmt.Sprintf("the lease of %s for %s is gone", address, a), func() error { return lease(dir, address, a) })
			}
		}
	}
	return err
}

// lease writes a lease as host-local does, unless another pod has taken the address meanwhile.
func lease(dir string, address netip.Addr, a attachment) error {
	if err := durable.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return withLeases(dir, func() error {
		path := filepath.Join(dir, address.String())
		if host.Exists(path) {
			return nil
		}
		return durable.WriteFile(path, []byte(a.pod.ContainerID+"\r\n"+a.pod.IfName), 0o600)
	})
}

// hostPorts looks for each pod's ID in portmap's rules. The plugin's own CHECK would take several processes for each pod.
func (s *survey) hostPorts(ctx context.Context, running []attachment) error {
	running = slices.DeleteFunc(running, func(a attachment) bool { return !a.hasHostPorts() || s.links[a.veth] == nil })
	maps.DeleteFunc(s.HadPorts, func(id string, _ bool) bool { return !s.Sandboxes[id] })
	if len(running) == 0 {
		return nil
	}
	rules, err := portMapRules(ctx)
	for _, a := range running {
		switch id := a.pod.ContainerID; {
		case err != nil:
		case strings.Contains(rules, id):
			s.HadPorts[id] = true
		// The portmap of k3s may use an iptables of its own, whose rules the host's does not show.
		case s.HadPorts[id] || s.BinDir == BinDir:
			s.faults = append(s.faults, Fault{fmt.Sprintf("the host ports of %s are gone", a), func(ctx context.Context) error { return a.renewPortMaps(ctx, s.Dirs) }})
		}
	}
	return err
}
