package cri

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubetend/kubetend/internal/config"
)

const user, password = "robot", "p'a\"s\\s: #wörd"

func loggedIn(r *http.Request) bool {
	u, p, _ := r.BasicAuth()
	return u == user && p == password || r.PostFormValue("username") == user && r.PostFormValue("password") == password
}

func basicAuth(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !loggedIn(r) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func tokenAuth(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && loggedIn(r):
			fmt.Fprint(w, `{"token": "granted", "access_token": "granted"}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			next.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func TestPullWithRegistrySettings(t *testing.T) {
	m := newMachine(t)
	registry := registryOf(t, map[string]v1.Image{"app:1": newImage(t, app()), "project/app:1": newImage(t, app())})
	serveTLS := func(handler http.Handler) *httptest.Server {
		server := httptest.NewTLSServer(handler)
		t.Cleanup(server.Close)
		return server
	}
	token, origin := serveTLS(tokenAuth(registry)), serveTLS(basicAuth(registry))
	write(t, "/run/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: token.Certificate().Raw})))

	var asked, given atomic.Int32
	stranger := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		if r.Header.Get("Authorization") != "" {
			given.Add(1)
		}
		basicAuth(registry).ServeHTTP(w, r)
	}))

	login := config.Access{Username: user, Password: password}
	trusted, unchecked := login, login
	trusted.CAFile, unchecked.InsecureSkipVerify = "/run/ca.pem", true
	originHost := origin.Listener.Addr().String()
	m.settings.Config.Registries = map[string]config.Registry{
		// In sorted order the second mirror would come first.
		"basic.test": {Access: login, Mirrors: []config.Mirror{
			{URL: "http://" + strings.Replace(stranger, "127.0.0.1", "localhost", 1)},
			{URL: "http://" + serve(t, basicAuth(registry)), Access: login},
		}},
		"token.test":     {Mirrors: []config.Mirror{{URL: token.URL, Access: trusted}}},
		"unchecked.test": {Mirrors: []config.Mirror{{URL: origin.URL + "/v2/project", Access: unchecked}}},
		originHost:       {Access: trusted},
	}
	m.settings.SandboxImage = "token.test/app:1"
	m.start()

	for _, host := range []string{"token.test", "basic.test", "unchecked.test", originHost} {
		must(t, m.EnsureImages(m.ctx, Images{Required: []string{host + "/app:1"}}))
		must(t, m.holds(host+"/app:1", app()))
	}
	if asked.Load() == 0 || given.Load() > 0 {
		t.Errorf("the first mirror got %d requests, %d with a login that is not its own", asked.Load(), given.Load())
	}
	if strings.Contains(read(t, m.log), base64.StdEncoding.EncodeToString([]byte(user+":"+password))) {
		t.Error("containerd logged the login")
	}
}

func TestPullThroughProxy(t *testing.T) {
	m := newMachine(t)
	// A proxy gets whole URLs, which the registry serves as if they were its own.
	m.settings.Config.Proxy.HTTP = config.Secret("http://" + serve(t, registryOf(t, map[string]v1.Image{"app:1": newImage(t, app())})))
	m.settings.Config.Registries = map[string]config.Registry{"registry.test": {Mirrors: []config.Mirror{{URL: "http://mirror.test"}}}}
	m.settings.SandboxImage = appImage
	m.start()
	must(t, m.EnsureImages(m.ctx, Images{Required: []string{appImage}}))
	must(t, m.holds(appImage, app()))
}

func TestPullFailures(t *testing.T) {
	m := newMachine(t)
	registry := registryOf(t, map[string]v1.Image{"app:1": newImage(t, app())})
	var recovered atomic.Bool
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !recovered.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	m.settings.SandboxImage = server + "/app:1"
	m.start()

	must(t, m.EnsureImages(m.ctx, Images{
		Required: []string{server + "/app:1"},
		Progress: func(message string) { recovered.Store(strings.Contains(message, "attempt 2")) },
	}))
	p := wantProblem(t, m.EnsureImages(m.ctx, Images{Required: []string{server + "/absent:1"}}), CodeImagePull)
	if !strings.Contains(p.Message, "absent:1") || !strings.Contains(p.Evidence, "not found") {
		t.Errorf("problem = %#v", p)
	}
	m.wantNoLeases()
}
