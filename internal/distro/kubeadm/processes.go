package kubeadm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const kubelet = "kubelet"

// proxy's port is part of every cluster's stored config, so it can never change.
const proxy distro.Proxy = 6444

// Access implements [distro.Driver].
func (Driver) Access(node distro.Node) kube.Access {
	if !node.Config.Role.Votes() {
		return kube.Access{Kubeconfig: kubeletConf, Pair: kubeletClientCert, CA: clusterCA.cert(), Server: "https://" + proxy.Endpoint(node.Config)}
	}
	return kube.Access{Kubeconfig: adminConf, CA: clusterCA.cert(), Server: "https://" + node.LocalAPI()}
}

// Reach implements [distro.Driver].
func (Driver) Reach(node distro.Node) error { return proxy.Reach(node) }

// Main implements [distro.Driver].
func (Driver) Main() string { return kubelet }

// Processes implements [distro.Driver].
func (Driver) Processes(node distro.Node) (supervisor.Spec, []supervisor.Spec, error) {
	main := supervisor.Spec{
		Name:        kubelet,
		Path:        node.Programs.Kubelet,
		Env:         distro.Environment(),
		Ports:       kubeletListeners(node.Config).ports(),
		StopTimeout: 15 * time.Second,
	}
	if !verifiesPulls(node.Config) {
		main.Clear = distro.ForgetPulls
	}
	own := fmt.Sprint(string(node.Config.Documents.Kubelet), node.Config.Components.Kubelet.Args)
	for _, a := range kubeletArgs(node).or(node.Reserved.Flags(own)).or(map[string]string{"config": kubeletConfig, "kubeconfig": kubeletConf}) {
		main.Args = append(main.Args, "--"+a.Name+"="+a.Value)
	}
	helpers, err := proxy.Spec()
	return main, helpers, err
}

// listeners says where kubelet listens.
type listeners struct {
	Port               int    `json:"port"`
	HealthzPort        int    `json:"healthzPort"` // 0 turns it off
	HealthzBindAddress string `json:"healthzBindAddress"`
}

func kubeletListeners(cfg config.Config) listeners {
	l := listeners{Port: 10250, HealthzPort: 10248, HealthzBindAddress: "127.0.0.1"}
	// The loader has checked the document's types; an absent one leaves the defaults.
	_ = json.Unmarshal(cfg.Documents.Kubelet, &l)
	flags := cfg.Components.Kubelet.Args
	l.Port, l.HealthzPort = portOr(flags["port"], l.Port), portOr(flags["healthz-port"], l.HealthzPort)
	l.HealthzBindAddress = cmp.Or(flags["healthz-bind-address"], l.HealthzBindAddress)
	return l
}

func (l listeners) ports() []int {
	return slices.DeleteFunc([]int{l.Port, l.HealthzPort}, func(port int) bool { return port == 0 })
}

// portOr reads a port flag. It ignores a value that is not a number, which the component rejects.
func portOr(text string, fallback int) int {
	if port, err := strconv.Atoi(text); err == nil {
		return port
	}
	return fallback
}

func (a args) get(name string) string {
	for _, have := range slices.Backward(a) {
		if have.Name == name {
			return have.Value
		}
	}
	return ""
}

// firstURL returns the first of a comma-separated list, or an empty URL.
func firstURL(list string) *url.URL {
	first, _, _ := strings.Cut(list, ",")
	if parsed, err := url.Parse(first); err == nil {
		return parsed
	}
	return &url.URL{}
}

// reachable returns an address at which a listener on host can be reached.
func reachable(host string) string {
	if address, err := netip.ParseAddr(host); host == "" || err == nil && address.IsUnspecified() {
		return "127.0.0.1"
	}
	return host
}

// Ports implements [distro.Driver].
func (Driver) Ports(ctx context.Context, node distro.Node, running distro.Running) []distro.Port {
	var ports []distro.Port
	need := func(component string, numbers ...int) {
		for _, number := range numbers {
			ports = append(ports, distro.Port{Number: number, Component: component})
		}
	}
	if !running.Child(kubelet).Running {
		need(kubelet, kubeletListeners(node.Config).ports()...)
	}
	if !running.Child(distro.ProxyName).Running {
		need(distro.ProxyName, int(proxy))
	}
	// Pods outlive their runtime, so while it is down the ports may be held by
	// our own. A component whose port is really taken says so when it starts.
	if !node.Config.Role.Votes() || node.Founded && (running.Child(kubelet).Running || podsMayRun(ctx, running.Runtime)) {
		return ports
	}
	c := clusterDocument(node)
	need(etcd, etcdPorts(node)...)
	need(apiServer, node.Config.API.Port)
	need(controllerManager, portOr(c.ControllerManager.ExtraArgs.get("secure-port"), controllerManagerPort))
	need(scheduler, portOr(c.Scheduler.ExtraArgs.get("secure-port"), schedulerPort))
	return ports
}

// etcdPorts returns etcd's client, peer and metrics ports.
func etcdPorts(node distro.Node) []int {
	flags := clusterDocument(node).Etcd.Local.ExtraArgs
	port := func(flag string, usual int) int { return portOr(firstURL(flags.get(flag)).Port(), usual) }
	return []int{port("listen-client-urls", 2379), port("listen-peer-urls", 2380), port("listen-metrics-urls", 2381)}
}

// PeerPorts implements [distro.Driver].
func (Driver) PeerPorts(node distro.Node) []int {
	ports := []int{kubeletListeners(node.Config).Port}
	if !node.Config.Role.Votes() {
		return ports
	}
	return slices.Concat(ports, []int{node.Config.API.Port}, etcdPorts(node)[:2])
}

func podsMayRun(ctx context.Context, runtime distro.Containers) bool {
	if runtime == nil {
		return true
	}
	containers, err := runtime.Containers(ctx, systemNamespace)
	return err != nil || slices.ContainsFunc(containers, func(c cri.Container) bool { return c.Running })
}
