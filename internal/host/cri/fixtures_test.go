package cri

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/google/go-containerregistry/pkg/name"
	ggcrregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/image-spec/identity"
)

// file is the one file of a layer.
type file struct{ name, content string }

func newImage(tb testing.TB, files ...file) v1.Image {
	tb.Helper()
	blank := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(blank, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/busybox", "sleep", "600"}},
	})
	must(tb, err)
	for _, f := range files {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		must(tb, w.WriteHeader(&tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.content))}))
		_, err := io.WriteString(w, f.content)
		must(tb, errors.Join(err, w.Close()))
		image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
		must(tb, err)
	}
	return image
}

func archiveOf(tb testing.TB, byName map[string]v1.Image) Images {
	tb.Helper()
	dir := tb.TempDir()
	path, err := layout.Write(dir, empty.Index)
	must(tb, err)
	want := Images{Archive: filepath.Join(tb.TempDir(), "images.tar"), Archived: slices.Sorted(maps.Keys(byName))}
	for _, name := range want.Archived {
		must(tb, path.AppendImage(byName[name], layout.WithAnnotations(map[string]string{images.AnnotationImageName: name})))
	}
	out, err := os.Create(want.Archive)
	must(tb, err)
	w := tar.NewWriter(out)
	must(tb, errors.Join(w.AddFS(os.DirFS(dir)), w.Close(), out.Close()))
	return want
}

// registryOf returns a registry that holds images by repository and tag.
func registryOf(tb testing.TB, byName map[string]v1.Image) http.Handler {
	tb.Helper()
	handler := ggcrregistry.New(ggcrregistry.Logger(log.New(io.Discard, "", 0)))
	server := serve(tb, handler)
	for tag, image := range byName {
		ref, err := name.ParseReference(server + "/" + tag)
		must(tb, err)
		must(tb, remote.Write(ref, image))
	}
	return handler
}

// serve returns the address on loopback at which handler answers.
func serve(tb testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	tb.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// holds checks the files that a container of this image would see.
func (m *machine) holds(name string, files ...file) error {
	image, err := m.native.GetImage(m.ctx, name)
	if err != nil {
		return err
	}
	layers, err := image.RootFS(m.ctx)
	if err != nil {
		return err
	}
	ctx, release, err := m.native.WithLease(m.ctx)
	if err != nil {
		return err
	}
	mounts, err := m.native.SnapshotService("overlayfs").View(ctx, rand.Text(), identity.ChainID(layers).String())
	if err == nil {
		err = mount.WithTempMount(ctx, mounts, func(root string) error {
			for _, f := range files {
				if data, err := os.ReadFile(filepath.Join(root, f.name)); err != nil || string(data) != f.content {
					return errors.Join(fmt.Errorf("%s of %s holds %.40q", f.name, name, data), err)
				}
			}
			return nil
		})
	}
	return errors.Join(err, release(ctx))
}

// pins returns every name that containerd has, and whether it is pinned.
func (m *machine) pins() map[string]bool {
	m.tb.Helper()
	all, err := m.native.ImageService().List(m.ctx)
	must(m.tb, err)
	pins := make(map[string]bool)
	for _, image := range all {
		pins[image.Name] = image.Labels["io.cri-containerd.pinned"] == "pinned"
	}
	return pins
}
