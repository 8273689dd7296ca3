package ociarchive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/containerd/containerd/v2/core/images"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pack(t *testing.T, files fs.FS) string {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "images.tar"))
	must(t, err)
	w := tar.NewWriter(out)
	must(t, errors.Join(w.AddFS(files), w.Close(), out.Close()))
	return out.Name()
}

func openIndex(t *testing.T, index v1.ImageIndex) *Archive {
	t.Helper()
	dir := t.TempDir()
	path, err := layout.Write(dir, empty.Index)
	must(t, err)
	must(t, path.AppendIndex(index, layout.WithAnnotations(map[string]string{images.AnnotationImageName: "app"})))
	archive, err := Open(pack(t, os.DirFS(dir)))
	must(t, err)
	t.Cleanup(func() { must(t, archive.Close()) })
	return archive
}

func builtFor(t *testing.T, arch string) mutate.IndexAddendum {
	t.Helper()
	image, err := random.Image(100, 2)
	must(t, err)
	return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
}

func TestExportPicksThisPlatform(t *testing.T) {
	native := builtFor(t, runtime.GOARCH)
	archive := openIndex(t, mutate.AppendManifests(empty.Index, builtFor(t, "mips"), native, builtFor(t, "sparc")))
	dir := t.TempDir()
	var exported bytes.Buffer
	must(t, archive.Export(archive.Images[0], &exported))
	untar := exec.Command("tar", "-x", "-f", "-", "-C", dir)
	untar.Stdin = &exported
	must(t, untar.Run())

	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	listed, err := index.IndexManifest()
	must(t, err)
	want, err := native.Add.Digest()
	must(t, err)
	if got := listed.Manifests; len(got) != 1 || got[0].Digest != want || got[0].Annotations[ocispec.AnnotationRefName] != "docker.io/library/app:latest" {
		t.Fatalf("exported %+v", got)
	}
	image, err := index.Image(want)
	must(t, err)
	must(t, validate.Image(image))
}

func TestOpenAndResolveRefusals(t *testing.T) {
	open := func(files fstest.MapFS) error {
		_, err := Open(pack(t, files))
		return err
	}
	resolve := func(index v1.ImageIndex) error {
		archive := openIndex(t, index)
		_, err := archive.Resolve(archive.Images[0])
		return err
	}
	deep := mutate.AppendManifests(empty.Index, builtFor(t, runtime.GOARCH))
	for range maxIndexDepth {
		deep = mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: deep})
	}
	claimed, large := digest.FromString("[]"), digest.FromString("large")
	archive, err := Open(pack(t, fstest.MapFS{
		"index.json":                        {Data: []byte("{}")},
		"blobs/sha256/" + claimed.Encoded(): {Data: []byte("{}")},
		"blobs/sha256/" + large.Encoded():   {Data: make([]byte, maxDocumentSize+1)},
	}))
	must(t, err)
	defer archive.Close()
	decode := func(d digest.Digest, size int64) error {
		return archive.Decode(ocispec.Descriptor{Digest: d, Size: size}, new(ocispec.Manifest))
	}
	_, errLarge := archive.Blob(ocispec.Descriptor{Digest: large, Size: maxDocumentSize + 1})

	for want, err := range map[string]error{
		`lacks "index.json"`: open(fstest.MapFS{}),
		"over the limit":     open(fstest.MapFS{"index.json": {Data: make([]byte, maxDocumentSize+1)}}),
		"no image for":       resolve(mutate.AppendManifests(empty.Index, builtFor(t, "mips"))),
		"nest deeper":        resolve(deep),
		"is damaged":         decode(claimed, 2),
		"2 bytes, not 3":     decode(claimed, 3),
		"is no layer":        errLarge,
		"lacks blob":         decode(digest.FromString("absent"), 2),
		"invalid checksum":   decode("sha256:../../index.json", 2),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
