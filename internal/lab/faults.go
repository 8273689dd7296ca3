package lab

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// Partition cuts a host off from all others until Heal, also across its boots.
func (h *Host) Partition(ctx context.Context) error {
	return h.lab.locked(ctx, func() error { return h.setPartitioned(ctx, true) })
}

// Heal ends every partition.
func (l *Lab) Heal(ctx context.Context) error {
	return l.locked(ctx, func() error {
		for _, h := range l.Hosts() {
			if err := h.setPartitioned(ctx, false); err != nil {
				return err
			}
		}
		return nil
	})
}

func (h *Host) setPartitioned(ctx context.Context, partitioned bool) error {
	r, err := h.load()
	if err != nil {
		return err
	}
	r.Partitioned = partitioned
	if err := h.save(r); err != nil {
		return err
	}
	if _, err := h.socket().pid(ctx); err != nil {
		return ignoreOff(err)
	}
	return h.lab.inSwitch(ctx, func(nl *netlink.Handle) error { return h.setPort(nl, partitioned) })
}

// Address returns the host's address.
func (h *Host) Address() (netip.Addr, error) {
	r, err := h.load()
	return r.Address, err
}

// SetAddress moves a host to another address for good. A host that is off finds
// itself there at its next boot.
func (h *Host) SetAddress(ctx context.Context, address netip.Addr) error {
	return h.lab.locked(ctx, func() error {
		if err := h.mayTake(address); err != nil {
			return err
		}
		r, err := h.load()
		if err != nil || r.Address == address {
			return err
		}
		pid, err := h.socket().pid(ctx)
		if err == nil {
			err = inNetwork(pid, func(nl *netlink.Handle) error { return assign(nl, r.Address, address) })
		}
		if ignoreOff(err) != nil {
			return err
		}
		r.Address = address
		return h.save(r)
	})
}

func (h *Host) mayTake(address netip.Addr) error {
	subnet := netip.PrefixFrom(gateway(), subnetBits).Masked()
	if !gateway().Less(address) || !subnet.Contains(address.Next()) {
		return fmt.Errorf("%s is not an address for a host: choose one in %s, above %s", address, subnet, gateway())
	}
	for _, other := range h.lab.Hosts() {
		taken, err := other.Address()
		if err != nil {
			return err
		}
		if taken == address && other.Name != h.Name {
			return fmt.Errorf("%s is the address of %s", address, other.Name)
		}
	}
	return nil
}
