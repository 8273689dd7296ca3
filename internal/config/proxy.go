package config

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// ProxyEnv returns the proxy variables for a child, in upper and lower case, or nil if no
// proxy is configured. The cluster's own addresses, and those in direct, bypass the proxy.
func (c Config) ProxyEnv(direct ...string) []string {
	if !c.hasProxy() {
		return nil
	}
	var env []string
	for _, v := range []struct{ name, value string }{
		{"HTTP_PROXY", string(c.Proxy.HTTP)},
		{"HTTPS_PROXY", string(c.Proxy.HTTPS)},
		{"NO_PROXY", c.NoProxy(direct...)},
	} {
		if v.value != "" {
			env = append(env, v.name+"="+v.value, strings.ToLower(v.name)+"="+v.value)
		}
	}
	return env
}

// Transport returns a new transport for downloads. It uses the configured proxy,
// else that of the process's environment.
func (c Config) Transport() *http.Transport {
	proxy := httpproxy.FromEnvironment()
	if c.hasProxy() {
		proxy = &httpproxy.Config{HTTPProxy: string(c.Proxy.HTTP), HTTPSProxy: string(c.Proxy.HTTPS), NoProxy: c.NoProxy()}
	}
	proxyFor := proxy.ProxyFunc()
	return &http.Transport{
		Proxy:                 func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
		DialContext:           (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: time.Minute,
		IdleConnTimeout:       90 * time.Second,
		ForceAttemptHTTP2:     true,
	}
}

func (c Config) hasProxy() bool { return c.Proxy.HTTP != "" || c.Proxy.HTTPS != "" }

// NoProxy lists what bypasses the proxy, with commas between.
func (c Config) NoProxy(direct ...string) string {
	entries := slices.Concat(c.Proxy.NoProxy, []string{"localhost", "127.0.0.1", "::1"})
	for _, cidr := range slices.Concat(c.Network.PodCIDRs, c.Network.ServiceCIDRs) {
		entries = append(entries, cidr.String())
	}
	if c.Proxy.Anchor.IsValid() {
		entries = append(entries, "169.254.0.0/16")
	}
	entries = append(entries, ".svc", "."+c.Network.DNSDomain)
	if host, _, err := net.SplitHostPort(c.API.Endpoint); err == nil {
		entries = append(entries, host)
	}
	var unique []string
	for _, entry := range append(entries, direct...) {
		if entry != "" && !slices.Contains(unique, entry) {
			unique = append(unique, entry)
		}
	}
	return strings.Join(unique, ",")
}

// ForPods returns the URL at which pods reach the proxy for HTTPS, or nil unless
// there is an anchor.
func (p Proxy) ForPods() *url.URL {
	u, err := url.Parse(string(p.HTTPS))
	if err != nil || u.Host == "" || !p.Anchor.IsValid() {
		return nil
	}
	if host := u.Hostname(); host == "localhost" || net.ParseIP(host).IsLoopback() {
		u.Host = strings.TrimSuffix(net.JoinHostPort(p.Anchor.String(), u.Port()), ":")
	}
	return u
}
