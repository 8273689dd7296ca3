package ociarchive

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

func read(data []byte, arch string) ([]Image, error) {
	return Read(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), arch)
}

func write(images []Image) []byte {
	var out bytes.Buffer
	world.Must(0, Write(&out, images))
	return out.Bytes()
}

func dockerSave(t *testing.T, images map[string]v1.Image) []byte {
	path := filepath.Join(t.TempDir(), "saved.tar")
	world.Save(path, images)
	return world.Must(os.ReadFile(path))
}

// legacySave is what Docker before 25 saves: plain layers, a repeated one as a link.
func legacySave(arch string, layer []byte, tags ...string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, file := range []struct {
		name string
		data []byte
	}{
		{"a/layer.tar", layer},
		{"config.json", world.Must(world.Image(arch, "twice", "twice").RawConfigFile())},
		{dockerManifestFile, world.Must(json.Marshal([]savedImage{{"config.json", tags, []string{"a/layer.tar", "b/layer.tar"}}}))},
	} {
		world.Must(0, writer{archive: archive}.addBytes(file.name, file.data))
	}
	world.Must(0, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "b/layer.tar", Linkname: "../a/layer.tar"}))
	world.Must(0, archive.Close())
	return out.Bytes()
}

func ociSave(t *testing.T, index v1.ImageIndex, annotations map[string]string) []byte {
	dir := t.TempDir()
	world.Must(0, world.Must(layout.Write(dir, empty.Index)).AppendIndex(index, layout.WithAnnotations(annotations)))
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	world.Must(0, archive.AddFS(os.DirFS(dir)))
	world.Must(0, archive.Close())
	return out.Bytes()
}

func named(name string) map[string]string { return map[string]string{ocispec.AnnotationRefName: name} }

// mixedImages comes from every kind of archive. Two of the images share a layer.
func mixedImages(t *testing.T, arch string) (images []Image, ids map[string]string) {
	id := func(files ...string) string { return world.Must(world.Image(arch, files...).ConfigName()).String() }
	for _, data := range [][]byte{
		dockerSave(t, map[string]v1.Image{"busybox:1": world.Image(arch, "base", "shell")}),
		legacySave(arch, world.Layer("twice"), "lab.test/old:1", "lab.test:5000/old:2"),
		ociSave(t, world.Index("base", "pause"), named("registry.k8s.io/pause:3.10")),
	} {
		found, err := read(data, arch)
		if err != nil {
			t.Fatal(err)
		}
		images = append(images, found...)
	}
	return images, map[string]string{
		"docker.io/library/busybox:1": id("base", "shell"),
		"lab.test/old:1":              id("twice", "twice"),
		"lab.test:5000/old:2":         id("twice", "twice"),
		"registry.k8s.io/pause:3.10":  id("base", "pause"),
	}
}

func TestRoundTrip(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		images, ids := mixedImages(t, arch)
		data := write(images)
		again, err := read(data, arch)
		if err != nil || len(again) != len(ids) {
			t.Fatalf("read %d images, error %v", len(again), err)
		}
		for i, image := range again {
			if image.ID() != ids[image.Name] || image.Digest() != images[i].Digest() {
				t.Errorf("%s has ID %s and digest %s", image.Name, image.ID(), image.Digest())
			}
		}
		if !bytes.Equal(write(again), data) {
			t.Error("the archive changed on its way through")
		}

		entries := 0
		for r := tar.NewReader(bytes.NewReader(data)); ; entries++ {
			if _, err := r.Next(); err != nil {
				break
			}
		}
		if want := 2 + 3 + 3 + 4; entries != want { // layout and index, manifests, configs, layers
			t.Errorf("%d entries, want %d", entries, want)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	deep := world.Index("file")
	for range maxIndexDepth {
		deep = mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: deep})
	}
	armOnly := mutate.RemoveManifests(world.Index("file"), func(d v1.Descriptor) bool { return d.Platform.Architecture == "amd64" })
	good := legacySave("amd64", world.Layer("twice"), "a:1")
	for want, data := range map[string][]byte{
		"uncompressed tar":                 []byte(strings.Repeat("text", 200)),
		"unexpected EOF":                   good[:1000],
		"neither an OCI layout":            world.Layer("file"),
		"has no name":                      legacySave("amd64", world.Layer("twice")),
		"a bare tag":                       ociSave(t, world.Index("file"), named("latest")),
		"not an image name":                legacySave("amd64", world.Layer("twice"), "Not A Name"),
		"for linux/arm64, not linux/amd64": legacySave("arm64", world.Layer("twice"), "a:1"),
		"no image for linux/amd64":         ociSave(t, armOnly, named("a:1")),
		"layer 1 is damaged":               legacySave("amd64", world.Layer("other"), "a:1"),
		"deeper than the limit of 4":       ociSave(t, deep, named("a:1")),
	} {
		_, err := read(data, "amd64")
		world.WantError(t, err, want)
	}
}

func TestWriteChecksEveryBlob(t *testing.T) {
	data := write(world.Must(read(legacySave("amd64", world.Layer("twice"), "a:1"), "amd64")))
	data[bytes.LastIndex(data, []byte("twice"))] = 'T'
	world.WantError(t, Write(io.Discard, world.Must(read(data, "amd64"))), "docker.io/library/a:1", "is damaged")
}

func TestIndexChoiceSkipsAttestationsAndVariants(t *testing.T) {
	var index v1.ImageIndex = empty.Index
	platforms := []string{"unknown/unknown", "windows/amd64", "linux/amd64/v3", "linux/amd64"}
	for i, platform := range platforms {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: world.Image("amd64", fmt.Sprint(i)), Descriptor: v1.Descriptor{Platform: world.Must(v1.ParsePlatform(platform))},
		})
	}
	images := world.Must(read(ociSave(t, index, map[string]string{annotationImageName: "a:1", ocispec.AnnotationRefName: "1"}), "amd64"))
	want := world.Must(world.Image("amd64", fmt.Sprint(slices.Index(platforms, "linux/amd64"))).ConfigName())
	if images[0].ID() != want.String() {
		t.Errorf("chose %s, want %s", images[0].ID(), want)
	}
}
