package ociarchive

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

// FuzzRead varies the whole tar.
func FuzzRead(f *testing.F) {
	saved := legacySave("amd64", world.Layer("twice"), "a:1", "b:2")
	f.Add(saved)
	f.Add(write(world.Must(read(saved, "amd64"))))
	f.Fuzz(func(t *testing.T, data []byte) { checkCopy(t, data, bytes.Equal(data, saved)) })
}

// FuzzReadDocuments varies the documents of a layout. In each, @ stands for the
// digest and size of the next one and $ for those of a layer, so that a mutation
// is not stopped by them.
func FuzzReadDocuments(f *testing.F) {
	const (
		index  = `{"manifests":[{"mediaType":"application/vnd.oci.image.manifest.v1+json",@,"annotations":{"io.containerd.image.name":"a:1"}}]}`
		layer  = `{"mediaType":"application/vnd.oci.image.layer.v1.tar+gzip",$}`
		config = `{"os":"linux","architecture":"amd64","rootfs":{"diff_ids":["a","b"]}}`
	)
	for _, second := range []string{layer, `{$,"size":1}`, `{$,"size":-1}`, `{$,"digest":"sha256:../../x"}`} {
		manifest := `{"config":{@},"layers":[` + layer + "," + second + "]}"
		f.Add(index, manifest, config)
		f.Add(strings.Replace(index, "oci.image.manifest.v1", "docker.distribution.manifest.v2", 1), manifest, config)
	}
	soundSeed := [...]string{index, `{"config":{@},"layers":[` + layer + "," + layer + "]}", config}
	f.Fuzz(func(t *testing.T, index, manifest, config string) {
		sound := soundSeed == [...]string{index, manifest, config}
		var data bytes.Buffer
		out := writer{archive: tar.NewWriter(&data)}
		add := func(blob string) (reference string) {
			world.Must(0, out.addBytes(blobPath(digest.FromString(blob)), []byte(blob)))
			return fmt.Sprintf(`"digest":%q,"size":%d`, digest.FromString(blob), len(blob))
		}
		manifest = strings.NewReplacer("@", add(config), "$", add("a layer")).Replace(manifest)
		index = strings.ReplaceAll(index, "@", add(manifest))
		world.Must(0, out.addBytes(ocispec.ImageIndexFile, []byte(index)))
		world.Must(0, out.addBytes(ocispec.ImageLayoutFile, nil))
		world.Must(0, out.archive.Close())
		checkCopy(t, data.Bytes(), sound)
	})
}

// checkCopy checks that a copy which succeeds holds the same images, each whole,
// and nothing that would unpack outside its folder.
func checkCopy(t *testing.T, data []byte, sound bool) {
	images, err := read(data, "amd64")
	var copied bytes.Buffer
	if err != nil || Write(&copied, images) != nil {
		if sound {
			t.Error("a sound archive is refused")
		}
		return
	}
	again, err := read(copied.Bytes(), "amd64")
	if err != nil || len(again) != len(images) {
		t.Fatalf("%d images came back as %d, %v", len(images), len(again), err)
	}
	entries := world.Must(scan(io.NewSectionReader(bytes.NewReader(copied.Bytes()), 0, int64(copied.Len()))))
	for name := range entries {
		if !fs.ValidPath(name) {
			t.Errorf("the copy has the entry %q", name)
		}
	}
	for i, image := range again {
		if was := images[i]; image.Name != was.Name || image.Digest() != was.Digest() {
			t.Errorf("%s@%s came back as %s@%s", was.Name, was.Digest(), image.Name, image.Digest())
		}
		for _, blob := range image.blobs() {
			if err := image.source.copy(io.Discard, blob); err != nil {
				t.Errorf("the copy of %s is not whole: %v", image.Name, err)
			}
		}
	}
}
