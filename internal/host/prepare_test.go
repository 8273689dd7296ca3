package host

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/config"
)

func withHost(h config.Host) config.Config {
	return config.Config{Node: config.Node{Host: h, Network: config.Network{PodCIDRs: cidrs("10.244.0.0/16")}}}
}

func management(address, gateway string) config.Config {
	return withHost(config.Host{Interface: config.Interface{
		Name: "eth0", Address: netip.MustParsePrefix(address), Gateway: netip.MustParseAddr(gateway),
	}})
}

func TestPrepare(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, `ip link add eth0 type veth peer name eth0.7; ip link add cni0 type veth peer name static
		cd /proc/sys/net/ipv6/conf; for l in eth0 eth0.7 cni0; do echo 1 >$l/accept_ra; done; echo 0 >static/accept_ra`)
	cfg := management("192.0.2.10/24", "192.0.2.1")
	cfg.Network.PodCIDRs = cidrs("10.244.0.0/16", "fd44::/56")
	cfg.Host.Hostname = "edge-01"
	cfg.Host.Modules = []string{Overlay}
	cfg.Host.DNS = config.DNS{Servers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, Search: []string{"a.test", "b.test"}}
	cfg.Host.Sysctls = map[string]string{"net.ipv4.ip_local_port_range": "20000 30000", "net.ipv4.conf.eth0/7.rp_filter": "2"}
	must(t, Prepare(t.Context(), cfg))

	expect(t, "uname -n; findmnt -no PROPAGATION /var/lib | tail -1", "edge-01\nshared")
	expect(t, "cd /proc/sys/net; cat ipv4/ip_forward ipv6/conf/all/forwarding ipv4/ip_local_port_range ipv4/conf/eth0.7/rp_filter",
		"1\n1\n20000\t30000\n2")
	expect(t, "cd /proc/sys/net/ipv6/conf; cat eth0/accept_ra eth0.7/accept_ra cni0/accept_ra static/accept_ra", "2\n2\n1\n0")
	expect(t, "grep -v '^#' /etc/resolv.conf", "nameserver 192.0.2.53\nsearch a.test b.test")

	must(t, Persist(cfg))
	expect(t, "grep accept_ra /etc/sysctl.d/90-kubetend-released.conf", "net.ipv6.conf.eth0.accept_ra = 2\nnet.ipv6.conf.eth0/7.accept_ra = 2")

	// With nothing writable, a second run passes only if it writes nothing.
	sh(t, "for d in /proc/sys /etc /run /var/lib; do mount --bind -o ro $d $d; done")
	must(t, Prepare(t.Context(), cfg))
}

func TestPrepareTouchesOnlyWhatIsConfigured(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, "echo nameserver 192.0.2.1 >/etc/resolv.conf")
	const state = "uname -n; cat /etc/resolv.conf /proc/sys/net/ipv6/conf/all/forwarding /proc/sys/net/ipv4/ip_forward; ls /var/lib /run"
	before := sh(t, state)
	must(t, Prepare(t.Context(), withHost(config.Host{Sysctls: map[string]string{ipv4Forwarding: "0"}})))
	expect(t, state, before)
}

func TestPrepareTurnsOnBridgeNetfilter(t *testing.T) {
	if !isolated(t) {
		return
	}
	if Module(BridgeNetfilter) != ModuleActive {
		testenv.Skipf(t, "br_netfilter is not loaded")
	}
	sh(t, "echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables")
	must(t, Prepare(t.Context(), withHost(config.Host{Modules: []string{BridgeNetfilter}})))
	expect(t, "cat /proc/sys/net/bridge/bridge-nf-call-iptables", "1")
}

func TestPrepareReportsAllFailures(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, "echo kept >/etc/victim")
	cfg := management("192.0.2.10/24", "192.0.2.1")
	cfg.Host.Modules = []string{"no_such_module"}
	cfg.Host.Sysctls = map[string]string{"net.nothing": "1", "net.ipv4.ip_default_ttl": "many", "//.//.etc.victim": "lost"}
	list, _ := errors.AsType[problem.List](Prepare(t.Context(), cfg))
	var codes []problem.Code
	for _, p := range list {
		codes = append(codes, p.Code)
	}
	if want := []problem.Code{CodeModule, CodeInterface, CodeSysctl, CodeSysctl, CodeSysctl}; !slices.Equal(codes, want) {
		t.Errorf("got %+v, want the codes %v", list, want)
	}
	expect(t, "cat /proc/sys/net/ipv4/ip_forward /etc/victim", "1\nkept")
}

func TestManagementAddressChanges(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, "ip link add eth0 type veth peer name peer; echo 0 | tee /proc/sys/net/ipv4/conf/*/promote_secondaries")
	const state = "ip -o addr show eth0 scope global | awk '{print $4}' | sort; (ip route; ip -6 route) | awk '/^default/ {print $3}'"
	for _, step := range []struct{ change, address, gateway, want string }{
		{"", "192.0.2.10/24", "192.0.2.1", "192.0.2.10/24\n192.0.2.1"},
		{"ip addr add 192.0.2.50/24 dev eth0", "192.0.2.11/24", "192.0.2.2", "192.0.2.11/24\n192.0.2.50/24\n192.0.2.2"},
		// The user's own address stays, also after it has been the configured one.
		{"", "192.0.2.50/24", "192.0.2.2", "192.0.2.50/24\n192.0.2.2"},
		{"", "198.51.100.7/32", "203.0.113.1", "192.0.2.50/24\n198.51.100.7/32\n203.0.113.1"},
		{"ip route del default", "2001:db8::7/64", "2001:db8::1", "192.0.2.50/24\n2001:db8::7/64\n2001:db8::1"},
		{"", "2001:db8::7/80", "fe80::1", "192.0.2.50/24\n2001:db8::7/80\nfe80::1"},
	} {
		sh(t, step.change)
		for range 2 {
			must(t, Prepare(t.Context(), management(step.address, step.gateway)))
			expect(t, state, step.want)
		}
	}
	before := sh(t, state)
	must(t, errors.Join(Prepare(t.Context(), withHost(config.Host{})), Restore()))
	expect(t, state+"; cat /proc/sys/net/ipv4/conf/eth0/promote_secondaries", before+"\n0")
}

func TestResolvConfComesBack(t *testing.T) {
	if !isolated(t) {
		return
	}
	use := func(server string) {
		t.Helper()
		must(t, Prepare(t.Context(), withHost(config.Host{DNS: config.DNS{Servers: []netip.Addr{netip.MustParseAddr(server)}}})))
		expect(t, "grep -v '^#' /etc/resolv.conf; cat /run/stub", "nameserver "+server+"\nstub")
	}
	const state = "stat -c '%N %a' /etc/resolv.conf 2>&1; cat /etc/resolv.conf 2>&1 || true"
	sh(t, "echo stub >/run/stub; echo bound >/run/bound")
	for _, original := range []string{
		"echo file >/etc/resolv.conf; chmod 640 /etc/resolv.conf",
		"ln -sf ../run/stub /etc/resolv.conf",
		"ln -sf /run/dangling /etc/resolv.conf",
		"rm /etc/resolv.conf; touch /etc/resolv.conf; mount --bind /run/bound /etc/resolv.conf",
	} {
		sh(t, original)
		before := sh(t, state)
		use("192.0.2.53")
		use("192.0.2.54")
		must(t, Prepare(t.Context(), withHost(config.Host{})))
		expect(t, state, before)
		use("192.0.2.53")
		must(t, errors.Join(Restore(), Restore()))
		expect(t, state, before)
	}

	use("192.0.2.53")
	sh(t, "echo newer >/etc/resolv.conf")
	must(t, Restore())
	expect(t, "cat /etc/resolv.conf", "newer")
}

func TestSearchAloneKeepsTheOriginalServers(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, "echo nameserver 192.0.2.1 >/run/stub; ln -s ../run/stub /etc/resolv.conf")
	must(t, Prepare(t.Context(), withHost(config.Host{DNS: config.DNS{Servers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}}})))
	must(t, Prepare(t.Context(), withHost(config.Host{DNS: config.DNS{Search: []string{"a.test"}}})))
	expect(t, "grep -v '^#' /etc/resolv.conf", "nameserver 192.0.2.1\nsearch a.test")
}

func TestMissing(t *testing.T) {
	if !isolated(t) {
		return
	}
	sh(t, "mkdir -p /opt/data /opt/same; touch /opt/file; ln -s data /opt/link")
	w := config.WaitFor{Mounts: []string{"/opt/link/", "/opt/same", "/opt/none"}, Paths: []string{"/opt/data/ready", "/opt/file/x", "/opt/file"}}
	got, err := Missing(w)
	must(t, err)
	if len(got) != 5 {
		t.Errorf("at first: %q", got)
	}
	sh(t, "mount -t tmpfs tmpfs /opt/data; touch /opt/data/ready; mount --bind /opt/same /opt/same")
	got, err = Missing(w)
	must(t, err)
	if want := []string{"a mount at /opt/none", "the path /opt/file/x"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
