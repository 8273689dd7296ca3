package registry

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/config"
)

// endpoint is one server that may hold a registry's images. As a transport, it
// bends the library's requests to the server's scheme and path.
type endpoint struct {
	// url has no scheme if either will do. Its path is what precedes /v2.
	url url.URL
	// upstream is the registry that a mirror stands in for.
	upstream string

	registry name.Registry
	auth     authn.Authenticator
	next     http.RoundTripper
}

func ownEndpoint(base *http.Transport, host string, access config.Access) (*endpoint, error) {
	e := &endpoint{url: url.URL{Scheme: "https", Host: host}}
	switch hostname := e.url.Hostname(); {
	case host == "docker.io":
		e.url.Host = "registry-1.docker.io"
	case hostname == "localhost" || net.ParseIP(hostname).IsLoopback():
		// Like containerd, allow plain HTTP unasked only on this machine.
		e.url.Scheme = ""
	}
	return e, e.setUp(base, access)
}

func mirrorEndpoint(base *http.Transport, upstream string, mirror config.Mirror) (*endpoint, error) {
	u, err := url.Parse(mirror.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("its address is not an http or https URL")
	}
	prefix := strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v2")
	e := &endpoint{url: url.URL{Scheme: u.Scheme, Host: u.Host, Path: prefix}, upstream: upstream}
	return e, e.setUp(base, mirror.Access)
}

func (e *endpoint) setUp(base *http.Transport, access config.Access) (err error) {
	var options []name.Option
	if e.url.Scheme != "https" {
		options = append(options, name.Insecure)
	}
	if e.registry, err = name.NewRegistry(e.url.Host, options...); err != nil {
		return err
	}
	e.auth = authn.Anonymous
	if access.Username != "" || access.Password != "" {
		e.auth = &authn.Basic{Username: access.Username, Password: string(access.Password)}
	}
	transport := base.Clone()
	if transport.TLSClientConfig == nil {
		transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	transport.TLSClientConfig.InsecureSkipVerify = access.InsecureSkipVerify
	if access.CAFile != "" {
		if transport.TLSClientConfig.RootCAs, err = authorities(access.CAFile); err != nil {
			return err
		}
	}
	e.next = download.Guard(transport)
	return nil
}

// authorities keeps the system's: blobs and tokens often come from other hosts.
func authorities(caFile string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	return pool, nil
}

func (e *endpoint) String() string { return strings.TrimPrefix(e.url.String(), "//") }

// RoundTrip pins the scheme, as the library would fall back to plain HTTP, with
// credentials, for any private address.
func (e *endpoint) RoundTrip(req *http.Request) (*http.Response, error) {
	redirected := req.Response != nil
	if redirected || req.URL.Host != e.url.Host || !strings.HasPrefix(req.URL.Path, "/v2/") {
		return e.next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	if e.url.Scheme != "" {
		req.URL.Scheme = e.url.Scheme
	}
	req.URL.Path = e.url.Path + req.URL.Path
	if e.upstream != "" {
		// A mirror of several registries learns from this which one is meant.
		query := req.URL.Query()
		query.Set("ns", e.upstream)
		req.URL.RawQuery = query.Encode()
	}
	return e.next.RoundTrip(req)
}
