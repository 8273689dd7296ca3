package kubeadm

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"time"

	datastore "github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// Datastore implements [distro.Driver]. The defaults are kubeadm's.
func (Driver) Datastore(node distro.Node) datastore.Access {
	local := clusterDocument(node).Etcd.Local
	own, loopback := node.Addresses[0].String(), "127.0.0.1"
	if node.Addresses[0].Is6() {
		loopback = "::1"
	}
	flag := func(name, scheme, host, port string) string {
		u := firstURL(cmp.Or(local.ExtraArgs.get(name), scheme+"://"+net.JoinHostPort(host, port)))
		return (&url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(reachable(u.Hostname()), u.Port())}).String()
	}
	return datastore.Access{
		CA: etcdCA.cert(), Cert: etcdClientPair.cert(), Key: etcdClientPair.key(), DataDir: local.DataDir, Election: 5 * time.Second,
		Local:      flag("listen-client-urls", "https", loopback, "2379"),
		URL:        flag("advertise-client-urls", "https", own, "2379"),
		PeerURL:    flag("initial-advertise-peer-urls", "https", own, "2380"),
		MetricsURL: flag("listen-metrics-urls", "http", loopback, "2381"),
	}
}

// Store implements [distro.Driver].
func (d Driver) Store(node distro.Node) distro.Store { return d.Datastore(node) }

// Seed implements [distro.Seeder].
func (d Driver) Seed(ctx context.Context, node distro.Node) error {
	if host.Exists(etcdMemberDir(node.Config)) {
		return nil
	}
	return d.Datastore(node).Seed(ctx, node.Config.Name, node.Cluster.Instance)
}
