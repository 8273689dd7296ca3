package kubeadm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sync/singleflight"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
)

const (
	systemNamespace = "kube-system"

	controllerManagerPort = 10257
	schedulerPort         = 10259
)

// Probes implements [distro.Driver].
func (Driver) Probes(node distro.Node, running distro.Running) (serving, rest []health.Probe) {
	p := prober{node: node, running: running, listing: new(singleflight.Group)}
	if !node.Config.Role.Votes() {
		return []health.Probe{{Name: kubelet, Check: p.kubelet()}, {Name: distro.API, Check: p.endpoint}}, nil
	}
	serving = []health.Probe{
		{Name: kubelet, Check: p.kubelet()},
		p.staticPod(etcd, p.etcd()),
		p.staticPod(apiServer, p.askAPI),
		{Name: "api-endpoint", After: apiServer, Check: p.endpoint},
	}
	rest = []health.Probe{
		p.staticPod(controllerManager, selfSigned(controllerManagerPort)),
		p.staticPod(scheduler, selfSigned(schedulerPort)),
	}
	return serving, rest
}

// Services implements [distro.Driver].
func (Driver) Services(_ context.Context, node distro.Node, _ kube.Connections) distro.Services {
	var kubelet struct {
		ClusterDNS []string `json:"clusterDNS"`
	}
	// The loader has checked the document's types; an absent one leaves the default.
	_ = json.Unmarshal(node.Config.Documents.Kubelet, &kubelet)
	first, _, _ := strings.Cut(cmp.Or(node.Config.Components.Kubelet.Args["cluster-dns"], strings.Join(kubelet.ClusterDNS, ",")), ",")
	dns, err := netip.ParseAddr(first)
	if err != nil {
		// kubeadm takes the tenth address.
		dns = node.Config.Network.ServiceCIDRs[0].Masked().Addr()
		for range 10 {
			dns = dns.Next()
		}
	}
	c := userCluster(node.Config)
	return distro.Services{NoProxy: c.Proxy.Disabled, NoDNS: c.DNS.Disabled, DNS: dns}
}

type prober struct {
	node    distro.Node
	running distro.Running
	listing *singleflight.Group
}

// askAPI uses the node's credentials, so that it works with anonymous
// requests off and proves the server to belong to the current CA.
func (p prober) askAPI(ctx context.Context, _ *manifest) error {
	api, err := p.running.Kube.Get(Driver{}.Access(p.node))
	if err != nil {
		return err
	}
	return health.Get(ctx, api.HTTP, "https://"+p.node.LocalAPI()+"/readyz")
}

// endpoint checks the way to the API that kube-proxy and kubectl take.
func (p prober) endpoint(ctx context.Context) error {
	return proxy.Check(ctx, p.node, p.running, Driver{}.Access(p.node))
}

func (p prober) kubelet() func(context.Context) error {
	l := kubeletListeners(p.node.Config)
	url := "http://" + net.JoinHostPort(reachable(l.HealthzBindAddress), strconv.Itoa(l.HealthzPort)) + "/healthz"
	plain, secure := health.NewClient(nil), pairClient{pair: kubeletClientPair, ca: clusterCA, anyServer: true}
	return func(ctx context.Context) (err error) {
		if err := distro.ChildUp(p.running.Child(kubelet)); err != nil {
			return err
		}
		// If kubelet's health port is off, only a control plane has the credentials to ask its main port.
		if l.HealthzPort != 0 {
			err = health.Get(ctx, plain, url)
		} else if p.node.Config.Role.Votes() {
			err = secure.get(ctx, "https://"+net.JoinHostPort(p.node.Addresses[0].String(), strconv.Itoa(l.Port))+"/healthz")
		}
		if err != nil {
			return health.Failing("kubelet is not healthy", err.Error(), "see 'kubetend logs kubelet'")
		}
		return nil
	}
}

func (prober) etcd() askFunc {
	client := pairClient{pair: etcdClientPair, ca: etcdCA}
	return func(ctx context.Context, m *manifest) error {
		return client.get(ctx, etcdURL(m)+"/health")
	}
}

func etcdURL(m *manifest) string {
	url := firstURL(m.flag("listen-client-urls"))
	return url.Scheme + "://" + net.JoinHostPort(reachable(url.Hostname()), url.Port())
}

// selfSigned probes a component that generates its serving certificate at each start. Skipping
// verification is safe: the runtime has confirmed the instance, and nothing secret is sent.
func selfSigned(defaultPort int) askFunc {
	client := health.NewClient(&tls.Config{InsecureSkipVerify: true}) //nolint:gosec // See above.
	return func(ctx context.Context, m *manifest) error {
		port := strconv.Itoa(portOr(m.flag("secure-port"), defaultPort))
		return health.Get(ctx, client, "https://"+net.JoinHostPort(reachable(m.flag("bind-address")), port)+"/healthz")
	}
}

// pairClient presents a certificate from the disk, as it is now.
type pairClient struct {
	pair, ca keyPair
	// anyServer is for kubelet, whose serving certificate is self-signed.
	anyServer bool

	loaded pki.Pair
	client *http.Client
}

func (c *pairClient) get(ctx context.Context, url string) error {
	files := readTree(c.pair.cert(), c.pair.key(), c.ca.cert())
	if pair := files.pair(c.pair); c.client == nil || !bytes.Equal(pair.Cert, c.loaded.Cert) {
		config, err := pair.ClientTLS(files[c.ca.cert()])
		if err != nil {
			return fmt.Errorf("%s: %w", c.pair.cert(), err)
		}
		config.InsecureSkipVerify = c.anyServer
		c.loaded, c.client = pair, health.NewClient(config)
	}
	return health.Get(ctx, c.client, url)
}
