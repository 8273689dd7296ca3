// Package ocitar reads images straight from a tar file of an OCI layout.
package ocitar

import (
	"archive/tar"
	"bytes"
	_ "crypto/sha256" // the digests of blobs
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// The limits on an archive. Only layers may be larger than maxDocument.
const (
	maxEntries  = 100_000
	maxDocument = 4 << 20
	maxNesting  = 4
)

// Archive is an open tar file. Its blobs can be read side by side.
type Archive struct {
	file    *os.File
	entries map[string]*io.SectionReader
	// Images are the named images, in the order of the archive's index.
	Images []Image
}

// Image is a name and the manifest or index that it stands for.
type Image struct {
	Name   string
	Target ocispec.Descriptor
}

// Open reads an archive's table of contents, skipping over the blobs.
func Open(name string) (*Archive, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	a := &Archive{file: file, entries: make(map[string]*io.SectionReader)}
	if err = a.scan(); err == nil {
		err = a.readIndex()
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, errors.Join(err, file.Close()))
	}
	return a, nil
}

// Close closes the file.
func (a *Archive) Close() error { return a.file.Close() }

func (a *Archive) scan() error {
	r := tar.NewReader(a.file)
	for range maxEntries + 1 {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		offset, err := a.file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			a.entries[path.Clean(header.Name)] = io.NewSectionReader(a.file, offset, header.Size)
		}
	}
	return fmt.Errorf("it has more than %d entries", maxEntries)
}

func (a *Archive) readIndex() error {
	entry, ok := a.entries[ocispec.ImageIndexFile]
	if !ok || entry.Size() > maxDocument {
		return fmt.Errorf("it has no %s of at most %d bytes", ocispec.ImageIndexFile, maxDocument)
	}
	var index ocispec.Index
	if err := json.NewDecoder(entry).Decode(&index); err != nil {
		return fmt.Errorf("%s: %w", ocispec.ImageIndexFile, err)
	}
	for _, target := range index.Manifests {
		name, ok := target.Annotations[images.AnnotationImageName]
		if !ok {
			continue
		}
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return fmt.Errorf("image name %q: %w", name, err)
		}
		a.Images = append(a.Images, Image{Name: named.String(), Target: target})
	}
	return nil
}

// Blob returns a reader of its own for one blob. It does not check the digest.
func (a *Archive) Blob(desc ocispec.Descriptor) (*io.SectionReader, error) {
	if err := desc.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("blob %q: %w", desc.Digest, err)
	}
	entry, ok := a.entries[blobPath(desc)]
	switch {
	case !ok:
		return nil, fmt.Errorf("the archive lacks blob %s", desc.Digest)
	case entry.Size() != desc.Size:
		return nil, fmt.Errorf("blob %s has %d bytes, not %d", desc.Digest, entry.Size(), desc.Size)
	case desc.Size > maxDocument && !images.IsLayerType(desc.MediaType):
		return nil, fmt.Errorf("blob %s is no layer, yet larger than %d bytes", desc.Digest, maxDocument)
	}
	return io.NewSectionReader(entry, 0, desc.Size), nil
}

// Parts is what this machine needs of an image.
type Parts struct {
	// Chain leads from the image's target to its manifest, which comes last.
	Chain  []ocispec.Descriptor
	Config ocispec.Descriptor
	Layers []ocispec.Descriptor
}

// Resolve finds the parts of an image for this machine's platform.
func (a *Archive) Resolve(image Image) (Parts, error) {
	var chain []ocispec.Descriptor
	next := image.Target
	for range maxNesting {
		chain = append(chain, next)
		if !images.IsIndexType(next.MediaType) {
			var manifest ocispec.Manifest
			err := a.Decode(next, &manifest)
			return Parts{Chain: chain, Config: manifest.Config, Layers: manifest.Layers}, err
		}
		var index ocispec.Index
		if err := a.Decode(next, &index); err != nil {
			return Parts{}, err
		}
		var ok bool
		if next, ok = bestMatch(index.Manifests); !ok {
			return Parts{}, fmt.Errorf("it is not built for %s", platforms.DefaultString())
		}
	}
	return Parts{}, fmt.Errorf("its manifests nest more than %d deep", maxNesting)
}

func bestMatch(manifests []ocispec.Descriptor) (best ocispec.Descriptor, found bool) {
	native := platforms.Default()
	for _, m := range manifests {
		switch {
		case m.Platform != nil && !native.Match(*m.Platform):
		case !found, m.Platform != nil && (best.Platform == nil || native.Less(*m.Platform, *best.Platform)):
			best, found = m, true
		}
	}
	return best, found
}

// Decode checks a JSON blob against its digest and decodes it.
func (a *Archive) Decode(desc ocispec.Descriptor, into any) error {
	blob, err := a.Blob(desc)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(blob, maxDocument))
	if err != nil {
		return err
	}
	if desc.Digest.Algorithm().FromBytes(data) != desc.Digest {
		return fmt.Errorf("blob %s does not match its digest", desc.Digest)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("blob %s: %w", desc.Digest, err)
	}
	return nil
}

// Export writes an archive of this one image, named in the OCI's own way.
func (a *Archive) Export(image Image, to io.Writer) error {
	parts, err := a.Resolve(image)
	if err != nil {
		return err
	}
	w := tar.NewWriter(to)
	manifest := parts.Chain[len(parts.Chain)-1]
	for _, desc := range append([]ocispec.Descriptor{manifest, parts.Config}, parts.Layers...) {
		blob, err := a.Blob(desc)
		if err != nil {
			return err
		}
		if err := add(w, blobPath(desc), desc.Size, blob); err != nil {
			return err
		}
	}
	manifest.Annotations = map[string]string{ocispec.AnnotationRefName: image.Name}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{manifest}}
	return errors.Join(
		addJSON(w, ocispec.ImageIndexFile, index),
		addJSON(w, ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}),
		w.Close(),
	)
}

func blobPath(desc ocispec.Descriptor) string {
	return path.Join(ocispec.ImageBlobsDir, desc.Digest.Algorithm().String(), desc.Digest.Encoded())
}

func addJSON(w *tar.Writer, name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return add(w, name, int64(len(data)), bytes.NewReader(data))
}

func add(w *tar.Writer, name string, size int64, content io.Reader) error {
	if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}); err != nil {
		return err
	}
	_, err := io.Copy(w, content)
	return err
}
