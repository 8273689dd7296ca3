package podnet

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// within calls do on a thread that ends with it.
func within(t *testing.T, name string, do func() error) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		ns, err := netns.GetFromName(name)
		if err == nil {
			err = errors.Join(netns.Set(ns), ns.Close())
		}
		if err == nil {
			err = do()
		}
		done <- err
	}()
	noError(t, <-done)
}

// seenAs connects one namespace to port 80 of another, and returns the source
// address that arrives.
func seenAs(t *testing.T, from, to, address string) string {
	t.Helper()
	var (
		listener net.Listener
		client   net.Conn
	)
	within(t, to, func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", ":80")
		return err
	})
	within(t, from, func() (err error) {
		client, err = (&net.Dialer{Timeout: 15 * time.Second}).DialContext(t.Context(), "tcp", address)
		return err
	})
	server, err := listener.Accept()
	noError(t, err)
	source := netip.MustParseAddrPort(server.RemoteAddr().String()).Addr().String()
	noError(t, client.Close(), server.Close(), listener.Close())
	return source
}

func TestPodsReachEachOtherAndTheWorld(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	noError(t, InstallPlugins(plugins), Ensure(dualStack(t)))
	addPod(t, "a", 0)
	addPod(t, "b", 8080)

	same(t, seenAs(t, "a", "world", "192.0.2.1:80"), "192.0.2.10")
	same(t, seenAs(t, "a", "world", "[2001:db8::1]:80"), "2001:db8::10")
	same(t, seenAs(t, "a", "b", "10.244.1.3:80"), "10.244.1.2")
	same(t, seenAs(t, "a", "b", "[fd44:0:0:1::3]:80"), "fd44:0:0:1::2")
	same(t, seenAs(t, "world", "b", "192.0.2.10:8080"), "192.0.2.1")
	same(t, sh(t, "ip -n a link show eth0 | grep -o 'mtu [0-9]*'; bridge -d link | grep -c 'hairpin on'"), "mtu 1400\n2")

	// The pods of another node see the pod's own address.
	sh(t, `ip route add 10.246.0.0/24 via 192.0.2.1
		ip -n world addr add 10.246.0.2/32 dev eth0; ip -n world route add 10.244.1.0/24 via 192.0.2.10`)
	same(t, seenAs(t, "a", "world", "10.246.0.2:80"), "10.244.1.2")
}

func TestEnsureChangesOnlyWhatIsWrong(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	n := dualStack(t)
	noError(t, Ensure(n))
	const identity = "nft --handle list ruleset; stat -c '%i %y' " + confFile
	before, rules := sh(t, identity), sh(t, "nft list table ip kubetend; nft list table ip6 kubetend")
	noError(t, Ensure(n))
	same(t, sh(t, identity), before)
	same(t, sh(t, "grep -c portmap "+confFile+" || true"), "0")

	for _, damage := range []string{"nft flush ruleset", "nft flush table ip kubetend", "nft insert rule ip6 kubetend postrouting return"} {
		sh(t, damage)
		noError(t, Ensure(n))
		same(t, sh(t, "nft list table ip kubetend; nft list table ip6 kubetend"), rules)
	}

	sh(t, "ip addr add 203.0.113.1/32 dev lo")
	noError(t, Ensure(Network{n.ClusterCIDRs[:1], n.NodeCIDRs[:1], netip.MustParseAddr("203.0.113.1")}))
	same(t, sh(t, "nft list tables; grep -o '\"mtu.*' "+confFile), "table ip kubetend\n\"mtu\": 1500,")
	noError(t, Ensure(Network{n.ClusterCIDRs[1:], n.NodeCIDRs[1:], netip.MustParseAddr("2001:db8::10")}))
	same(t, sh(t, "nft list tables"), "table ip6 kubetend")

	if Ensure(Network{Address: n.Address}) == nil || Ensure(Network{n.ClusterCIDRs, n.NodeCIDRs, netip.MustParseAddr("192.0.2.99")}) == nil {
		t.Error("accepted a node without a CIDR, or with another host's address")
	}
}

func TestEnsureNamesAConfigThatWins(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	n := dualStack(t)
	sh(t, "mkdir -p "+ConfDir+"; cd "+ConfDir+"; touch 87-podman.conflist 05-old.conflist.bak")
	noError(t, Ensure(n))
	sh(t, "touch "+ConfDir+"/10-flannel.conflist")
	if p, ok := errors.AsType[*problem.Problem](Ensure(n)); !ok || p.Code != CodeShadowed || !strings.Contains(p.Message, "10-flannel") {
		t.Errorf("got %+v", p)
	}
}

func TestPluginsStayWithTheirOwners(t *testing.T) {
	hostPlugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	const contents = "cd " + BinDir + "; grep -r . * | sort"
	sh(t, `mkdir -p /run/store `+BinDir+`; cd /run/store; echo text >LICENSE
		for p in bridge host-local loopback portmap tuning; do echo v1 >$p; chmod +x $p; done
		cd `+BinDir+`; echo theirs >tuning; chmod +x tuning; touch loopback`)
	noError(t, InstallPlugins("/run/store"))
	same(t, sh(t, contents), "bridge:v1\nhost-local:v1\nloopback:v1\nportmap:v1\ntuning:theirs")
	dir, _ := Plugins()
	same(t, dir, hostPlugins)

	before := sh(t, "ls -Ali --full-time "+BinDir)
	noError(t, InstallPlugins("/run/store"), InstallPlugins(BinDir))
	same(t, sh(t, "ls -Ali --full-time "+BinDir), before)

	sh(t, "echo add-on >"+BinDir+"/portmap")
	same(t, sh(t, "cat /run/store/portmap"), "v1")
	sh(t, "cd /run/store; echo v2.0 | tee bridge portmap tuning; : >"+BinDir+"/host-local")
	noError(t, InstallPlugins("/run/store"))
	same(t, sh(t, contents), "bridge:v2.0\nhost-local:v1\nloopback:v1\nportmap:add-on\ntuning:theirs")

	noError(t, Remove())
	same(t, sh(t, "ls -A "+BinDir), "portmap\ntuning")
	sh(t, "cp /run/store/* "+BinDir)
	dir, _ = Plugins()
	same(t, dir, BinDir)
}

func TestScrub(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	noError(t, Scrub())
	sh(t, `mkdir -p /var/lib/cni; cd /var/lib/cni; mkdir -p results networks/kubetend networks/other
		echo '{}' >results/good; : >results/empty; echo '{"kind' >results/cut
		for n in kubetend other; do
			printf 'id\r\neth0' >networks/$n/10.0.0.2; : >networks/$n/10.0.0.3; head -c 8 /dev/zero >networks/$n/fd44::4
		done
		echo 10.0.0.3 >networks/kubetend/last_reserved_ip.0; ip link add cni0 type bridge`)
	const (
		files = "cd /var/lib/cni; find * -type f ! -name lock | sort"
		kept  = "networks/kubetend/last_reserved_ip.0\nnetworks/other/10.0.0.2\nresults/good"
	)
	noError(t, Scrub())
	same(t, sh(t, files), "networks/kubetend/10.0.0.2\n"+kept)
	sh(t, "ip link del cni0") // as after a boot
	noError(t, Scrub())
	same(t, sh(t, files), kept)
}
