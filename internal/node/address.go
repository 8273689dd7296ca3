package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// This file chooses the node's addresses, and follows the host's when they change.

// CodeNoRoute is the problem of a host that lacks the address or the route that kubetend would add.
const CodeNoRoute problem.Code = "own-routes-missing"

// lateLease is how long a link is given to get an address again.
const lateLease = 5 * time.Minute

// pickAddresses returns the best that the host has now. With standIn, it has none
// and the node needs no other, so the first is to be kept on the loopback.
func (w *work) pickAddresses() (addresses []netip.Addr, standIn bool, err error) {
	cfg := w.site.Config
	var previous [2]netip.Addr
	copy(previous[:], w.store.Get().Node.Addresses)

	wish := host.Wish{Setting: cfg.Network.Address, PodCIDRs: cfg.Network.PodCIDRs, Toward: w.toward()}
	// What was right for a cluster of its own may not reach another.
	if w.site.Founded || !wish.Toward.IsValid() {
		wish.Previous = previous[0]
	}
	first, err := host.Address(wish)
	alone := !w.site.Cluster.Others && (w.site.Founded || cfg.Join.Token == "")
	// An operation that has begun with the dummy is finished with it. The node moves afterwards.
	if previous[0] == host.DummyAddress() && w.site.Founded && w.action() != lifecycle.Nothing && !w.action().OnlyWaits() && !w.movesAddress() {
		return previous[:1], true, nil
	}
	if err != nil && alone && wish.Setting == "" && len(wish.PodCIDRs) == 1 && wish.PodCIDRs[0].Addr().Is4() && host.Isolated(wish.PodCIDRs) {
		return []netip.Addr{cmp.Or(previous[0], host.DummyAddress())}, true, nil
	} else if err != nil {
		return nil, false, err
	}
	second, err := host.SecondAddress(first, cfg.Network.PodCIDRs, previous[1])
	if err != nil {
		return nil, false, err
	}
	return slices.DeleteFunc([]netip.Addr{first, second}, func(a netip.Addr) bool { return !a.IsValid() }), false, nil
}

// toward returns the address of another control plane, if the node knows one.
func (w *work) toward() netip.Addr {
	endpoints := w.site.PeerAPIs()
	if t, err := w.token(); err == nil && !w.site.Founded && t.Kind != token.Founder {
		endpoints = append(endpoints, t.Endpoints...)
	}
	for _, endpoint := range endpoints {
		if at, err := netip.ParseAddrPort(endpoint); err == nil {
			return at.Addr()
		}
	}
	return netip.Addr{}
}

// chooseAddresses keeps to the addresses that the cluster knows, unless the node is to move.
func (w *work) chooseAddresses() (err error) {
	if w.site.Addresses, w.standIn, err = w.pickAddresses(); err != nil {
		return err
	}
	if had := w.store.Get().Node.Addresses; w.site.Founded && !w.movesAddress() && !slices.Equal(w.site.Addresses, had) {
		return &problem.Problem{
			Code: host.CodeAddress, Severity: problem.Error,
			Message: fmt.Sprintf("the node's address is %v, and the host now has %v", had, w.site.Addresses),
			Remedy:  fmt.Sprintf("give the host its address back; if the node does not follow by itself, set network.address: %s", w.site.Addresses[0]),
		}
	}
	return nil
}

// movesAddress reports whether a repair or the config asks for another address than the last good one.
func (w *work) movesAddress() bool {
	cfg, was := w.site.Config, w.store.Get().Node
	return w.entry.Repair == checkAddress ||
		cfg.Network.Address != was.Config.Network.Address || cfg.Host.Interface != was.Config.Host.Interface
}

// reachSelf gives a host without a network what a lone node needs.
func (w *work) reachSelf() error {
	var standIn netip.Addr
	if w.standIn {
		standIn = w.site.Addresses[0]
	}
	return errors.Join(host.SetStandIn(standIn), host.RouteServices(w.site.Config.Network.ServiceCIDRs, w.site.Addresses[0]))
}

func (n *Node) findMissingRoutes(context.Context) error {
	w := n.current()
	network, err := host.ReadNetwork()
	// An address that has changed is for its own check to name.
	if err != nil || w.chooseAddresses() != nil {
		return err
	}
	var message string
	switch has := slices.ContainsFunc(network.Addresses, func(a host.LinkAddress) bool { return a.StandIn }); {
	case has && !w.standIn:
		message = "a link has the node's address again"
	case !has && w.standIn:
		message = "no link of the host has an address"
	case !host.Routable(w.site.Config.Network.ServiceCIDRs[0].Addr().Next()):
		message = "the host has no route for Services"
	default:
		return nil
	}
	return &problem.Problem{Code: CodeNoRoute, Severity: problem.Warning, Message: message, Remedy: "bring the host's link up, with an address and a default route"}
}

func (n *Node) restoreRoutes(context.Context) (string, error) {
	w := n.current()
	if err := w.chooseAddresses(); err != nil {
		return "", err
	}
	return "set the node's own address and routes to match", w.reachSelf()
}

func (n *Node) findNewAddress(context.Context) error {
	if wish := n.awaited.Load(); wish != nil {
		if _, err := host.Address(*wish); err == nil && n.awaited.CompareAndSwap(wish, nil) {
			n.changed()
		}
	}
	return n.current().chooseAddresses()
}

// followAddress leaves the node where it is unless the new address is clearly its successor.
func (n *Node) followAddress(ctx context.Context) (string, error) {
	w, st := n.current(), n.store.Get()
	addresses, _, errPick := w.pickAddresses()
	network, err := host.ReadNetwork()
	if errPick != nil || err != nil {
		return "", upkeep.HeldError("the host has no address to move to")
	}
	holder, _ := network.Holder(addresses[0])
	switch peers := w.site.PeerAPIs(); {
	case addresses[0] != st.Node.Addresses[0] && holder.Prefix.IsSingleIP():
		return "", upkeep.HeldError("an address without a subnet may be a VIP")
	case holder.Link != st.Fitted.Link && st.Fitted.Link != "lo" && n.unwellFor() < lateLease:
		return "", upkeep.HeldError("the new address is on another link, and " + st.Fitted.Link + " may yet get its own back")
	case st.Cluster.Others && holder.Link != st.Fitted.Link && distro.Listening(ctx, peers) == "":
		return "", upkeep.HeldError("the new address is on another link, and no control plane answers there")
	}
	return fmt.Sprintf("moved the node to %v", addresses), n.askForRepair(ctx, checkAddress)
}

func (w *work) noteAddress(context.Context, operation.Progress) error {
	return w.store.Update(func(s *state.State) { s.Node.Addresses = w.site.Addresses })
}
