// Package kube is what kubetend does through the Kubernetes API, whichever
// distribution serves it.
package kube

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	kubetransport "k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// StaleKubeconfig is the problem code for a kubeconfig that the current CA did not sign.
const StaleKubeconfig problem.Code = "stale-kubeconfig"

const (
	// requestTimeout bounds each call that has no shorter deadline.
	requestTimeout = 30 * time.Second
	dialTimeout    = 5 * time.Second
)

// Access has the address and credentials with which kubetend reaches a distribution's API.
type Access struct {
	Kubeconfig string // its path
	CA         string // the path of the cluster's CA certificate
	// ClientCA is the path of the CA that signs client certificates, if it differs from CA.
	ClientCA string
	Server   string // the URL at which this node reaches the API
	// Pair is the file with the certificate and its key, unless the kubeconfig holds them.
	Pair string
	// Key is the file with the key, if Pair has only the certificate.
	Key string
}

// Connections hands out connections made from the credentials as they are now.
type Connections interface {
	Get(Access) (*Connection, error)
}

// Client implements [Connections] with the host's files and network. The
// zero value is ready for use.
type Client struct {
	// OnDelete, if set, is told of each object that a connection has deleted or evicted.
	OnDelete func(message string)

	mu          sync.Mutex
	credentials []byte
	byServer    map[string]*Connection
}

// Connection is a client of one API server, with one set of credentials.
type Connection struct {
	API
	// URL is the server's.
	URL string
	// HTTP presents the same credentials to any path.
	HTTP *http.Client
	// Streams is for watches of core objects, and has no timeout.
	Streams rest.Interface
	// Objects is for any kind, and ObjectStreams for watching them.
	Objects, ObjectStreams dynamic.Interface
	// Metadata is for the names and versions of any kind.
	Metadata metadata.Interface
}

// Close closes the idle connections.
func (c *Connection) Close() { c.HTTP.CloseIdleConnections() }

// Get returns a connection, which is new if the files have changed. It refuses
// credentials that the current CA did not sign.
func (c *Client) Get(access Access) (*Connection, error) {
	secret, err := os.ReadFile(cmp.Or(access.Pair, access.Kubeconfig))
	if err == nil && access.Key != "" {
		var key []byte
		key, err = os.ReadFile(access.Key)
		secret = slices.Concat(secret, key)
	}
	if err != nil {
		return nil, stale(access, err)
	}
	ca, err := os.ReadFile(access.CA)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}

	signer := ca
	if access.ClientCA != "" {
		if signer, err = os.ReadFile(access.ClientCA); err != nil {
			return nil, fmt.Errorf("read the cluster's CA: %w", err)
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if credentials := slices.Concat(secret, ca, signer); !bytes.Equal(c.credentials, credentials) {
		for _, old := range c.byServer {
			old.Close()
		}
		c.credentials, c.byServer = credentials, map[string]*Connection{}
	}
	if c.byServer[access.Server] == nil {
		connection, err := connect(access, secret, signer, ca)
		if err != nil {
			return nil, stale(access, err)
		}
		if c.OnDelete != nil {
			connection.HTTP.Transport = deletionLog{connection.HTTP.Transport, c.OnDelete}
		}
		c.byServer[access.Server] = connection
	}
	return c.byServer[access.Server], nil
}

func connect(access Access, secret, signer, ca []byte) (*Connection, error) {
	pair := pki.Pair{Cert: secret, Key: secret}
	if access.Pair == "" {
		parsed, err := pki.ParseKubeconfig(secret)
		if err != nil {
			return nil, err
		}
		pair = parsed.Pair()
	}
	tlsConfig, err := pair.ClientTLS(signer)
	if err == nil {
		tlsConfig.RootCAs, err = cert.NewPoolFromBytes(ca)
	}
	if err != nil {
		return nil, err
	}
	return Dial(access.Server, tlsConfig, "")
}

// Dial returns a connection that presents the bearer token, if there is one.
func Dial(server string, tlsConfig *tls.Config, bearer string) (*Connection, error) {
	// The transport uses no proxy. It speaks HTTP/1.1, so that a connection to a dead server fails one
	// request instead of all that follow.
	var transport http.RoundTripper = &http.Transport{
		DialContext: (&net.Dialer{
			Timeout:         dialTimeout,
			KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 3},
		}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 4,
		IdleConnTimeout:     time.Minute,
	}
	if bearer != "" {
		transport = kubetransport.NewBearerAuthRoundTripper(bearer, transport)
	}
	return Over(server, transport)
}

// Over returns a connection whose requests go through a transport.
func Over(server string, transport http.RoundTripper) (*Connection, error) {
	config := &rest.Config{Host: server, QPS: -1, WarningHandler: rest.NoWarnings{}}
	client := &http.Client{Timeout: requestTimeout, Transport: transport}
	unbounded := &http.Client{Transport: transport}
	typed, err := newGroups(config, client)
	// The typed clients ask for protobuf by themselves. Decoding a Node from it takes a fraction of the time.
	compact := *config
	compact.ContentType = runtime.ContentTypeProtobuf
	streams, errStreams := corev1.NewForConfigAndClient(&compact, unbounded)
	objects, errObjects := dynamic.NewForConfigAndClient(config, client)
	objectStreams, errObjectStreams := dynamic.NewForConfigAndClient(config, unbounded)
	names, errNames := metadata.NewForConfigAndClient(config, client)
	if err := errors.Join(err, errStreams, errObjects, errObjectStreams, errNames); err != nil {
		return nil, err
	}
	return &Connection{typed, server, client, streams.RESTClient(), objects, objectStreams, names}, nil
}

func stale(access Access, err error) error {
	return &problem.Problem{
		Code: StaleKubeconfig, Severity: problem.Error,
		Message:  cmp.Or(access.Pair, access.Kubeconfig) + " holds no credentials of this cluster",
		Evidence: err.Error(),
		Remedy:   "kubetend replaces it by itself; 'kubetend up' does so at once",
	}
}

// Connect returns a connection with the node's current credentials.
type Connect func() (*Connection, error)

// Connector returns a function that calls Get.
func Connector(c Connections, access Access) Connect {
	return func() (*Connection, error) { return c.Get(access) }
}
