package ociarchive

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// annotationImageName is where containerd looks for an image's full name.
const annotationImageName = "io.containerd.image.name"

// Write streams images to w as one OCI-layout tar, each blob once. The same
// images in the same order give the same bytes.
func Write(w io.Writer, images []Image) error {
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	for _, image := range images {
		index.Manifests = append(index.Manifests, ocispec.Descriptor{
			MediaType:   ocispec.MediaTypeImageManifest,
			Digest:      digest.FromBytes(image.raw),
			Size:        int64(len(image.raw)),
			Platform:    &image.platform,
			Annotations: map[string]string{annotationImageName: image.Name, ocispec.AnnotationRefName: image.Name},
		})
	}
	out := writer{archive: tar.NewWriter(w), written: map[digest.Digest]int64{}}
	if err := out.addJSON(ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}); err != nil {
		return err
	}
	if err := out.addJSON(ocispec.ImageIndexFile, index); err != nil {
		return err
	}
	for _, image := range images {
		if err := out.addImage(image); err != nil {
			return fmt.Errorf("image %s: %w", image.Name, err)
		}
	}
	return out.archive.Close()
}

// Size returns how many bytes of blobs Write copies for these images.
func Size(images []Image) int64 {
	var total int64
	seen := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.blobs() {
			if !seen[blob.Digest] {
				seen[blob.Digest] = true
				total += blob.Size
			}
		}
	}
	return total
}

func (i Image) blobs() []ocispec.Descriptor {
	return append([]ocispec.Descriptor{i.manifest.Config}, i.manifest.Layers...)
}

type writer struct {
	archive *tar.Writer
	written map[digest.Digest]int64 // the size of each blob
}

func (w writer) addImage(image Image) error {
	id := digest.FromBytes(image.raw)
	if _, done := w.written[id]; done {
		return nil
	}
	w.written[id] = int64(len(image.raw))
	if err := w.addBytes(blobPath(id), image.raw); err != nil {
		return err
	}
	for _, blob := range image.blobs() {
		switch size, done := w.written[blob.Digest]; {
		case done && size != blob.Size:
			return fmt.Errorf("blob %s has %d bytes, but %d are declared", blob.Digest, size, blob.Size)
		case done:
			continue
		}
		w.written[blob.Digest] = blob.Size
		if err := blob.Digest.Validate(); err != nil {
			return fmt.Errorf("blob %.100q: %w", blob.Digest, err)
		}
		if err := w.begin(blobPath(blob.Digest), blob.Size); err != nil {
			return err
		}
		if err := image.source.copy(w.archive, blob); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) addJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.addBytes(name, data)
}

func (w writer) addBytes(name string, data []byte) error {
	if err := w.begin(name, int64(len(data))); err != nil {
		return err
	}
	_, err := w.archive.Write(data)
	return err
}

func (w writer) begin(name string, size int64) error {
	return w.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)})
}

// blobPath needs a valid digest.
func blobPath(d digest.Digest) string {
	return path.Join(ocispec.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}
