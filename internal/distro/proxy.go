package distro

import (
	"cmp"
	"context"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/apiproxy"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

// ProxyName names the child process that forwards from the loopback address to an API server.
const ProxyName = "api-proxy"

const backendsFile = layout.StateDir + "/api-backends.json"

// Proxy is the API proxy's port.
type Proxy int

func (p Proxy) address() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(int(p))) }

// Endpoint is where the cluster's own clients find an API server.
func (p Proxy) Endpoint(cfg config.Config) string { return cmp.Or(cfg.API.Endpoint, p.address()) }

// Spec says how to run the proxy.
func (p Proxy) Spec() ([]supervisor.Spec, error) {
	self, err := os.Executable()
	return []supervisor.Spec{{
		Name: ProxyName, Path: self, Ports: []int{int(p)},
		Args: []string{"api-proxy", "--listen=" + p.address(), "--backends=" + backendsFile},
	}}, err
}

// Reach tells the proxy where the API servers are.
func (Proxy) Reach(node Node) error {
	backends := apiproxy.Backends{Peers: node.PeerAPIs(), Former: node.Cluster.FormerAPIsExcept(node.Config.Name)}
	if node.Config.Role.Votes() {
		backends.Local = node.LocalAPI()
	}
	return apiproxy.WriteBackends(backendsFile, backends)
}

// Peers returns the other servers that Reach has last told the proxy of.
func (Proxy) Peers() []string {
	backends, _ := apiproxy.ReadBackends(backendsFile) // A file that is gone or damaged has none.
	return backends.Peers
}

// Check asks for the API's readiness by way of the endpoint.
func (p Proxy) Check(ctx context.Context, node Node, running Running, access kube.Access) error {
	if err := ChildUp(running.Child(ProxyName)); err != nil {
		return err
	}
	address := p.Endpoint(node.Config)
	api, err := running.Kube.Get(access)
	if err == nil {
		err = health.Get(ctx, api.HTTP, "https://"+address+"/readyz")
	}
	switch {
	case err == nil:
		return nil
	case !node.Config.Role.Votes():
		return cluster.Unreachable(err)
	}
	return health.Failing("the API does not answer at "+address, err.Error(),
		"if you set api.endpoint, make it lead to a control plane; otherwise see 'kubetend logs "+ProxyName+"'")
}

// LocalAPI is where the node's own API server listens, as host:port.
func (s Node) LocalAPI() string {
	return net.JoinHostPort(s.Addresses[0].String(), strconv.Itoa(s.Config.API.Port))
}

// PeerAPIs is LocalAPI for the other control planes.
func (s Node) PeerAPIs() (addresses []string) {
	for _, server := range s.Cluster.Servers.Except(s.Config.Name) {
		addresses = append(addresses, server.API)
	}
	return addresses
}

// Listening returns the first of the addresses to accept a connection, or "".
func Listening(ctx context.Context, addresses []string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	answers := make(chan string, len(addresses))
	for _, address := range addresses {
		go func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				answers <- ""
				return
			}
			conn.Close()
			answers <- address
		}()
	}
	for range addresses {
		if address := <-answers; address != "" {
			return address
		}
	}
	return ""
}
