// Package kube is what kubetend does through the Kubernetes API, whichever
// distribution serves it.
package kube

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubetend/kubetend/internal/pki"
	"github.com/kubetend/kubetend/internal/problem"
)

// StaleKubeconfig is the code of a kubeconfig that the current CA did not make.
const StaleKubeconfig problem.Code = "stale-kubeconfig"

// requestTimeout bounds each call that has no shorter deadline.
const requestTimeout = 30 * time.Second

// Access says how a distribution lets its administrator in.
type Access struct {
	Kubeconfig string // the admin kubeconfig's path
	CA         string // the path of the cluster's CA certificate
	Server     string // the URL of this node's API server
}

// Client hands out clients made from the kubeconfig as it is now. The zero
// value is ready for use.
type Client struct {
	mu             sync.Mutex
	server         string
	kubeconfig, ca []byte
	current        *Connection
}

// Connection is a client of one API server, with one set of credentials.
type Connection struct {
	kubernetes.Interface
	// HTTP presents the same credentials to any path.
	HTTP *http.Client
}

// Get returns a connection, which is new if the files have changed. It refuses
// credentials that the current CA did not sign.
func (c *Client) Get(access Access) (*Connection, error) {
	kubeconfig, err := os.ReadFile(access.Kubeconfig)
	if err != nil {
		return nil, stale(access, err)
	}
	ca, err := os.ReadFile(access.CA)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		if c.server == access.Server && bytes.Equal(c.kubeconfig, kubeconfig) && bytes.Equal(c.ca, ca) {
			return c.current, nil
		}
		c.current.HTTP.CloseIdleConnections()
	}
	c.server, c.kubeconfig, c.ca = access.Server, kubeconfig, ca
	if c.current, err = connect(access.Server, kubeconfig, ca); err != nil {
		return nil, stale(access, err)
	}
	return c.current, nil
}

func connect(server string, kubeconfig, ca []byte) (*Connection, error) {
	parsed, err := pki.ParseKubeconfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := parsed.Pair().ClientTLS(ca)
	if err != nil {
		return nil, err
	}
	// The transport names no proxy, and speaks HTTP/1.1 so that a connection to
	// a dead server fails one request instead of all that follow.
	client := &http.Client{Timeout: requestTimeout, Transport: &http.Transport{
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 4,
		IdleConnTimeout:     time.Minute,
	}}
	clientset, err := kubernetes.NewForConfigAndClient(&rest.Config{Host: server, QPS: -1, WarningHandler: rest.NoWarnings{}}, client)
	if err != nil {
		return nil, err
	}
	return &Connection{clientset, client}, nil
}

func stale(access Access, err error) error {
	return &problem.Problem{
		Code: StaleKubeconfig, Severity: problem.Error,
		Message:  access.Kubeconfig + " holds no credentials of this cluster",
		Evidence: err.Error(),
		Remedy:   "kubetend replaces it by itself; 'kubetend up' does so at once",
	}
}
