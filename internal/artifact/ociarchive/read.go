package ociarchive

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	maxEntries         = 100_000
	dockerManifestFile = "manifest.json"
)

// Read lists the images for Linux on arch in an OCI-layout or docker-save tar.
// They read their layers from file, which must stay open while they are used.
func Read(file *io.SectionReader, arch string) ([]Image, error) {
	a, err := scan(file)
	if err != nil {
		return nil, fmt.Errorf("read it as an uncompressed tar: %w", err)
	}
	switch {
	case a[ocispec.ImageLayoutFile] != nil:
		return a.ociImages(arch)
	case a[dockerManifestFile] != nil:
		return a.dockerImages(arch)
	default:
		return nil, errors.New("it is neither an OCI layout nor made by docker save")
	}
}

// archive finds the entries of a tar in place. Nothing is unpacked, so no name
// or link in it can reach another file.
type archive map[string]*io.SectionReader

func scan(file interface {
	io.ReadSeeker
	io.ReaderAt
}) (archive, error) {
	a := archive{}
	links := map[string]string{}
	r := tar.NewReader(file)
	for range maxEntries {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			for name, target := range links {
				if _, chained := links[target]; !chained {
					a[name] = a[target]
				}
			}
			return a, nil
		}
		if err != nil {
			return nil, err
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, err := file.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			a[name] = io.NewSectionReader(file, offset, header.Size)
		case tar.TypeSymlink: // docker save links a layer that occurs twice
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		}
	}
	return nil, fmt.Errorf("it has more entries than the limit of %d", maxEntries)
}

func (a archive) open(name string) (*io.SectionReader, error) {
	entry := a[path.Clean(name)]
	if entry == nil {
		return nil, fmt.Errorf("the archive lacks %.120q", name)
	}
	return io.NewSectionReader(entry, 0, entry.Size()), nil
}

func (a archive) decode(name string, value any) error {
	entry, err := a.open(name)
	if err != nil {
		return err
	}
	if entry.Size() > maxDocumentSize {
		return tooLarge(name, entry.Size())
	}
	if err := json.NewDecoder(entry).Decode(value); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (a archive) blob(desc ocispec.Descriptor) (io.ReadCloser, error) {
	entry, err := a.open(blobPath(desc.Digest))
	return io.NopCloser(entry), err
}

var errUnnamed = errors.New("an image in it has no name; save it by its full name, not by its ID or a bare tag")

func (a archive) ociImages(arch string) ([]Image, error) {
	var index ocispec.Index
	if err := a.decode(ocispec.ImageIndexFile, &index); err != nil {
		return nil, err
	}
	var images []Image
	for _, desc := range index.Manifests {
		ref := desc.Annotations[annotationImageName]
		// The standard annotation may hold a full name or only a tag.
		if standard := desc.Annotations[ocispec.AnnotationRefName]; ref == "" && strings.ContainsAny(standard, "/:") {
			ref = standard
		}
		if ref == "" {
			return nil, errUnnamed
		}
		name, err := Normalize(ref)
		if err != nil {
			return nil, err
		}
		image, err := Resolve(name, desc, arch, a.blob)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w", name, err)
		}
		images = append(images, image)
	}
	return images, nil
}

// savedImage is one element of docker save's manifest.json.
type savedImage struct {
	Config   string   `json:"Config"`
	RepoTags []string `json:"RepoTags"`
	Layers   []string `json:"Layers"`
}

func (a archive) dockerImages(arch string) ([]Image, error) {
	var list []savedImage
	if err := a.decode(dockerManifestFile, &list); err != nil {
		return nil, err
	}
	var images []Image
	for _, saved := range list {
		if len(saved.RepoTags) == 0 {
			return nil, errUnnamed
		}
		image, err := a.dockerImage(saved, arch)
		if err != nil {
			return nil, fmt.Errorf("image %.200s: %w", saved.RepoTags[0], err)
		}
		for _, tag := range saved.RepoTags {
			if image.Name, err = Normalize(tag); err != nil {
				return nil, err
			}
			images = append(images, image)
		}
	}
	return images, nil
}

// dockerImage makes the manifest that docker save leaves out. Layers keep their
// compression, so that the result does not depend on a compressor's version.
func (a archive) dockerImage(saved savedImage, arch string) (Image, error) {
	blobs := archive{}
	var descs []ocispec.Descriptor
	for _, name := range append([]string{saved.Config}, saved.Layers...) {
		entry, err := a.open(name)
		if err != nil {
			return Image{}, err
		}
		sum, err := digest.FromReader(entry)
		if err != nil {
			return Image{}, err
		}
		blobs[blobPath(sum)] = entry
		descs = append(descs, ocispec.Descriptor{MediaType: layerType(entry), Digest: sum, Size: entry.Size()})
	}
	image := Image{source: blobs.blob, manifest: ocispec.Manifest{Config: descs[0], Layers: descs[1:]}}
	if err := image.convert(); err != nil {
		return Image{}, err
	}
	err := image.readPlatform(arch)
	return image, err
}

func layerType(layer io.ReaderAt) string {
	magic := make([]byte, 4)
	_, _ = layer.ReadAt(magic, 0) // a shorter layer matches nothing
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		return ocispec.MediaTypeImageLayerGzip
	case bytes.Equal(magic, []byte("\x28\xb5\x2f\xfd")):
		return ocispec.MediaTypeImageLayerZstd
	default:
		return ocispec.MediaTypeImageLayer
	}
}
