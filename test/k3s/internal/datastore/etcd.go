package datastore

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kubetend/kubetend/test/k3s/internal/access"
	"github.com/kubetend/kubetend/test/k3s/internal/config"
	"github.com/kubetend/kubetend/test/k3s/internal/layout"
	"github.com/kubetend/kubetend/test/k3s/internal/payload"
	"github.com/kubetend/kubetend/test/k3s/internal/pki"
	"github.com/kubetend/kubetend/test/k3s/internal/process"
	"github.com/kubetend/kubetend/test/k3s/internal/retry"
)

// EtcdEndpoint is the local member.
const EtcdEndpoint = "https://127.0.0.1:2379"

// Etcd is this server's member of an etcd cluster.
type Etcd struct {
	// Store is set by Open.
	Store
	Config  *config.Server
	Release payload.Release
	// Name is the member's, and set by Open.
	Name string

	tls *tls.Config
}

func (e *Etcd) path(elements ...string) string {
	return e.Config.Data.DB(append([]string{"etcd"}, elements...)...)
}

// Initialized reports whether etcd has run here.
func (e *Etcd) Initialized() bool { return layout.Exists(e.path("member/wal")) }

// Address is the one in the member's URLs.
func (e *Etcd) Address() string { return e.Config.IPs[0] }

func (e *Etcd) url(port string) string { return "https://" + net.JoinHostPort(e.Address(), port) }

// RemoveDead moves the files of a removed member away.
func (e *Etcd) RemoveDead() error {
	if !layout.Exists(e.path("tombstone")) {
		return nil
	}
	logrus.Info("tombstone file has been detected, removing data dir to rejoin the cluster")
	return os.Rename(e.path(), fmt.Sprintf("%s-backup-%d", e.path(), time.Now().Unix()))
}

// Open names the member and makes its client, which needs the certificates.
func (e *Etcd) Open() error {
	name, err := os.ReadFile(e.path("name"))
	if e.Name = string(name); errors.Is(err, fs.ErrNotExist) {
		err = e.rename()
	}
	if err != nil {
		return err
	}
	pair, err := pki.Load(e.Config.Data.TLS("etcd/client"))
	if err != nil {
		return err
	}
	roots, err := pki.Pool(e.Config.Data.TLS("etcd/server-ca.crt"))
	if err != nil {
		return err
	}
	e.tls = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots}
	e.Store, err = dial(e.tls, EtcdEndpoint)
	return err
}

func (e *Etcd) rename() error {
	e.Name = e.Config.Name + "-" + access.Random(8)
	if err := os.MkdirAll(e.path(), 0o700); err != nil {
		return err
	}
	return layout.Write(e.path("name"), []byte(e.Name), 0o600)
}

// Start resumes the member, joins through peer, or makes a cluster if peer is nil.
// It returns once the member has a vote.
func (e *Etcd) Start(ctx context.Context, group *process.Group, peer *access.Client) error {
	founding := !e.Initialized() && peer == nil
	flags := map[string]string{"initial-cluster": e.Name + "=" + e.url("2380")}
	if !e.Initialized() && peer != nil {
		cluster, err := e.join(ctx, peer)
		if err != nil {
			return fmt.Errorf("etcd cluster join failed: %w", err)
		}
		flags = map[string]string{"initial-cluster": cluster, "initial-cluster-state": "existing"}
	}
	maps.Copy(flags, e.flags())
	err := group.Start(process.Spec{
		Program: e.Release.Builtin("etcd"), Args: config.Arguments(flags, e.Config.EtcdArgs),
		Output: &removalWatch{tombstone: e.path("tombstone")}, Datastore: true,
	})
	if err != nil {
		return err
	}
	group.Go(e.manageLearners)
	if err := retry.Until(ctx, "for etcd", retry.Soon, e.checkMembership); err != nil || !founding {
		return err
	}
	if err := (SQLite{Data: e.Config.Data, Release: e.Release}).migrate(ctx, e.Store); err != nil {
		return fmt.Errorf("failed to migrate content from sqlite to etcd: %w", err)
	}
	return nil
}

func (e *Etcd) flags() map[string]string {
	metrics := "http://127.0.0.1:2381"
	if e.Config.ExposeEtcdMetrics {
		metrics += ",http://" + net.JoinHostPort(e.Address(), "2381")
	}
	file := func(name string) string { return e.Config.Data.TLS("etcd", name) }
	return map[string]string{
		"name":                        e.Name,
		"data-dir":                    e.path(),
		"initial-advertise-peer-urls": e.url("2380"),
		"advertise-client-urls":       e.url("2379"),
		"listen-client-urls":          EtcdEndpoint + "," + e.url("2379"),
		"listen-peer-urls":            "https://127.0.0.1:2380," + e.url("2380"),
		"listen-metrics-urls":         metrics,
		"listen-client-http-urls":     "https://127.0.0.1:2382",
		"client-cert-auth":            "true",
		"cert-file":                   file("server-client.crt"),
		"key-file":                    file("server-client.key"),
		"trusted-ca-file":             file("server-ca.crt"),
		"peer-client-cert-auth":       "true",
		"peer-cert-file":              file("peer-server-client.crt"),
		"peer-key-file":               file("peer-server-client.key"),
		"peer-trusted-ca-file":        file("peer-ca.crt"),
		"heartbeat-interval":          "500",
		"election-timeout":            "5000",
		"snapshot-count":              "10000",
		"log-level":                   "warn",
	}
}

func (e *Etcd) checkMembership(ctx context.Context) error {
	status, err := e.Status(ctx, EtcdEndpoint)
	if err != nil {
		return err
	}
	if status.IsLearner {
		return errors.New("this server has not yet been promoted from learner to voting member")
	}
	list, err := e.MemberList(ctx)
	if err != nil {
		return err
	}
	var found []string
	for _, member := range list.Members {
		if member.Name == e.Name && slices.Contains(member.PeerURLs, e.url("2380")) {
			return nil
		}
		found = append(found, member.Name+"="+member.PeerURLs[0])
	}
	return fmt.Errorf("this server is not a member of the etcd cluster. Found %v, expect: %s=%s", found, e.Name, e.url("2380"))
}

// removalWatch passes etcd's log on, and writes the tombstone. The log is the
// only place where a separate etcd tells why it stops.
type removalWatch struct {
	tombstone string
	line      []byte
}

func (w *removalWatch) Write(p []byte) (int, error) {
	w.line = append(w.line, p...)
	for {
		line, rest, whole := bytes.Cut(w.line, []byte("\n"))
		if !whole {
			return os.Stderr.Write(p)
		}
		w.line = rest
		if bytes.Contains(line, []byte(`"msg":"server error"`)) && bytes.Contains(line, []byte("permanently removed from the cluster")) {
			logrus.Info("This node has been removed from the cluster - please restart k3s to rejoin the cluster")
			if err := layout.Write(w.tombstone, nil, 0o600); err != nil {
				return 0, err
			}
		}
	}
}
