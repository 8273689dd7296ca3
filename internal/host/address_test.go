package host

import (
	"net/netip"
	"testing"
)

func cidrs(list ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, cidr := range list {
		parsed = append(parsed, netip.MustParsePrefix(cidr))
	}
	return parsed
}

func TestAddress(t *testing.T) {
	if !isolated(t) {
		return
	}
	v4, v6 := cidrs("10.244.0.0/16", "fd44::/56"), cidrs("fd44::/56")
	sh(t, `for l in eth0 eth1 cni0 docker0; do ip link add $l up type veth peer name $l-peer; done
		ip addr add 10.99.0.1/24 dev cni0; ip addr add 172.17.0.1/16 dev docker0
		ip addr add 169.254.3.3/16 dev eth0; ip addr add 10.244.9.9/32 dev eth0`)

	// Each step builds on the host that the one before it left.
	for _, step := range []struct {
		name, change, setting, previous, toward string
		pods                                    []netip.Prefix
		want, complaint                         string
	}{
		{name: "nothing sensible", pods: v4, complaint: "cni0 10.99.0.1/24 (on a pod network's link)"},
		{name: "loopback by name", setting: "127.0.0.1", pods: v4, complaint: "lo 127.0.0.1/8 (loopback)"},
		{name: "pod address by name", setting: "10.244.9.9", pods: v4, complaint: "inside network.podCIDRs"},
		{name: "guest bridge by name", setting: "docker0", pods: v4, want: "172.17.0.1"},
		{name: "only an address on lo", change: "ip addr add 203.0.113.1/32 dev lo", pods: v4, want: "203.0.113.1"},
		{name: "not a VIP or an alias", pods: v4, want: "192.0.2.10",
			change: "for a in 192.0.2.99/32 192.0.2.10/24 192.0.2.11/24; do ip addr add $a dev eth0; done"},
		{name: "two links", change: "ip addr add 198.51.100.10/24 dev eth1", pods: v4, complaint: "several IPv4 addresses"},
		{name: "the link to the cluster", toward: "198.51.100.77", pods: v4, want: "198.51.100.10"},
		{name: "lowest metric", pods: v4, want: "198.51.100.10",
			change: "ip route add default via 192.0.2.1 metric 20; ip route add default via 198.51.100.1 metric 10"},
		{name: "the cluster is off the default route", toward: "192.0.2.77", pods: v4, want: "192.0.2.10"},
		{name: "the cluster is behind a router", change: "ip route add 10.9.0.0/16 via 192.0.2.1", toward: "10.9.0.1", pods: v4, want: "192.0.2.10"},
		{name: "the cluster is far away", toward: "10.8.0.1", pods: v4, want: "198.51.100.10"},
		{name: "keeps to previous", previous: "192.0.2.11", pods: v4, want: "192.0.2.11"},
		{name: "previous is gone", previous: "192.0.2.77", pods: v4, want: "198.51.100.10"},
		{name: "previous does not fit", setting: "eth0", previous: "198.51.100.10", pods: v4, want: "192.0.2.10"},
		{name: "CIDR", setting: "192.0.2.0/24", pods: v4, want: "192.0.2.10"},
		{name: "address", setting: "192.0.2.99", pods: v4, want: "192.0.2.99"},
		{name: "unknown link", setting: "eth%d", pods: v4, complaint: `"eth%d"`},
		{name: "route's source", change: "ip route add default via 192.0.2.1 src 192.0.2.11 metric 5", pods: v4, want: "192.0.2.11"},
		{name: "wrong family", setting: "192.0.2.10", pods: v6, complaint: "192.0.2.10/24 (not IPv6)"},
		{name: "tentative", change: "ip addr add 2001:db8::5/64 dev eth0", pods: v6, complaint: "2001:db8::5/64 (tentative)"},
		{name: "IPv6", pods: v6, want: "2001:db8:1::10", change: `ip addr add 2001:db8::10/64 dev eth0 nodad
			ip addr add 2001:db8:1::10/64 dev eth1 nodad; ip addr add 2001:db8:1::11/64 dev eth1 nodad preferred_lft 0
			ip route add default via fe80::1 dev eth1`},
	} {
		t.Run(step.name, func(t *testing.T) {
			sh(t, step.change)
			previous, _ := netip.ParseAddr(step.previous)
			toward, _ := netip.ParseAddr(step.toward)
			got, err := Address(AddressQuery{step.setting, step.pods, previous, toward})
			if step.complaint != "" {
				wantProblem(t, err, CodeAddress, step.complaint)
			} else if got.String() != step.want {
				t.Errorf("got %v, %v; want %s", got, err, step.want)
			}
		})
	}

	for first, want := range map[string]string{"192.0.2.10": "2001:db8::10", "203.0.113.1": "2001:db8:1::10"} {
		if got, err := SecondAddress(netip.MustParseAddr(first), v4, netip.Addr{}); got.String() != want {
			t.Errorf("second address of %s: got %v, %v; want %s", first, got, err, want)
		}
	}
	if got, err := SecondAddress(netip.MustParseAddr("2001:db8::10"), v6, netip.Addr{}); got.IsValid() || err != nil {
		t.Errorf("second address on a single stack: %v, %v", got, err)
	}
}
