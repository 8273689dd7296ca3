package world

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/kubetend/kubetend/internal/config"
)

// The credentials that a Registry asks for.
const (
	Username = "reader"
	Password = "open-sesame"
)

// Layer returns an uncompressed layer with one file.
func Layer(file string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	Must(0, archive.WriteHeader(&tar.Header{Name: file, Size: int64(len(file)), Mode: 0o644}))
	Must(archive.Write([]byte(file)))
	Must(0, archive.Close())
	return out.Bytes()
}

// Image returns an image with Docker's media types and a layer for each file.
func Image(arch string, files ...string) v1.Image {
	image := Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}}))
	for _, file := range files {
		layer := Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(Layer(file))), nil }))
		image = Must(mutate.AppendLayers(image, layer))
	}
	return image
}

// Index returns such an image for each architecture.
func Index(files ...string) v1.ImageIndex {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, arch := range []string{"arm64", "amd64"} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: Image(arch, files...), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index
}

// Save writes images by name as docker save would.
func Save(path string, images map[string]v1.Image) {
	tagged := map[name.Tag]v1.Image{}
	for ref, image := range images {
		tagged[Must(name.NewTag(ref))] = image
	}
	Must(0, tarball.MultiWriteToFile(path, tagged))
}

// Registry is a registry that demands a password.
type Registry struct{ *httptest.Server }

// NewRegistry starts an empty registry.
func NewRegistry(t testing.TB) Registry {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != Username || password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return Registry{server}
}

// Push stores an image or an index under a name without a host.
func (r Registry) Push(ref string, image remote.Taggable) {
	tag := Must(name.NewTag(r.Listener.Addr().String() + "/" + ref))
	Must(0, remote.Push(tag, image, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
}

// Mirror is the registry as a config names it.
func (r Registry) Mirror() config.Mirror {
	return config.Mirror{URL: r.URL, Access: config.Access{Username: Username, Password: Password}}
}

// Wall is a proxy that refuses everything, so that nothing leaves this machine.
type Wall struct {
	URL  string
	Hits atomic.Int32
}

// NewWall starts a Wall.
func NewWall(t testing.TB) *Wall {
	wall := &Wall{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		wall.Hits.Add(1)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(server.Close)
	wall.URL = server.URL
	return wall
}

// Config returns a config whose every request to another host meets the wall.
func (w *Wall) Config() config.Config {
	cfg := config.Default()
	cfg.Proxy = config.Proxy{HTTP: config.Secret(w.URL), HTTPS: config.Secret(w.URL)}
	cfg.Registries = map[string]config.Registry{}
	return cfg
}
