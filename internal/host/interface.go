package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
)

// addedAddresses records the addresses that kubetend added, and so may remove.
// It lasts for one boot, as they do.
const addedAddresses = layout.RunDir + "/addresses.json"

type assignment struct {
	Link    string       `json:"link"`
	Address netip.Prefix `json:"address"`
}

func configureInterface(want config.Interface) error {
	if want.Name == "" {
		return nil
	}
	link, err := netlink.LinkByName(want.Name)
	if err != nil {
		return fmt.Errorf("find the interface %q: %w", want.Name, err)
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("bring up %s: %w", want.Name, err)
		}
	}
	if want.Address.IsValid() {
		if err := assign(link, assignment{want.Name, want.Address}); err != nil {
			return fmt.Errorf("give %s the address %s: %w", want.Name, want.Address, err)
		}
	}
	if want.Gateway.IsValid() {
		if err := setGateway(link, want); err != nil {
			return fmt.Errorf("route through %s on %s: %w", want.Gateway, want.Name, err)
		}
	}
	return nil
}

// assign adds the wanted address before it withdraws earlier ones, so that a
// failure leaves the host reachable.
func assign(link netlink.Link, want assignment) error {
	n, err := ReadNetwork()
	if err != nil {
		return err
	}
	added, err := readAdded()
	if err != nil {
		return err
	}
	if !n.has(want) {
		if !slices.Contains(added, want) {
			added = append(added, want)
		}
		if err := writeAdded(added); err != nil {
			return err
		}
		if err := addAddress(link, want, added); err != nil {
			return err
		}
	}
	var kept []assignment
	for _, a := range added {
		if a == want {
			kept = append(kept, a)
		} else if err := withdraw(a); err != nil {
			return err
		}
	}
	if len(kept) == len(added) {
		return nil
	}
	return writeAdded(kept)
}

func addAddress(link netlink.Link, want assignment, added []assignment) error {
	address := &netlink.Addr{IPNet: IPNet(want.Address)}
	if want.Address.Addr().Is6() {
		address.Flags = unix.IFA_F_NODAD // or the node could not use it at once
		// A link cannot hold one IPv6 address with two prefix lengths.
		for _, a := range added {
			if a.Link == want.Link && a.Address.Addr() == want.Address.Addr() {
				if err := withdraw(a); err != nil {
					return err
				}
			}
		}
	}
	return netlink.AddrAdd(link, address)
}

func withdraw(a assignment) error {
	n, err := ReadNetwork()
	if err != nil || !n.has(a) {
		return err
	}
	link, err := netlink.LinkByName(a.Link)
	if err != nil {
		return err
	}
	// Without promotion, the other IPv4 addresses of a subnet go with its first.
	promote := "net.ipv4.conf." + swapSeparators(a.Link) + ".promote_secondaries"
	before, err := Sysctl(promote)
	if err != nil {
		return err
	}
	if err := setSysctl(promote, "1"); err != nil {
		return err
	}
	if err = netlink.AddrDel(link, &netlink.Addr{IPNet: IPNet(a.Address)}); err != nil {
		err = fmt.Errorf("remove the earlier address %s: %w", a.Address, err)
	}
	return errors.Join(err, setSysctl(promote, before))
}

func (n Network) has(want assignment) bool {
	return slices.ContainsFunc(n.Addresses, func(a LinkAddress) bool { return a.Link == want.Link && a.Prefix == want.Address })
}

func setGateway(link netlink.Link, want config.Interface) error {
	n, err := ReadNetwork()
	if err != nil {
		return err
	}
	gateway := want.Gateway.WithZone("")
	everywhere := netip.PrefixFrom(gateway, 0).Masked()
	if slices.ContainsFunc(n.Routes, func(r Route) bool { return r.To == everywhere && r.Link == want.Name && r.Gateway == gateway }) {
		return nil
	}
	route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: IPNet(everywhere), Gw: gateway.AsSlice()}
	if want.Address.IsSingleIP() {
		route.SetFlag(netlink.FLAG_ONLINK) // no subnet holds the gateway
	}
	return netlink.RouteReplace(route)
}

func readAdded() ([]assignment, error) {
	data, err := os.ReadFile(addedAddresses)
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var added []assignment
	if err := json.Unmarshal(data, &added); err != nil {
		return nil, fmt.Errorf("read %s: %w", addedAddresses, err)
	}
	return added, nil
}

func writeAdded(added []assignment) error {
	data, err := json.Marshal(added)
	if err != nil {
		return err
	}
	return durable.WriteFile(addedAddresses, data, 0o600)
}
