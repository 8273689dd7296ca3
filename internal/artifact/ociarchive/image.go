// Package ociarchive gathers images from archives and registries into one
// OCI-layout tar, and reads such a tar for a runtime.
package ociarchive

import (
	"bytes"
	_ "crypto/sha256" // go-digest works only with the hashes that are linked
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	maxDocumentSize = 4 << 20
	maxIndexDepth   = 4
)

// Source opens the manifests and blobs of an image. What it yields is checked
// against the descriptor.
type Source func(ocispec.Descriptor) (io.ReadCloser, error)

// Image is a named image for one platform. Its layers are still at their source.
type Image struct {
	Name string

	raw      []byte
	manifest ocispec.Manifest
	platform ocispec.Platform
	source   Source
}

// Digest returns the digest of the image's manifest in the archive.
func (i Image) Digest() string { return digest.FromBytes(i.raw).String() }

// ID returns the digest of the image's config. Unlike Digest, it does not depend
// on how the image was stored.
func (i Image) ID() string { return i.manifest.Config.Digest.String() }

// Normalize returns the full name under which a runtime looks an image up:
// docker.io/library/busybox:latest for busybox.
func Normalize(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "", fmt.Errorf("%.200q is not an image name: %w", ref, err)
	}
	return named.String(), nil
}

// Resolve follows root, a manifest or an index, to its image for Linux on arch.
func Resolve(name string, root ocispec.Descriptor, arch string, source Source) (Image, error) {
	desc, err := source.choose(root, arch)
	if err != nil {
		return Image{}, err
	}
	image := Image{Name: name, source: source}
	if image.raw, err = source.document(desc, &image.manifest); err != nil {
		return Image{}, err
	}
	if desc.MediaType != ocispec.MediaTypeImageManifest {
		if err := image.convert(); err != nil {
			return Image{}, err
		}
	}
	err = image.readPlatform(arch)
	return image, err
}

// choose finds the manifest that runs on every machine of an architecture.
func (s Source) choose(root ocispec.Descriptor, arch string) (ocispec.Descriptor, error) {
	chain, err := s.descend(root, "linux/"+arch, func(manifests []ocispec.Descriptor) (ocispec.Descriptor, bool) {
		i := slices.IndexFunc(manifests, func(d ocispec.Descriptor) bool { return d.Platform != nil && runsOn(*d.Platform, arch) })
		if i < 0 {
			i = slices.IndexFunc(manifests, func(d ocispec.Descriptor) bool { return d.Platform == nil })
		}
		if i < 0 {
			return ocispec.Descriptor{}, false
		}
		return manifests[i], true
	})
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	manifest := chain[len(chain)-1]
	if !types.MediaType(manifest.MediaType).IsImage() {
		return ocispec.Descriptor{}, fmt.Errorf("media type %.100q is not that of an image", manifest.MediaType)
	}
	return manifest, nil
}

// descend follows indexes from desc, taking from each the entry that pick chooses
// for the platform. It returns all that it has passed, and the last is no index.
func (s Source) descend(desc ocispec.Descriptor, platform string, pick func([]ocispec.Descriptor) (ocispec.Descriptor, bool)) ([]ocispec.Descriptor, error) {
	var chain []ocispec.Descriptor
	for range maxIndexDepth + 1 {
		chain = append(chain, desc)
		if !types.MediaType(desc.MediaType).IsIndex() {
			return chain, nil
		}
		var index ocispec.Index
		if _, err := s.document(desc, &index); err != nil {
			return nil, err
		}
		var found bool
		if desc, found = pick(index.Manifests); !found {
			return nil, fmt.Errorf("there is no image for %s", platform)
		}
	}
	return nil, fmt.Errorf("indexes nest deeper than the limit of %d", maxIndexDepth)
}

// runsOn leaves out variants such as amd64/v3, which not every machine runs.
func runsOn(p ocispec.Platform, arch string) bool {
	return p.OS == "linux" && p.Architecture == arch && slices.Contains([]string{"", "v1", "v8", "v8.0"}, p.Variant)
}

// convert gives a Docker manifest the OCI media types: older releases of skopeo
// and podman overlook any other in an OCI layout. The blobs stay as they are.
func (i *Image) convert() (err error) {
	i.manifest.SchemaVersion = 2
	i.manifest.MediaType = ocispec.MediaTypeImageManifest
	i.manifest.Config.MediaType = ocispec.MediaTypeImageConfig
	for n := range i.manifest.Layers {
		switch layer := &i.manifest.Layers[n]; layer.MediaType {
		case string(types.DockerLayer):
			layer.MediaType = ocispec.MediaTypeImageLayerGzip
		case string(types.DockerUncompressedLayer):
			layer.MediaType = ocispec.MediaTypeImageLayer
		}
	}
	i.raw, err = json.Marshal(i.manifest)
	return err
}

// readPlatform also checks that the image fits arch and agrees with its config.
func (i *Image) readPlatform(arch string) error {
	var config struct {
		ocispec.Platform
		RootFS ocispec.RootFS `json:"rootfs"`
	}
	if _, err := i.source.document(i.manifest.Config, &config); err != nil {
		return err
	}
	if config.OS != "linux" || config.Architecture != arch {
		return fmt.Errorf("it is for %.20s/%.20s, not linux/%s", config.OS, config.Architecture, arch)
	}
	i.platform = config.Platform
	if len(config.RootFS.DiffIDs) != len(i.manifest.Layers) {
		return fmt.Errorf("it has %d layers, but its config lists %d", len(i.manifest.Layers), len(config.RootFS.DiffIDs))
	}
	for n, layer := range i.manifest.Layers {
		if layer.MediaType == ocispec.MediaTypeImageLayer && layer.Digest != config.RootFS.DiffIDs[n] {
			return fmt.Errorf("layer %d is damaged: it differs from the digest in the image's config", n+1)
		}
	}
	return nil
}

// document decodes a small JSON blob into value and returns its bytes.
func (s Source) document(desc ocispec.Descriptor, value any) ([]byte, error) {
	if desc.Size > maxDocumentSize {
		return nil, tooLarge(desc.Digest.String(), desc.Size)
	}
	var raw bytes.Buffer
	if err := s.copy(&raw, desc); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(raw.Bytes(), value); err != nil {
		return nil, fmt.Errorf("blob %s: %w", desc.Digest, err)
	}
	return raw.Bytes(), nil
}

func tooLarge(name string, size int64) error {
	return fmt.Errorf("%.100s has %d bytes, over the limit of %d MiB for a manifest or config", name, size, maxDocumentSize>>20)
}

// copy writes a blob to w, and fails if it is not what desc declares.
func (s Source) copy(w io.Writer, desc ocispec.Descriptor) error {
	if err := desc.Digest.Validate(); err != nil {
		return fmt.Errorf("blob %.100q: %w", desc.Digest, err)
	}
	r, err := s(desc)
	if err != nil {
		return fmt.Errorf("blob %s: %w", desc.Digest, err)
	}
	defer r.Close()
	verifier := desc.Digest.Verifier()
	_, err = io.CopyN(io.MultiWriter(w, verifier), r, desc.Size)
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("blob %s is shorter than its declared %d bytes", desc.Digest, desc.Size)
	case err != nil:
		return fmt.Errorf("blob %s: %w", desc.Digest, err)
	case !verifier.Verified():
		return fmt.Errorf("blob %s is damaged: its content has another digest", desc.Digest)
	}
	return nil
}
