package podnet

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

// onOwnHost reruns the test under the host package's isolate.sh. It is true
// only inside, where the stock plugins are in the folder that it returns.
func onOwnHost(t *testing.T) (plugins string, inside bool) {
	t.Helper()
	_, inside = os.LookupEnv("KUBETEND_TEST_ISOLATED")
	plugins, found := Plugins()
	switch {
	case inside:
	case os.Geteuid() != 0 || !found || plugins == BinDir:
		testenv.Skipf(t, "needs root and the distribution's CNI plugins")
	default:
		t.Parallel()
		run(t, exec.CommandContext(t.Context(), "sh", "../../host/testdata/isolate.sh", os.Args[0], "-test.timeout=1m", "-test.run=^"+t.Name()+"$"))
	}
	return plugins, inside
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

func sh(t *testing.T, script string) string {
	t.Helper()
	return run(t, exec.CommandContext(t.Context(), "sh", "-ec", script))
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func noError(t *testing.T, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if err != nil {
			t.Fatalf("call %d: %v", i+1, err)
		}
	}
}

// dualStack gives the host an uplink to the namespace "world", which has no
// route back to pods, and returns the network for it.
func dualStack(t *testing.T) Network {
	t.Helper()
	sh(t, `echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
		ip netns add world; ip link add eth0 mtu 1400 up type veth peer name eth0 mtu 1400 netns world
		ip addr add 192.0.2.10/24 dev eth0; ip addr add 2001:db8::10/64 dev eth0 nodad
		ip netns exec world sh -ec 'echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up; ip link set lo up
			ip addr add 192.0.2.1/24 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad'`)
	p := netip.MustParsePrefix
	return Network{
		ClusterCIDRs: []netip.Prefix{p("10.244.0.0/14"), p("fd44::/56")},
		NodeCIDRs:    []netip.Prefix{p("10.244.1.0/24"), p("fd44:0:0:1::/64")},
		Address:      netip.MustParseAddr("192.0.2.10"),
	}
}

// addPod does what a runtime does: it passes a new namespace through each
// plugin of the config. The pod's port 80 is mapped to hostPort, if that is set.
func addPod(t *testing.T, name string, hostPort int) {
	t.Helper()
	sh(t, "ip netns add "+name+"; ip netns exec "+name+" sh -c 'ip link set lo up; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad'")
	list, err := libcni.ConfListFromFile(confFile)
	noError(t, err)
	pod := &libcni.RuntimeConf{ContainerID: name, NetNS: "/run/netns/" + name, IfName: "eth0", Args: [][2]string{{cniArgsIgnoreUnknown, "1"}, {"K8S_POD_NAME", name}}}
	if hostPort != 0 {
		pod.CapabilityArgs = map[string]any{"portMappings": []any{map[string]any{"hostPort": hostPort, "containerPort": 80, "protocol": "tcp"}}}
	}
	_, err = Dirs{}.OrUsual().plugins().AddNetworkList(t.Context(), list, pod)
	noError(t, err)
}
