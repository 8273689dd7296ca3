package ociarchive

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Archive is an open tar file of an OCI layout, for import into a runtime. Unlike
// [Read], it leaves manifests as they are. Its blobs can be read side by side.
type Archive struct {
	file    *os.File
	entries archive
	// Images are the named images, in the order of the archive's index.
	Images []Entry
}

// Entry is an image in an archive's index: a name and the manifest or index that it stands for.
type Entry struct {
	Name   string
	Target ocispec.Descriptor
}

// Open reads an archive's table of contents, skipping over the blobs.
func Open(name string) (*Archive, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	a := &Archive{file: file}
	if a.entries, err = scan(file); err == nil {
		err = a.readIndex()
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, errors.Join(err, file.Close()))
	}
	return a, nil
}

// Close closes the file.
func (a *Archive) Close() error { return a.file.Close() }

func (a *Archive) readIndex() error {
	var index ocispec.Index
	if err := a.entries.decode(ocispec.ImageIndexFile, &index); err != nil {
		return err
	}
	for _, target := range index.Manifests {
		name, ok := target.Annotations[annotationImageName]
		if !ok {
			continue
		}
		name, err := Normalize(name)
		if err != nil {
			return err
		}
		a.Images = append(a.Images, Entry{Name: name, Target: target})
	}
	return nil
}

// Blob returns a reader of its own for one blob. It does not check the digest.
func (a *Archive) Blob(desc ocispec.Descriptor) (*io.SectionReader, error) {
	if err := desc.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("blob %q: %w", desc.Digest, err)
	}
	entry := a.entries[blobPath(desc.Digest)]
	switch {
	case entry == nil:
		return nil, fmt.Errorf("the archive lacks blob %s", desc.Digest)
	case entry.Size() != desc.Size:
		return nil, fmt.Errorf("blob %s has %d bytes, not %d", desc.Digest, entry.Size(), desc.Size)
	case desc.Size > maxDocumentSize && !images.IsLayerType(desc.MediaType):
		return nil, fmt.Errorf("blob %s is no layer, yet larger than %d bytes", desc.Digest, maxDocumentSize)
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
func (a *Archive) Resolve(image Entry) (Parts, error) {
	chain, err := Source(a.open).descend(image.Target, platforms.DefaultString(), bestMatch)
	if err != nil {
		return Parts{}, err
	}
	var manifest ocispec.Manifest
	err = a.Decode(chain[len(chain)-1], &manifest)
	return Parts{Chain: chain, Config: manifest.Config, Layers: manifest.Layers}, err
}

// bestMatch picks the manifest that suits this very machine best.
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
	_, err := Source(a.open).document(desc, into)
	return err
}

func (a *Archive) open(desc ocispec.Descriptor) (io.ReadCloser, error) {
	blob, err := a.Blob(desc)
	return io.NopCloser(blob), err
}

// Export writes an archive of this one image, named in the OCI's own way.
func (a *Archive) Export(image Entry, to io.Writer) error {
	parts, err := a.Resolve(image)
	if err != nil {
		return err
	}
	w := writer{archive: tar.NewWriter(to)}
	manifest := parts.Chain[len(parts.Chain)-1]
	for _, desc := range append([]ocispec.Descriptor{manifest, parts.Config}, parts.Layers...) {
		blob, err := a.Blob(desc)
		if err != nil {
			return err
		}
		if err := w.begin(blobPath(desc.Digest), desc.Size); err != nil {
			return err
		}
		if _, err := io.Copy(w.archive, blob); err != nil {
			return err
		}
	}
	manifest.Annotations = map[string]string{ocispec.AnnotationRefName: image.Name}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{manifest}}
	return errors.Join(
		w.addJSON(ocispec.ImageIndexFile, index),
		w.addJSON(ocispec.ImageLayoutFile, ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}),
		w.archive.Close(),
	)
}
