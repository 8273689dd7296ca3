// Package etcd looks after the membership of the cluster's datastore.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/engine/health"
)

// How long a member may take to answer a question, and to agree on a change.
const (
	askTimeout    = 2 * time.Second
	changeTimeout = 10 * time.Second
)

// Access describes a node's own member, and its credentials for all members.
type Access struct {
	CA, Cert, Key string // paths
	// Local is the member's client URL for this host, and URL that for others.
	Local, URL string
	PeerURL    string
	MetricsURL string
	DataDir    string
	// Scratch is where a rebuild is prepared, if not within DataDir.
	Scratch string
	// Election is the longest that the voters need to choose a leader, if they can.
	Election time.Duration
	// Tagged means that each member's name is its node's, a hyphen and a tag.
	Tagged bool
	// Network, if set, takes the place of the host's network and credentials.
	Network Network
}

// Network connects to members. Its RoundTripper serves requests to their metrics URLs.
type Network interface {
	Dial(url string) (*clientv3.Client, error)
	http.RoundTripper
}

// metrics returns a client for MetricsURL.
func (a Access) metrics() *http.Client {
	if a.Network != nil {
		return &http.Client{Transport: a.Network}
	}
	return health.NewClient(nil)
}

// Exists reports whether the node has a member. The zero value stands for none.
func (a Access) Exists() bool { return a.Local != "" }

// Client asks members one by one, so that it always knows who answered.
type Client struct {
	access Access
	mu     sync.Mutex
	open   map[string]*clientv3.Client
}

// NewClient returns a client that connects when it is first used.
func NewClient(access Access) *Client {
	return &Client{access: access, open: map[string]*clientv3.Client{}}
}

// Close ends the connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for url, member := range c.open {
		member.Close()
		delete(c.open, url)
	}
}

// call uses one member. A connection that fails is dropped, so that the next
// call neither waits out a back-off nor presents old credentials.
func (c *Client) call(ctx context.Context, url string, timeout time.Duration, do func(context.Context, *clientv3.Client) error) error {
	member, err := c.connect(url)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err = do(ctx, member); err == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, url)
	member.Close()
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("etcd at %s gave no answer within %s", url, timeout)
	}
	return fmt.Errorf("etcd at %s: %w", url, err)
}

func (c *Client) connect(url string) (*clientv3.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if member := c.open[url]; member != nil {
		return member, nil
	}
	member, err := c.access.dial(url)
	if err == nil {
		c.open[url] = member
	}
	return member, err
}

func (a Access) dial(url string) (*clientv3.Client, error) {
	if a.Network != nil {
		return a.Network.Dial(url)
	}
	ca, errCA := os.ReadFile(a.CA)
	cert, errCert := os.ReadFile(a.Cert)
	key, errKey := os.ReadFile(a.Key)
	if err := errors.Join(errCA, errCert, errKey); err != nil {
		return nil, fmt.Errorf("read the credentials for etcd: %w", err)
	}
	tlsConfig, err := pki.Pair{Cert: cert, Key: key}.ClientTLS(ca)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", a.Cert, err)
	}
	member, err := clientv3.New(clientv3.Config{
		Endpoints: []string{url}, TLS: tlsConfig, Logger: zap.NewNop(),
		MaxUnaryRetries: 1, DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	})
	if err != nil {
		return nil, fmt.Errorf("connect to etcd at %s: %w", url, err)
	}
	member.Maintenance = directStatus{member.Maintenance, etcdserverpb.NewMaintenanceClient(member.ActiveConnection())}
	return member, nil
}

// directStatus gets the status over the open connection, and fails at once if the member refuses it.
// The etcd client's Status would open a second connection each time, and wait for it.
type directStatus struct {
	clientv3.Maintenance
	remote etcdserverpb.MaintenanceClient
}

func (d directStatus) Status(ctx context.Context, _ string) (*clientv3.StatusResponse, error) {
	status, err := d.remote.Status(ctx, &etcdserverpb.StatusRequest{})
	return (*clientv3.StatusResponse)(status), err
}
