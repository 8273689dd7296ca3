package preflight

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

// TestRealHost sets up faults in namespaces of its own, and applies the remedies that they get.
func TestRealHost(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Skipf(t, "making namespaces needs root")
	}
	shell := func(script string) {
		t.Helper()
		if out, err := exec.CommandContext(t.Context(), "sh", "-ec", script, os.Args[0]).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
	}
	if os.Getenv("KUBETEND_TEST_ISOLATED") == "" {
		shell(`sh ../../host/testdata/isolate.sh "$0" -test.run '^TestRealHost$' -test.timeout 1m`)
		return
	}

	in := healthy().Input
	want := func(expected string) []problem.Problem {
		t.Helper()
		// The other checks depend on the machine that runs the test.
		private := []problem.Code{"disk", "forwarding", "packet-filter", "firewall", "network-overlap", "service-route", "resolver", "ports", "other-kubelet"}
		findings := slices.DeleteFunc(Run(t.Context(), in), func(p problem.Problem) bool { return !slices.Contains(private, p.Code) })
		if summary(findings) != expected {
			t.Fatalf("got %+v\nwant %q", []problem.Problem(findings), expected)
		}
		return findings
	}
	heal := func(expected string) {
		t.Helper()
		for _, finding := range want(expected) {
			_, command, _ := strings.Cut(finding.Remedy, ": ")
			shell(command)
		}
		want("")
	}

	shell(`ip link add eth0 up type veth peer name peer; ip addr add 192.0.2.10/24 dev eth0
		echo nameserver 192.0.2.1 >/etc/resolv.conf; rm -rf /etc/ufw; mount -o remount,size=2g /var/lib`)
	in.Address, in.AddressErr = host.Address(host.AddressQuery{PodCIDRs: in.Config.Network.PodCIDRs})
	want("forwarding:error service-route:warning")
	if err := host.Prepare(t.Context(), in.Config); err != nil {
		t.Fatal(err)
	}
	heal("service-route:warning")

	shell("mkdir /var/lib/etcd; mount -t tmpfs -o size=8m tmpfs /var/lib/etcd")
	want("disk:error")
	shell("umount /var/lib/etcd")

	for _, address := range []string{"127.0.0.1:6443", "[::]:6443"} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		if found := want("ports:error")[0]; !strings.Contains(found.Message, fmt.Sprintf("preflight.test (pid %d)", os.Getpid())) {
			t.Errorf("holder not named: %s", found.Message)
		}
		if err := listener.Close(); err != nil {
			t.Fatal(err)
		}
	}

	// The processes end with the namespace.
	start := func(dir string, unshare uintptr) {
		t.Helper()
		shell("install -D /bin/sh " + dir + "/kubelet")
		cmd := exec.CommandContext(t.Context(), dir+"/kubelet")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unshare}
		_, err := cmd.StdinPipe()
		if err != nil || cmd.Start() != nil {
			t.Fatalf("cannot start %s", cmd)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
	}
	shell("mkdir /opt/state; ln -s /opt/state " + layout.StateDir + "; mount -o remount,size=2g /opt")
	start(layout.ArtifactDir, 0)
	start("/opt/container", syscall.CLONE_NEWNET)
	want("")
	start("/opt/rival", 0)
	want("other-kubelet:error")
}
