package podnet

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestEachFaultIsFoundAndMended(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	want := Expected{Network: dualStack(t), Dirs: Dirs{}.OrUsual(), HadPorts: map[string]bool{}, Sandboxes: map[string]bool{"first-pod": true, "second-pod": true}}
	noError(t, InstallPlugins(plugins), Ensure(want.Network))
	addPod(t, "first-pod", 0)
	addPod(t, "second-pod", 8080)
	faults := func() []Fault {
		found, err := Faults(t.Context(), want)
		noError(t, err)
		return found
	}
	const veth = "$(ip -o link | sed -n 's/^[0-9]*: \\([^@]*\\)@.*netns second-pod.*/\\1/p')"
	for _, c := range []struct{ script, found string }{
		{"ip link delete cni0", "cni0 is gone"},
		{"ip link set cni0 down", "cni0 is down"},
		{"ip address flush dev cni0 scope global", "10.244.1.1/24"},
		{"ip route delete 10.244.1.0/24", "10.244.1.1/24"},
		{"ip link set " + veth + " nomaster", "second-pod is down or off the bridge"},
		{"ip link delete " + veth, "second-pod is gone"},
		{"nft flush ruleset", "host ports"},
		{"rm " + confFile, confFile},
		{"rm -r " + leasesDir, "lease of 10.244.1.2"},
		{"echo gone >" + leasesDir + "/10.244.1.9; touch -d '1 hour ago' " + leasesDir + "/10.244.1.9", "pods that are gone (1)"},
		{"ip link set eth0 mtu 1300", "MTU 1400"},
	} {
		t.Log(c.script)
		sh(t, c.script)
		var found []string
		for _, f := range faults() {
			found = append(found, f.What)
			noError(t, f.Mend(t.Context()))
		}
		if left := faults(); !strings.Contains(fmt.Sprint(found), c.found) || left != nil {
			t.Fatalf("after %q: found %q, and left %v", c.script, found, left)
		}
		same(t, seenAs(t, "first-pod", "world", "192.0.2.1:80"), "192.0.2.10")
		same(t, seenAs(t, "first-pod", "second-pod", "[fd44:0:0:1::3]:80"), "fd44:0:0:1::2")
		same(t, seenAs(t, "world", "second-pod", "192.0.2.10:8080"), "192.0.2.1")
	}
	same(t, sh(t, "ip -n first-pod link show eth0 | grep -o 'mtu [0-9]*'"), "mtu 1300")

	sh(t, "echo starting >"+leasesDir+"/10.244.1.10")
	if found := faults(); found != nil {
		t.Errorf("the lease of a pod that is being made counts as stale: %v", found)
	}
}

func TestTheProbeComesAndGoes(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	dirs := Dirs{}.OrUsual()
	noError(t, InstallPlugins(plugins), Ensure(dualStack(t)))
	for _, afresh := range []bool{false, false, true} {
		address, err := dirs.AttachProbe(t.Context(), afresh)
		noError(t, err)
		same(t, address.String(), "10.244.1.2")
	}
	conn, err := DialFromProbe(t.Context(), "udp", "10.244.1.1:9")
	noError(t, err)
	same(t, netip.MustParseAddrPort(conn.LocalAddr().String()).Addr().String(), "10.244.1.2")
	noError(t, conn.Close())

	// Calico would look the probe up in the API.
	sh(t, `echo '{"name": "other", "plugins": [{"type": "calico"}]}' >`+ConfDir+"/05-other.conflist")
	if address, err := dirs.AttachProbe(t.Context(), false); address.IsValid() || err != nil {
		t.Errorf("got %s, %v", address, err)
	}
	same(t, sh(t, "ls /run/netns; ls "+resultsDir+"; ls "+leasesDir+" | grep -c '^10' || true"), "world\n0")
}
