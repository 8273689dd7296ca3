package host

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The labels tell kubetend's addresses from those that others have given lo.
const (
	anchorLabel  = "lo:kubetend"
	standInLabel = "lo:node"
)

// SetAnchor keeps an address on the host that pods can reach, in place of any
// earlier one. The zero address stands for none. It goes on lo: the pod network's
// bridge comes and goes, and its plugin removes addresses that it does not know.
func SetAnchor(anchor netip.Addr) error {
	if err := keepOnLoopback(anchor, anchorLabel, unix.RT_SCOPE_HOST); err != nil {
		return fmt.Errorf("set the proxy's anchor address: %w", err)
	}
	return nil
}

// SetStandIn is SetAnchor for the address of a node whose links have none.
func SetStandIn(address netip.Addr) error {
	if err := keepOnLoopback(address, standInLabel, unix.RT_SCOPE_UNIVERSE); err != nil {
		return fmt.Errorf("keep the node's address on lo: %w", err)
	}
	return nil
}

// DummyAddress is for a node that has never had one. RFC 7600 sets it aside.
func DummyAddress() netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 0, 8}) }

func keepOnLoopback(address netip.Addr, label string, scope int) error {
	lo, err := netlink.LinkByName("lo")
	var addresses []netlink.Addr
	if err == nil {
		addresses, err = Uninterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(lo, netlink.FAMILY_V4) })
	}
	missing := address.IsValid()
	for _, a := range addresses {
		if a.IP.Equal(address.AsSlice()) {
			missing = false
		} else if a.Label == label {
			err = errors.Join(err, netlink.AddrDel(lo, &a))
		}
	}
	if err == nil && missing {
		err = netlink.AddrReplace(lo, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(32, 32)}, Label: label, Scope: scope})
	}
	return err
}
