package config

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubetend/kubetend/internal/base/release"
)

// This file has the defaults and the rules that differ between distributions.

// Default returns the config that sets nothing but the distribution.
func (d Distribution) Default() Config {
	c := Default()
	if d == K3s {
		c.Distribution, c.Network.CNI, c.Runtime.Start = K3s, CNIFlannel, Embedded
		c.Network.PodCIDRs = []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}
		c.Network.ServiceCIDRs = []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")}
	}
	return c
}

// DefaultVersion is the version of a new node if no config, bundle or cluster sets one.
func (d Distribution) DefaultVersion() string {
	if d == K3s {
		return release.DefaultK3s
	}
	return release.NewestKubernetes
}

var (
	kubernetesRelease = regexp.MustCompile(`^v\d+\.\d+\.\d+$`)
	k3sRelease        = regexp.MustCompile(`^v\d+\.\d+\.\d+\+k3s\d+$`)
	// k3s keeps its token in a file of comma-separated values, and treats one that looks like a Kubernetes bootstrap token as an agent token.
	k3sToken       = regexp.MustCompile(`^[!#-+\--~]+$`)
	bootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
)

// DistributionOf returns the distribution that a version belongs to.
func DistributionOf(version string) Distribution {
	if strings.Contains(version, "+k3s") {
		return K3s
	}
	return Kubeadm
}

func (d *draft) checkDistribution(n *Node) {
	only := func(of Distribution, key string) {
		d.fault(keys(key), "this is only for "+string(of), "remove it, or set distribution: "+string(of))
	}
	if n.Distribution == K3s {
		d.checkK3s(n, func(key string) { only(Kubeadm, key) })
		return
	}
	for key, given := range map[string]bool{"k3s": n.K3s != K3sSettings{}, "network.cni": n.Network.CNI == CNIFlannel, "runtime.start": n.Runtime.Start == Embedded} {
		if given {
			only(K3s, key)
		}
	}
}

func (d *draft) checkK3s(n *Node, refuse func(key string)) {
	for key, given := range map[string]bool{
		"network.cni": n.Network.CNI == CNIBridge,
		clusterKind:   d.document(clusterKind) != nil, kubeletKind: d.document(kubeletKind) != nil, kubeProxyKind: d.document(kubeProxyKind) != nil,
	} {
		if given {
			refuse(key)
		}
	}
	p := d.readSecret(path{"k3s"}, "token", &n.K3s.Token, n.K3s.TokenFile)
	if t := string(n.K3s.Token); t != "" && (len(t) > 256 || !k3sToken.MatchString(t) || strings.HasPrefix(t, "K10") || bootstrapToken.MatchString(t)) {
		d.fault(p, "not a token that a k3s server takes", "give the secret alone, without K10…::, in up to 256 printable characters other than spaces, commas and quotes")
	}
	p = d.readSecret(path{"k3s"}, "override", &n.K3s.Override, n.K3s.OverrideFile)
	CheckK3sOverride(n.K3s.Override, func(fault, fix string) { d.fault(p, fault, fix) })
}

// CheckK3sOverride reports each fault of a text for k3s.override.
func CheckK3sOverride(text Secret, report func(fault, fix string)) {
	var settings map[string]yaml.Node
	// The parser's own message could quote a secret.
	if yaml.Unmarshal([]byte(text), &settings) != nil {
		report("not keys and values in YAML", "write it as k3s's config.yaml")
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if fix, owned := KeyForK3s(key); owned {
			report("sets "+key+", which kubetend has to control", fix)
		}
	}
}

// KeyForK3s reports whether a key of k3s's config is kubetend's to set, and what to do instead.
func KeyForK3s(key string) (fix string, owned bool) {
	key = strings.TrimSuffix(key, "+")
	if ours := map[string]string{
		"node-name": "name", "node-ip": "network.address", "cluster-cidr": "network.podCIDRs", "service-cidr": "network.serviceCIDRs",
		"cluster-domain": "network.dnsDomain", "https-listen-port": "api.port", "container-runtime-endpoint": "runtime.endpoint",
		"secrets-encryption": "secrets.encryptAtRest", "token": "k3s.token", "token-file": "k3s.tokenFile",
	}[key]; ours != "" {
		return "use " + ours, true
	}
	return "remove it", slices.Contains([]string{
		"server", "cluster-init", "cluster-reset", "cluster-reset-restore-path", "datastore-endpoint", "data-dir",
		"write-kubeconfig", "log", "with-node-id", "docker", "rootless", "disable-agent", "disable-apiserver", "disable-etcd",
	}, key)
}
