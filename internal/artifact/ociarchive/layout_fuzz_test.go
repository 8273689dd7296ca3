package ociarchive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// FuzzExport varies the documents of a layout. In each, @ stands for the digest
// and size of the next blob, so that a mutation is not stopped by them.
func FuzzExport(f *testing.F) {
	const (
		index    = `{"manifests":[{"mediaType":"application/vnd.oci.image.index.v1+json",@,"annotations":{"io.containerd.image.name":"a:1"}}]}`
		nested   = `{"manifests":[{@,"platform":{"os":"plan9"}},{@}]}`
		manifest = `{"config":{@},"layers":[{@},{@}]}`
	)
	f.Add(index, nested, manifest)
	sound := [...]string{index, nested, manifest}
	f.Add(index, nested, `{"config":{@,"digest":"sha256:../../index.json"}}`)
	f.Add(index, nested, `{"config":{@,"size":-1}}`)
	f.Add(index, index, index)

	f.Fuzz(func(t *testing.T, index, nested, manifest string) {
		files := fstest.MapFS{}
		blob := "a blob"
		for _, document := range []string{manifest, nested, index} {
			sum := digest.FromString(blob)
			files[blobPath(sum)] = &fstest.MapFile{Data: []byte(blob)}
			blob = strings.ReplaceAll(document, "@", fmt.Sprintf(`"digest":%q,"size":%d`, sum, len(blob)))
		}
		files[ocispec.ImageIndexFile] = &fstest.MapFile{Data: []byte(blob)}
		exports := 0
		defer func() {
			if exports == 0 && sound == [...]string{index, nested, manifest} {
				t.Error("a sound layout is refused")
			}
		}()
		archive, err := Open(pack(t, files))
		if err != nil {
			return
		}
		defer archive.Close()
		for _, image := range archive.Images {
			var exported bytes.Buffer
			if archive.Export(image, &exported) == nil {
				parts, err := archive.Resolve(image)
				must(t, err)
				checkExport(t, parts, &exported)
				exports++
			}
		}
	})
}

// checkExport checks that every part is there, and that nothing would unpack outside its folder.
func checkExport(t *testing.T, parts Parts, exported io.Reader) {
	t.Helper()
	if len(parts.Chain) > maxIndexDepth+1 {
		t.Errorf("followed %d manifests", len(parts.Chain))
	}
	entries := map[string][]byte{}
	for r := tar.NewReader(exported); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if !fs.ValidPath(header.Name) || header.Typeflag != tar.TypeReg {
			t.Errorf("exported %+v", header)
		}
		entries[header.Name], err = io.ReadAll(r)
		must(t, err)
	}
	for _, part := range append(parts.Layers, parts.Config, parts.Chain[len(parts.Chain)-1]) {
		if got := entries[blobPath(part.Digest)]; digest.FromBytes(got) != part.Digest || int64(len(got)) != part.Size {
			t.Errorf("exported %q for %+v", got, part)
		}
	}
}
