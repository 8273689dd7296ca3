package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/system"
	"github.com/kubetend/kubetend/internal/config"
)

// The links in this file are tried from the pod network, or from the host if that network has no probe.

// The problems of a pod that runs, and cannot reach what it needs.
const (
	CodeService problem.Code = "service-unreachable"
	CodeDNS     problem.Code = "dns-failing"
	CodePeers   problem.Code = "peer-pods-unreachable"
)

const (
	// attempts lets a Service pick another endpoint than one on a node that has just been lost.
	attempts       = 3
	attemptTimeout = time.Second
	// closedPort is the discard service's.
	closedPort = 9
)

func (t *trial) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return t.PodNetwork.Dial(ctx, t.sandbox.probe.IsValid(), network, address)
}

func (t *trial) connect(ctx context.Context, to netip.AddrPort) error {
	conn, err := t.dial(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return conn.Close()
}

// attempt calls try until it passes, and returns its last failure.
func attempt(ctx context.Context, try func(ctx context.Context, i int) error) (err error) {
	for i := range attempts {
		bounded, cancel := context.WithTimeout(ctx, attemptTimeout)
		err = try(bounded, i)
		if cancel(); err == nil {
			break
		}
	}
	return err
}

// service connects to the Service of the API, which every cluster has.
func (t *trial) service(ctx context.Context) error {
	if t.services = t.member.Driver.Services(ctx, t.member.Node, t.Kube); t.services.NoProxy {
		return nil
	}
	address := t.member.APIService()
	if err := attempt(ctx, func(ctx context.Context, _ int) error { return t.connect(ctx, address) }); err != nil {
		return failure(CodeService, "pods cannot reach Services", fmt.Errorf("the Service default/kubernetes: %w", err),
			"let the pod network through the host's firewall, and see that kube-proxy runs")
	}
	return nil
}

// dns looks up the name of that Service.
func (t *trial) dns(ctx context.Context) error {
	if t.services.NoDNS || t.services.NoProxy {
		return nil
	}
	service, err := t.api.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, kube.DNSService, metav1.GetOptions{ResourceVersion: cached})
	if apierrors.IsNotFound(err) && !system.Open(t.Disk, t.member.Node.Cluster.ID).HadDNS() {
		return nil
	}
	name := "kubernetes.default.svc." + t.member.Node.Config.Network.DNSDomain + "."
	if err == nil {
		own, _ := netip.ParseAddr(service.Spec.ClusterIP)
		server := netip.AddrPortFrom(cmp.Or(t.services.DNS, own), 53).String()
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) { return t.dial(ctx, network, server) }}
		err = attempt(ctx, func(ctx context.Context, _ int) error { return t.lookUp(ctx, &resolver, name, server) })
	}
	if failed, _ := errors.AsType[*net.DNSError](err); err == nil || failed != nil && failed.IsTimeout && t.dnsIsGuarded(ctx, service) {
		return nil
	}
	return failure(CodeDNS, "pods cannot resolve names", err, "see 'kubectl -n kube-system get pods,endpointslices -l k8s-app=kube-dns', and CoreDNS's log")
}

func (t *trial) lookUp(ctx context.Context, resolver *net.Resolver, name, server string) error {
	family := "ip4"
	if t.member.APIService().Addr().Is6() {
		family = "ip6"
	}
	_, err := resolver.LookupNetIP(ctx, family, name)
	// The resolver believes that it has asked the host's name server.
	if failed, ok := errors.AsType[*net.DNSError](err); ok {
		failed.Server = server
	}
	return err
}

// dnsIsGuarded reports whether a policy may decide who gets to ask CoreDNS. It may admit every pod and still
// not the probe, which is none. The networks that have no probe have policies of their own kinds too.
func (t *trial) dnsIsGuarded(ctx context.Context, service *corev1.Service) bool {
	if !t.sandbox.probe.IsValid() || t.member.Node.Config.Network.CNI == config.CNIBridge {
		return !t.sandbox.probe.IsValid()
	}
	policies, err := t.api.NetworkingV1().NetworkPolicies(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{ResourceVersion: cached})
	return err == nil && slices.ContainsFunc(policies.Items, func(policy networkingv1.NetworkPolicy) bool {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		return err == nil && slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) && selector.Matches(labels.Set(service.Spec.Selector))
	})
}

// peer connects to the probe of another node. One that answers is enough, as a single peer's own fault
// is for that peer to report.
func (t *trial) peer(ctx context.Context) error {
	peers := t.peers()
	if !t.sandbox.probe.IsValid() || peers == nil {
		return nil
	}
	err := attempt(ctx, func(ctx context.Context, i int) error {
		// Nothing listens there, so a refusal is the answer.
		if err := t.connect(ctx, netip.AddrPortFrom(peers[i%len(peers)].Probe, closedPort)); !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		return nil
	})
	if err == nil {
		return nil
	}
	// A peer whose host does not answer either is lost, which is no fault of this node.
	kubelet := uint16(t.member.Driver.PeerPorts(t.member.Node)[0])
	var names, hosts []string
	for _, n := range peers {
		names, hosts = append(names, n.Name), append(hosts, netip.AddrPortFrom(n.Addresses[0], kubelet).String())
	}
	if t.Network.Listening(ctx, hosts) == "" {
		return nil
	}
	return failure(CodePeers, "pods cannot reach those of other nodes", fmt.Errorf("tried %s: %w", strings.Join(names, ", "), err),
		"let the pod network through the firewalls of the hosts, and of the network between them")
}

// peers returns the next few nodes after this one, so that all nodes share the load.
func (t *trial) peers() (peers []cluster.Node) {
	nodes := t.Status.Nodes()
	at, _ := slices.BinarySearchFunc(nodes, t.node.Name, func(n cluster.Node, name string) int { return strings.Compare(n.Name, name) })
	for i := 0; i < len(nodes) && len(peers) < attempts; i++ {
		if n := nodes[(at+i)%len(nodes)]; n.Name != t.node.Name && n.Ready && n.Probe.IsValid() && n.Addresses != nil {
			peers = append(peers, n)
		}
	}
	return peers
}
