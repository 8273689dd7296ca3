package k3s

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kine"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	etcdClientPort  = 2379
	etcdPeerPort    = 2380
	etcdMetricsPort = 2381

	memberNameFile = etcdDir + "/name"
	// tombstone is left by a member that has been removed.
	tombstone = etcdDir + "/tombstone"

	sqlite kine.Database = database
)

// Datastore implements [distro.Driver].
func (Driver) Datastore(node distro.Node) etcd.Access {
	if !node.Cluster.Replicated {
		return etcd.Access{}
	}
	return member(node)
}

func member(node distro.Node) etcd.Access {
	url := func(scheme, host string, port int) string {
		return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(port))
	}
	own, loopback := node.Addresses[0].String(), loopback(node.Config)
	return etcd.Access{
		CA: etcdCA.cert(), Cert: etcdClient.cert(), Key: etcdClient.key(), Tagged: true, Election: 15 * time.Second,
		Local: url("https", loopback, etcdClientPort), URL: url("https", own, etcdClientPort),
		PeerURL: url("https", own, etcdPeerPort), MetricsURL: url("http", loopback, etcdMetricsPort),
		// A restore moves the whole folder of databases aside.
		DataDir: etcdDir, Scratch: serverDir,
	}
}

// memberName returns a name in the form that k3s generates. k3s would not sync its own to disk.
func memberName(node distro.Node) []byte {
	return fmt.Appendf(nil, "%s-%.4x", node.Config.Name, sha256.Sum256([]byte(node.Cluster.Instance)))
}

// Store implements [distro.Driver].
func (Driver) Store(node distro.Node) distro.Store {
	if node.Cluster.Replicated {
		return member(node)
	}
	return sqlite
}

// checkData keeps k3s from creating an empty cluster, and from rejoining a cluster that has removed it.
func checkData(replicated, hasServed bool) error {
	path := database
	if replicated {
		path = etcdDir + "/member/wal"
	}
	if replicated && host.Exists(tombstone) {
		return cluster.Expelled()
	}
	if info, err := os.Stat(path); hasServed && (err != nil || info.Size() == 0 && !info.IsDir()) {
		return &problem.Problem{
			Code: distro.CodeDatastoreMissing, Severity: problem.Error, Remedy: restoreRemedy,
			Message: path + " is gone or empty, and k3s would found an empty cluster",
		}
	}
	return nil
}

// Convert implements [distro.Converter]. k3s can convert by itself, but cannot resume if
// interrupted. It would also restart the revisions, which stalls every watch, and keep its API
// server's old address for ever.
func (Driver) Convert(ctx context.Context, node distro.Node, aside string) (err error) {
	const snapshot = ownDir + "/imported.db"
	defer func() { err = errors.Join(err, durable.Remove(snapshot)) }()
	if err := etcd.Import(snapshot, func(add func(etcd.Key) error) error { return sqlite.Export(ctx, add) }); err != nil {
		return err
	}
	// The new revision must also exceed the revisions of the rows that were not copied.
	if _, err := member(node).Rebuild(ctx, snapshot, string(memberName(node)), node.Cluster.Instance, etcd.SmallLift); err != nil {
		return err
	}
	return member(node).UseRebuilt(aside)
}

// UndoConversion implements [distro.Converter].
func (Driver) UndoConversion(aside string) error {
	return errors.Join(etcd.Access{Scratch: serverDir}.DropRebuilt(), distro.SetAside([]string{etcdDir}, aside))
}

// FinishConversion implements [distro.Converter].
func (Driver) FinishConversion(aside string) error { return distro.SetAside(sqlite.Files(), aside) }
