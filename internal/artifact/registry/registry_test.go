package registry

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/config"
)

func withMirrors(wall *world.Wall, host string, mirrors ...config.Mirror) *Client {
	cfg := wall.Config()
	cfg.Registries[host] = config.Registry{Mirrors: mirrors}
	return world.Must(New(cfg))
}

func TestMirrorsComeFirstInOrder(t *testing.T) {
	wall, bare, stocked := world.NewWall(t), world.NewRegistry(t), world.NewRegistry(t)
	stocked.Push("library/busybox:latest", world.Index("shell"))
	stranger := stocked.Mirror()
	stranger.URL, stranger.Password = world.NewRegistry(t).URL, "wrong-password"
	c := withMirrors(wall, "docker.io", bare.Mirror(), stranger, stocked.Mirror())

	pinned := "busybox:any@" + world.Must(world.Index("shell").Digest()).String()
	for _, ref := range []string{"busybox", pinned} {
		if err := c.Pullable(t.Context(), ref); err != nil || wall.Hits.Load() != 0 {
			t.Errorf("%s: %v, after %d requests to the registry itself", ref, err, wall.Hits.Load())
		}
	}

	text := world.WantError(t, c.Pullable(t.Context(), "busybox:none"), "docker.io/library/busybox:none",
		bare.URL+": answered 404", stranger.URL+": answered 401", stocked.URL+": answered 404", "https://registry-1.docker.io: the proxy answered 403")
	if strings.Contains(text, world.Password) || strings.Contains(text, "wrong-password") {
		t.Errorf("a password shows: %s", text)
	}
	world.WantError(t, c.Pullable(t.Context(), "elsewhere.test/a:1"), "https://elsewhere.test: the proxy answered 403")
	world.WantError(t, c.Pullable(t.Context(), "Not A Name"), "not an image name")
}

func TestRegistryOnThisMachineMayBePlain(t *testing.T) {
	r := world.NewRegistry(t)
	r.Push("a:1", world.Image("amd64", "file"))
	host, cfg := r.Listener.Addr().String(), world.NewWall(t).Config()
	cfg.Registries[host] = config.Registry{Access: r.Mirror().Access}
	if err := world.Must(New(cfg)).Pullable(t.Context(), host+"/a:1"); err != nil {
		t.Error(err)
	}
}

func TestMirrorWithAuthorityPathAndTokens(t *testing.T) {
	wall, r := world.NewWall(t), world.NewRegistry(t)
	r.Push("a:1", world.Image("amd64", "file"))
	mux := http.NewServeMux()
	mux.HandleFunc("/token", func(w http.ResponseWriter, req *http.Request) {
		if _, password, _ := req.BasicAuth(); password == world.Password {
			fmt.Fprint(w, `{"token":"granted"}`)
		}
	})
	mux.HandleFunc("/cache/v2/", func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer granted" || req.URL.Query().Get("ns") != "up.test" {
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+req.Host+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		req.SetBasicAuth(world.Username, world.Password)
		http.StripPrefix("/cache", r.Config.Handler).ServeHTTP(w, req)
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	world.Must(0, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))

	untrusted := config.Mirror{URL: server.URL + "/cache/v2/", Access: r.Mirror().Access}
	world.WantError(t, withMirrors(wall, "up.test", untrusted).Pullable(t.Context(), "up.test/a:1"), "unknown authority")
	trusted, unchecked := untrusted, untrusted
	trusted.CAFile, unchecked.InsecureSkipVerify = caFile, true
	for _, mirror := range []config.Mirror{trusted, unchecked} {
		if err := withMirrors(wall, "up.test", mirror).Pullable(t.Context(), "up.test/a:1"); err != nil {
			t.Error(err)
		}
	}

	cfg := wall.Config()
	cfg.Registries["up.test"] = config.Registry{Access: config.Access{CAFile: "registry.go"}}
	_, err := New(cfg)
	world.WantError(t, err, "up.test", "no PEM certificate")
}

func TestHTTPSMirrorNeverFallsBackToPlain(t *testing.T) {
	r := world.NewRegistry(t)
	r.Push("a:1", world.Image("amd64", "file"))
	mirror := r.Mirror()
	mirror.URL = strings.Replace(mirror.URL, "http:", "https:", 1)
	world.WantError(t, withMirrors(world.NewWall(t), "up.test", mirror).Pullable(t.Context(), "up.test/a:1"), mirror.URL)
}

func TestSilentRegistryIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{base: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			t.Cleanup(func() { _ = far.Close() })
			return near, nil
		}}}
		world.WantError(t, c.Pullable(t.Context(), "up.test/a:1"), "https://up.test: no answer within 8s")
	})
}

func TestPullSurvivesDroppedConnections(t *testing.T) {
	r, want := world.NewRegistry(t), world.Image("arm64", "file")
	r.Push("a:1", world.Index("file"))
	layer := world.Must(world.Must(want.Layers())[0].Digest()).String()
	var drops atomic.Int32
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasSuffix(req.URL.Path, layer) || drops.Add(-1) < 0 {
			r.Config.Handler.ServeHTTP(w, req)
			return
		}
		answer := httptest.NewRecorder()
		r.Config.Handler.ServeHTTP(answer, req)
		w.Header().Set("Content-Length", fmt.Sprint(answer.Body.Len()))
		_, _ = w.Write(answer.Body.Bytes()[:20])
	}))
	defer flaky.Close()
	c := withMirrors(world.NewWall(t), "up.test", config.Mirror{URL: flaky.URL, Access: r.Mirror().Access})

	image, err := c.Image(t.Context(), "up.test/a:1", "arm64")
	if err != nil || image.Name != "up.test/a:1" || image.ID() != world.Must(want.ConfigName()).String() {
		t.Fatalf("got %s with ID %s, error %v", image.Name, image.ID(), err)
	}
	drops.Store(maxReopens)
	if err := ociarchive.Write(io.Discard, []ociarchive.Image{image}); err != nil {
		t.Error(err)
	}
	drops.Store(1000)
	world.WantError(t, ociarchive.Write(io.Discard, []ociarchive.Image{image}), layer, "unexpected EOF")
}
