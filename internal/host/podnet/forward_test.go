package podnet

import (
	"os"
	"testing"
)

func TestPodsGetThroughAForwardChainThatDrops(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	network := dualStack(t)
	noError(t, InstallPlugins(plugins), Ensure(network))
	addPod(t, "a", 0)
	addPod(t, "b", 8080)
	const rules = "{ nft -s list ruleset; iptables-legacy -S; ip6tables-legacy -S; } | grep -c " + admission + " || true"
	for _, drop := range []string{
		"iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP",
		"iptables-legacy -P FORWARD DROP; ip6tables-legacy -P FORWARD DROP",
		"nft add table inet guard; nft add chain inet guard relay '{ type filter hook forward priority 0; policy drop; }'",
	} {
		if sh(t, drop); CheckAdmitted(t.Context(), network.ClusterCIDRs) == nil {
			t.Fatalf("%s goes unnoticed", drop)
		}
		noError(t, Admit(t.Context(), network.ClusterCIDRs), CheckAdmitted(t.Context(), network.ClusterCIDRs))
		same(t, seenAs(t, "a", "b", "10.244.1.3:80"), "10.244.1.2")
		same(t, seenAs(t, "a", "world", "[2001:db8::1]:80"), "2001:db8::10")
		same(t, seenAs(t, "world", "b", "192.0.2.10:8080"), "192.0.2.1")
	}

	// iptables reads the rules back, and they are known again in its form.
	same(t, sh(t, "iptables-nft -S FORWARD | grep -- '-s '"), "-A FORWARD -s 10.244.0.0/14 -m comment --comment "+admission+" -j ACCEPT")
	sh(t, "iptables-nft-save -t filter | iptables-nft-restore")
	noError(t, CheckAdmitted(t.Context(), network.ClusterCIDRs), Remove())
	same(t, sh(t, rules+"; iptables-nft -S FORWARD"), "0\n-P FORWARD DROP")
}

func TestTheHostsOwnRulesForThePodsCount(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	pods := dualStack(t).ClusterCIDRs[:1]
	for _, program := range []string{"iptables-nft", "iptables-legacy"} {
		for rule, admits := range map[string]bool{"-i cni0 -j ACCEPT": true, "-s 10.244.0.0/14 -j ACCEPT": true, "-i cni0 -j DROP": false, "-i docker0 -j ACCEPT": false} {
			if sh(t, program+" -P FORWARD DROP; "+program+" -F FORWARD; "+program+" -A FORWARD "+rule); (CheckAdmitted(t.Context(), pods) == nil) != admits {
				t.Errorf("%s %s: want admitted to be %v", program, rule, admits)
			}
		}
		sh(t, program+" -P FORWARD ACCEPT")
	}
}

func TestAHostsPortmapThatCapturesTrafficIsNamed(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	sh(t, "mkdir -p "+BinDir+"; rm /etc/alternatives/iptables")
	for version, want := range map[string]string{"1.5.1": "", "1.8.0": "1.8.0", "1.9.1": ""} {
		noError(t, os.WriteFile(BinDir+"/portmap", []byte("#!/bin/sh\necho CNI portmap plugin v"+version+" >&2\n"), 0o755))
		same(t, CapturingPortmap(t.Context()), want)
	}
}

func TestARuntimeThatLooksElsewhereFindsThePlugins(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	absent, partial := t.TempDir()+"/cni", t.TempDir()
	noError(t, os.WriteFile(partial+"/bridge", []byte("theirs"), 0o755), InstallPlugins(plugins))
	if !Searches([]string{absent}) || Searches([]string{partial}) {
		t.Error("an add-on's plugins are found only through a link to the whole folder")
	}
	for range 2 {
		noError(t, LinkPlugins([]string{absent}), LinkPlugins([]string{partial}))
	}
	same(t, sh(t, "readlink "+absent+" "+partial+"/loopback; cat "+partial+"/bridge"), BinDir+"\n"+BinDir+"/loopback\ntheirs")
	noError(t, Remove())
	same(t, sh(t, "ls -A "+partial+"; ls -A "+absent+" 2>/dev/null || true"), "bridge")
}
