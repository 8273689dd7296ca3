package podnet

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/host"
)

const ethernetMTU = 1500

func linkMTU(n host.Network, address netip.Addr) (int, error) {
	holder, ok := n.Holder(address)
	if !ok {
		return 0, fmt.Errorf("no link of the host has the node's address %s", address)
	}
	if holder.Link == "lo" { // its MTU is more than a veth takes
		return ethernetMTU, nil
	}
	return holder.MTU, nil
}

func removeBridge() error {
	bridge, err := findLink(Bridge)
	if bridge == nil {
		return err
	}
	links, err := host.Uninterrupted(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list the links: %w", err)
	}
	for _, link := range links {
		// A port of another kind is the user's, and is only released.
		if link.Attrs().MasterIndex == bridge.Attrs().Index && link.Type() == "veth" {
			if err := removeLink(link.Attrs().Name); err != nil {
				return err
			}
		}
	}
	return removeLink(Bridge)
}

// findLink returns nil if there is no such link.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil && !errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, fmt.Errorf("look for the link %s: %w", name, err)
	}
	return link, nil
}

func removeLink(name string) error {
	link, err := findLink(name)
	if link == nil {
		return err
	}
	// A veth can vanish meanwhile, with its pod's namespace.
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove the link %s: %w", name, err)
	}
	return nil
}
