package k3s

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
)

func derived(role config.Role, commandLines ...string) (distro.Finding, error) {
	f := distro.Finding{Config: config.K3s.Default(), Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	f.Config.Role = role
	o := options{}
	for _, line := range commandLines {
		o.applyFlags(strings.Fields(line))
	}
	err := o.derive(&f)
	return f, err
}

func TestOptionsBecomeAConfig(t *testing.T) {
	f, err := derived(config.ControlPlane, "server --agent-token a --token t",
		"server --agent-token ******** --cluster-init --cluster-cidr 10.50.0.0/16 --secrets-encryption --disable a --disable b --kubelet-arg --v=2")
	if got := fmt.Sprint(f.Config.Network.PodCIDRs, f.Config.Secrets.EncryptAtRest, err); got != "[10.50.0.0/16] true <nil>" {
		t.Error(got)
	}
	if got := string(f.Config.K3s.Override); got != "agent-token: a\ndisable:\n- a\n- b\nkubelet-arg+:\n- --v=2\n" {
		t.Errorf("the override is\n%s", got)
	}
	if f, err := derived(config.Worker, "agent -s https://server -t secret"); err != nil || string(f.Keys[tokenFile]) != "secret" || f.Config.K3s.Override != "" {
		t.Errorf("an agent has the keys %q, and %v", f.Keys, err)
	}
	for line, role := range map[string]config.Role{
		"server -d /data": config.ControlPlane, "server --datastore-endpoint postgres://db": config.ControlPlane,
		"server --agent-token ********": config.ControlPlane, "agent": config.Worker,
	} {
		if _, err := derived(role, line); err == nil {
			t.Errorf("%q is not refused", line)
		}
	}
}
