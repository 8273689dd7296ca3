package member

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/host"
)

// This file chooses the node's addresses.

// PickAddresses returns the best addresses that the host has now. standIn means that the host
// has none and the node is alone, so the first address must be put on the loopback interface.
func (m *Member) PickAddresses() (addresses []netip.Addr, standIn bool, err error) {
	cfg := m.Node.Config
	var previous [2]netip.Addr
	copy(previous[:], m.Store.Get().Node.Addresses)

	query := host.AddressQuery{Setting: cfg.Network.Address, PodCIDRs: cfg.Network.PodCIDRs, Toward: m.toward()}
	// The address that suited the node's own cluster may not reach the cluster that it joins.
	if m.Node.Founded || !query.Toward.IsValid() {
		query.Previous = previous[0]
	}
	first, err := m.Network.Address(query)
	alone := !m.Node.Cluster.Others && (m.Node.Founded || cfg.Join.Token == "")
	// An operation that began with the dummy address finishes with it. The node changes address afterwards.
	if previous[0] == host.DummyAddress() && m.Node.Founded && m.KeepsStandIn && !m.MovesAddress() {
		return previous[:1], true, nil
	}
	if err != nil && alone && query.Setting == "" && len(query.PodCIDRs) == 1 && query.PodCIDRs[0].Addr().Is4() && m.Network.Isolated(query.PodCIDRs) {
		return []netip.Addr{cmp.Or(previous[0], host.DummyAddress())}, true, nil
	} else if err != nil {
		return nil, false, err
	}
	second, err := m.Network.SecondAddress(first, cfg.Network.PodCIDRs, previous[1])
	if err != nil {
		return nil, false, err
	}
	return slices.DeleteFunc([]netip.Addr{first, second}, func(a netip.Addr) bool { return !a.IsValid() }), false, nil
}

// toward returns the address of another control plane, if the node knows one.
func (m *Member) toward() netip.Addr {
	endpoints := m.Node.PeerAPIs()
	if t, err := m.Token(); err == nil && !m.Node.Founded && t.Kind != token.Founder {
		endpoints = append(endpoints, t.Endpoints...)
	}
	for _, endpoint := range endpoints {
		if at, err := netip.ParseAddrPort(endpoint); err == nil {
			return at.Addr()
		}
	}
	return netip.Addr{}
}

// ChooseAddresses sets the node's addresses. It fails if they differ from
// those that the cluster knows, unless a change was requested.
func (m *Member) ChooseAddresses() (err error) {
	if m.Node.Addresses, m.StandIn, err = m.PickAddresses(); err != nil {
		return err
	}
	if network, err := m.Network.Read(); err == nil {
		m.Node.Source = network.SourceBeside(m.Node.Addresses[0])
	}
	if had := m.Store.Get().Node.Addresses; m.Node.Founded && !m.MovesAddress() && !slices.Equal(m.Node.Addresses, had) {
		return &problem.Problem{
			Code: host.CodeAddress, Severity: problem.Error,
			Message: fmt.Sprintf("the node's address is %v, and the host now has %v", had, m.Node.Addresses),
			Remedy:  fmt.Sprintf("give the host its address back; if the node does not follow by itself, set network.address: %s", m.Node.Addresses[0]),
		}
	}
	return nil
}

// MovesAddress reports whether a repair or the config asks for another address than the last good one.
func (m *Member) MovesAddress() bool {
	cfg, was := m.Node.Config, m.Store.Get().Node
	return m.MayMove || cfg.Network.Address != was.Config.Network.Address || cfg.Host.Interface != was.Config.Host.Interface
}

// ReachSelf adds the stand-in address and the Service routes that a lone node needs on a host without a network.
func (m *Member) ReachSelf() error {
	var standIn netip.Addr
	if m.StandIn {
		standIn = m.Node.Addresses[0]
	}
	return errors.Join(m.Network.SetStandIn(standIn), m.Network.RouteServices(m.Node.Config.Network.ServiceCIDRs, m.Node.Addresses[0]))
}
