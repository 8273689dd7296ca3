package k3s

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host"
)

const remedy = "see 'kubetend logs " + program + "'"

// Probes implements [distro.Driver]. All components are in one process, which starts only after the
// previous process has released its ports. So an answer never comes from an old instance.
func (d Driver) Probes(node distro.Node, running distro.Running) (serving, rest []health.Probe) {
	access, components := d.Access(node), node.Config.Components
	probe := func(name, after string, check func(context.Context) error) health.Probe {
		return health.Probe{Name: name, After: after, Check: func(ctx context.Context) error {
			if err := check(ctx); err != nil {
				return health.Failing(name+" is not healthy", err.Error(), remedy)
			}
			return nil
		}}
	}
	// k3s.yaml is written before the API is up, and may belong to another cluster, so only a successful
	// request counts.
	ask := func(path string) func(context.Context) error {
		return func(ctx context.Context) error {
			api, err := running.Kube.Get(access)
			if err != nil {
				return err
			}
			return health.Get(ctx, api.HTTP, access.Server+path)
		}
	}
	local := func(client *http.Client, scheme string, port int) func(context.Context) error {
		return func(ctx context.Context) error {
			return health.Get(ctx, client, scheme+"://"+net.JoinHostPort(loopback(node.Config), strconv.Itoa(port))+"/healthz")
		}
	}
	// Nothing secret is sent to these.
	plain, secure := health.NewClient(nil), health.NewClient(&tls.Config{InsecureSkipVerify: true}) //nolint:gosec // See above.
	kubeProxy := local(plain, "http", 10256)
	serving = []health.Probe{{Name: program, Check: func(context.Context) error { return distro.ChildUp(running.Child(program)) }}}
	if components.Kubelet.Args["healthz-port"] != "0" {
		rest = append(rest, probe("kubelet", distro.API, local(plain, "http", portOf(components.Kubelet, "healthz-port", 10248))))
	}
	if !node.Config.Role.Votes() {
		return append(serving, health.Probe{Name: distro.API, Check: func(ctx context.Context) error { return proxy.Check(ctx, node, running, access) }}),
			append(rest, probe("kube-proxy", distro.API, func(ctx context.Context) error {
				if err := kubeProxy(ctx); err != nil && hasKubeProxy(ctx, running.Kube, access) {
					return err
				}
				return nil
			}))
	}

	serving = append(serving, probe(distro.API, program, ask("/readyz")), probe("datastore", distro.API, ask("/readyz/etcd")))
	switches := readSwitches(mainConfig)
	for _, c := range []struct {
		name, key string
		off       bool
		check     func(context.Context) error
	}{
		{"kube-controller-manager", "controller-manager", false, local(secure, "https", portOf(components.ControllerManager, "secure-port", 10257))},
		{"kube-scheduler", "scheduler", false, local(secure, "https", portOf(components.Scheduler, "secure-port", 10259))},
		{"kube-proxy", "kube-proxy", false, kubeProxy},
		{"packaged-manifests", "coredns", host.Exists(skipCoreDNS), func(ctx context.Context) error { return deployed(ctx, running.Kube, access) }},
	} {
		if !c.off && !switches.off(c.key) {
			rest = append(rest, probe(c.name, distro.API, c.check))
		}
	}
	return serving, rest
}

// Services implements [distro.Driver]. An agent finds no DNS Service if its servers have turned CoreDNS off.
func (d Driver) Services(ctx context.Context, node distro.Node, client kube.Connections) distro.Services {
	services := distro.Services{ProxyInMain: true}
	services.DNS, _ = netip.ParseAddr(node.Config.Components.Kubelet.Args["cluster-dns"])
	if !node.Config.Role.Votes() {
		services.NoProxy = !hasKubeProxy(ctx, client, d.Access(node))
		return services
	}
	switches := readSwitches(mainConfig)
	services.NoProxy, services.NoDNS = switches.off("kube-proxy"), switches.off("coredns") || host.Exists(skipCoreDNS)
	return services
}

// skipCoreDNS is the file by which an operator keeps k3s from deploying CoreDNS.
const skipCoreDNS = serverDir + "/manifests/coredns.yaml.skip"

// deployed keeps the node from being ready before k3s has created CoreDNS, whose absence the DNS
// check accepts.
func deployed(ctx context.Context, client kube.Connections, access kube.Access) error {
	api, err := client.Get(access)
	if err == nil {
		_, err = api.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, kube.CoreDNS, metav1.GetOptions{ResourceVersion: "0"})
	}
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("k3s has not deployed CoreDNS from %s/manifests", serverDir)
	}
	return err
}

// hasKubeProxy asks the servers whether kube-proxy is enabled, as they decide for their agents.
func hasKubeProxy(ctx context.Context, client kube.Connections, access kube.Access) bool {
	api, errAPI := client.Get(access)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, access.Server+"/v1-k3s/config", http.NoBody)
	if errAPI != nil || err != nil {
		return true
	}
	var cluster struct{ DisableKubeProxy bool }
	body, err := exchange(api.HTTP, request)
	return err != nil || json.Unmarshal(body, &cluster) != nil || !cluster.DisableKubeProxy
}

// loopback is where k3s has its components listen.
func loopback(cfg config.Config) string {
	if cfg.Network.ServiceCIDRs[0].Addr().Is6() {
		return "::1"
	}
	return "127.0.0.1"
}
