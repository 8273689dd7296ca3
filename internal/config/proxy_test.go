package config

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

const proxied = head + `proxy: {https: "http://me:pw@proxy.example:3128", noProxy: [.corp.example, localhost]}
api: {endpoint: "api.example:6443"}`

func TestProxyEnv(t *testing.T) {
	if env := Default().ProxyEnv("192.0.2.1"); env != nil {
		t.Errorf("without a proxy got %q", env)
	}
	const direct = ".corp.example,localhost,127.0.0.1,::1,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local,api.example,192.0.2.1"
	want := []string{
		"HTTPS_PROXY=http://me:pw@proxy.example:3128", "https_proxy=http://me:pw@proxy.example:3128",
		"NO_PROXY=" + direct, "no_proxy=" + direct,
	}
	if got := mustParse(t, proxied).ProxyEnv("192.0.2.1", ""); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestTransportChoosesProxy(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://environment.example")
	t.Setenv("https_proxy", "http://environment.example")
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	c := mustParse(t, proxied)
	for _, tc := range []struct {
		config    Config
		url, want string
	}{
		{Default(), "https://files.example", "http://environment.example"},
		{c, "https://files.example", "http://me:pw@proxy.example:3128"},
		{c, "http://files.example", "<nil>"},
		{c, "https://files.corp.example", "<nil>"},
		{c, "https://10.96.0.1", "<nil>"},
		{c, "https://api.example:6443", "<nil>"},
	} {
		got, err := tc.config.Transport().Proxy(httptest.NewRequestWithContext(t.Context(), http.MethodGet, tc.url, nil))
		if err != nil || fmt.Sprint(got) != tc.want {
			t.Errorf("%s goes through %v (%v), want %s", tc.url, got, err, tc.want)
		}
	}
}
