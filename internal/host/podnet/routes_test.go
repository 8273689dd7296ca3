package podnet

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/kubetend/kubetend/internal/host"
)

func TestRoutesLeadOnlyToPodsOfNeighbours(t *testing.T) {
	own := netip.MustParsePrefix("192.0.2.11/24")
	network := host.Network{Addresses: []host.LinkAddress{{Link: "eth0", Prefix: own}}, Routes: []host.Route{
		{To: netip.MustParsePrefix("192.0.2.0/24"), Link: "eth0"},
		{To: netip.MustParsePrefix("0.0.0.0/0"), Link: "eth0", Gateway: netip.MustParseAddr("192.0.2.1")},
	}}
	peer := func(name, address, pods string) Peer {
		return Peer{name, []netip.Addr{netip.MustParseAddr(address)}, []netip.Prefix{netip.MustParsePrefix(pods)}}
	}
	hops, distant := nextHops(network, own.Addr(), []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, []Peer{
		peer("near", "192.0.2.12", "10.244.1.0/24"),
		peer("far", "198.51.100.7", "10.244.2.0/24"),
		peer("outside", "192.0.2.13", "172.16.0.0/24"),
		peer("wider", "192.0.2.14", "10.244.0.0/14"),
		{Name: "new"},
	})
	if got, want := fmt.Sprint(hops, distant), "map[10.244.1.0/24:192.0.2.12] [far at 198.51.100.7 has 10.244.2.0/24]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	near := []Peer{peer("near", "192.0.2.12", "10.244.1.0/24")}
	for name, flapping := range map[string]host.Network{"without its routes": {Addresses: network.Addresses}, "without its address": {}} {
		if _, distant := nextHops(flapping, own.Addr(), []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, near); distant != nil {
			t.Errorf("a link %s makes a neighbour distant: %s", name, distant)
		}
	}
}

func BenchmarkNextHops(b *testing.B) {
	for _, count := range []int{100, 1000} {
		var network host.Network
		var peers []Peer
		for i := range count {
			address, pods := netip.AddrFrom4([4]byte{192, 168, byte(i >> 8), byte(i)}), netip.MustParsePrefix(fmt.Sprintf("10.%d.%d.0/24", i>>8, i&255))
			peers = append(peers, Peer{fmt.Sprint(i), []netip.Addr{address}, []netip.Prefix{pods}})
			network.Routes = append(network.Routes, host.Route{To: pods, Link: "eth0", Gateway: address})
		}
		network.Routes = append(network.Routes, host.Route{To: netip.MustParsePrefix("192.168.0.0/16"), Link: "eth0"})
		b.Run(fmt.Sprint("nodes=", count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if hops, _ := nextHops(network, netip.Addr{}, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, peers); len(hops) != count {
					b.Fatal(len(hops))
				}
			}
		})
	}
}
