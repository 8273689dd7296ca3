package podnet

import (
	"strings"
	"testing"
)

const iptablesRules = "for p in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do $p-save | grep -E '^(-A|:.* - |:.* DROP)' || true; done"

func TestRemove(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	n := dualStack(t)
	sh(t, `iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE; nft add table inet mine
		mkdir -p /etc/cni/net.d /opt/cni/bin /var/lib/cni/results /var/lib/cni/networks/other; touch /etc/cni/net.d/87-other.conflist
		echo '{"containerId":"x","networkName":"kubetend-2"}' >/var/lib/cni/results/kubetend-2-x-eth0
		ip link add uplink type vxlan id 7 dstport 4789`)
	const state = iptablesRules + "; nft list tables | grep -v ' nat$'; ip -br link | cut -d' ' -f1; find /etc/cni /opt/cni /var/lib/cni | sort"
	before := sh(t, state)

	noError(t, InstallPlugins(plugins), Ensure(n))
	addPod(t, "a", 8080)
	sh(t, `ip link set uplink master cni0; cd /var/lib/cni/results; : >kubetend-b-eth0
		echo '{"containerId":"a","networkName":"kubetend"}' >kubetend-a-eth0
		echo '{"containerId":"a","networkName":"cni-loopback"}' >cni-loopback-a-lo`)
	if !strings.Contains(sh(t, iptablesRules), "8080") {
		t.Fatal("portmap made no rules")
	}
	for range 2 {
		noError(t, Remove())
		same(t, sh(t, state), before)
	}
}

func TestRemoveKeepsTheHostPortsOfOtherNetworks(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	n := dualStack(t)
	noError(t, InstallPlugins(plugins), Ensure(n))
	sh(t, `sed -i 's/"kubetend"/"other"/; s/cni0/other0/; s/10.244.1/10.88.1/; s/fd44/fd88/' `+confFile)
	addPod(t, "theirs", 9090)
	// These stand for the nftables backend of newer plugins.
	sh(t, `nft add table ip cni_hostport; nft add chain ip cni_hostport hostports
		nft add rule ip cni_hostport hostports tcp dport 9090 dnat to 10.88.1.2:80 comment theirs`)
	const state = iptablesRules + "; nft list table ip cni_hostport"
	before := sh(t, state)

	noError(t, Ensure(n))
	addPod(t, "ours", 8080)
	sh(t, `nft add rule ip cni_hostport hostports tcp dport 8080 dnat to 10.244.1.2:80 comment ours
		nft add table ip6 cni_hostport; nft add chain ip6 cni_hostport hostports
		nft add rule ip6 cni_hostport hostports tcp dport 8080 dnat to [fd44::2]:80 comment ours`)
	noError(t, Remove())
	same(t, sh(t, state+"; nft list tables ip6 | grep hostport || true"), before)
}

func TestRemoveFlannelRemovesItsHostPorts(t *testing.T) {
	plugins, inside := onOwnHost(t)
	if !inside {
		return
	}
	noError(t, InstallPlugins(plugins), Ensure(dualStack(t)))
	before := sh(t, iptablesRules)

	sh(t, `sed -i 's/"kubetend"/"cbr0"/' `+confFile)
	addPod(t, "a", 8080)
	if !strings.Contains(sh(t, iptablesRules), "8080") {
		t.Fatal("portmap made no rules")
	}
	noError(t, RemoveFlannel(t.Context()))
	same(t, sh(t, iptablesRules), before)
}

func TestRemoveProxyRules(t *testing.T) {
	if _, inside := onOwnHost(t); !inside {
		return
	}
	const programs = "for p in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do "
	sh(t, programs+`$p -P FORWARD DROP; $p -N MINE; $p -A INPUT -p tcp --dport 22 -j MINE
		$p -A INPUT -m comment --comment 'not "ours" -j KUBE-FIREWALL'
		$p -A MINE -m conntrack --ctstate NEW -m limit --limit 5/min -m multiport -p tcp --dports 1,2 -j REJECT
		$p -t nat -A POSTROUTING -o eth0 -j MASQUERADE; done
		nft add table inet mine; nft add chain inet mine input`)
	const state = iptablesRules + "; nft list table inet mine; nft list tables | grep kube || true; ip -br link"
	before := sh(t, state)

	sh(t, programs+`$p -N KUBE-FIREWALL; $p -A KUBE-FIREWALL -m mark --mark 8 -j DROP; $p -I INPUT -j KUBE-FIREWALL
		$p -A MINE -g KUBE-FIREWALL; $p -t mangle -N KUBE-KUBELET-CANARY
		{ echo '*nat'; echo ':KUBE-SERVICES - [0:0]'
		  for i in $(seq 100); do echo ":KUBE-SVC-$i - [0:0]"; done
		  for i in $(seq 100); do echo "-A KUBE-SERVICES -j KUBE-SVC-$i"; done
		  echo '-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES'; echo COMMIT
		} | $p-restore --noflush; done
		nft add table ip kube-proxy; nft add table ip6 kube-proxy; nft add chain ip kube-proxy services
		ip link add kube-ipvs0 type bridge`)
	for range 2 {
		noError(t, RemoveProxyRules(t.Context()))
		same(t, sh(t, state), before)
	}
}
