package checks

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// This file follows the host's addresses when they change.

// CodeNoRoute is the problem of a host that lacks the address or the route that kubetend would add.
const CodeNoRoute problem.Code = "own-routes-missing"

// leaseTimeout is how long to wait for a link to get an address again.
const leaseTimeout = 5 * time.Minute

func (c *checker) addressChecks() []upkeep.Check {
	return []upkeep.Check{
		{Name: repair.Address, Every: 5 * time.Second, Grace: 5 * time.Second, Budget: 10, Detect: c.findNewAddress, Repair: c.followAddress},
		{Name: "own-routes", Budget: 20, Detect: c.findMissingRoutes, Repair: c.restoreRoutes},
	}
}

func (c *checker) findMissingRoutes(context.Context) error {
	m := c.Current()
	network, err := c.Network.Read()
	// The address check reports a changed address.
	if err != nil || m.ChooseAddresses() != nil {
		return err
	}
	var message string
	switch has := slices.ContainsFunc(network.Addresses, func(a host.LinkAddress) bool { return a.StandIn }); {
	case has && !m.StandIn:
		message = "a link has the node's address again"
	case !has && m.StandIn:
		message = "no link of the host has an address"
	case !c.Network.Routable(m.Node.Config.Network.ServiceCIDRs[0].Addr().Next()):
		message = "the host has no route for Services"
	default:
		return nil
	}
	return &problem.Problem{Code: CodeNoRoute, Severity: problem.Warning, Message: message, Remedy: "bring the host's link up, with an address and a default route"}
}

func (c *checker) restoreRoutes(context.Context) (string, error) {
	m := c.Current()
	if err := m.ChooseAddresses(); err != nil {
		return "", err
	}
	return "set the node's own address and routes to match", m.ReachSelf()
}

func (c *checker) findNewAddress(context.Context) error {
	return c.Current().ChooseAddresses()
}

// followAddress moves the node only if the new address clearly replaces the old one.
func (c *checker) followAddress(ctx context.Context) (string, error) {
	m, st := c.Current(), c.Store.Get()
	addresses, _, errPick := m.PickAddresses()
	network, err := c.Network.Read()
	if errPick != nil || err != nil {
		return "", upkeep.HeldError("the host has no address to move to")
	}
	if verdict := m.FindOriginal(ctx); verdict != nil {
		defer c.Status.RequestJob()
		return "stopped serving, as the node still runs at that address", m.Remember(func(membership *state.Membership) { membership.Removed = verdict })
	}
	holder, _ := network.Holder(addresses[0])
	switch peers := m.Node.PeerAPIs(); {
	case addresses[0] != st.Node.Addresses[0] && holder.Prefix.IsSingleIP():
		return "", upkeep.HeldError("an address without a subnet may be a VIP")
	case holder.Link != st.HostSettings.Link && st.HostSettings.Link != "lo" && c.Status.UnwellFor() < leaseTimeout:
		return "", upkeep.HeldError("the new address is on another link, and " + st.HostSettings.Link + " may yet regain its address")
	case st.Cluster.Others && holder.Link != st.HostSettings.Link && c.Network.Listening(ctx, peers) == "":
		return "", upkeep.HeldError("the new address is on another link, and no control plane answers there")
	}
	return fmt.Sprintf("moved the node to %v", addresses), c.Repairs.Ask(ctx, repair.Address)
}
