// Package bundle reads and writes air-gap bundles: one uncompressed tar with a
// manifest first, then the files that the manifest declares, in its order.
package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
)

// Format is the number of the format that this package writes, and the newest
// that it reads.
const Format = 1

const (
	manifestName    = "kubetend-bundle.json"
	maxManifestSize = 1 << 20
	maxFiles        = 64
	maxFileSize     = 1 << 40
)

// Manifest says what a bundle holds.
type Manifest struct {
	Format       int     `json:"format"`
	Distribution string  `json:"distribution"`
	Version      string  `json:"version"`
	Arch         string  `json:"arch"`
	Files        []File  `json:"files"`
	Images       []Image `json:"images"`
}

// File is one file of a bundle.
type File struct {
	// Component says what the file is, whatever its name: kubelet, containerd, images.
	Component string `json:"component"`
	// Version is the component's own, where it is known.
	Version string `json:"version,omitempty"`
	Name    string `json:"name"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"`
}

// ImagesComponent is the file that holds all images, as one OCI-layout tar.
const ImagesComponent = "images"

// AddonsComponent is the file that holds the sources of add-ons.
const AddonsComponent = "addons"

// Image is one image of a bundle.
type Image struct {
	Name string `json:"name"`
	// Digest is that of the image's manifest as the bundle stores it.
	Digest string `json:"digest"`
}

// File returns the file of a component.
func (m Manifest) File(component string) (File, bool) {
	i := slices.IndexFunc(m.Files, func(f File) bool { return f.Component == component })
	if i < 0 {
		return File{}, false
	}
	return m.Files[i], true
}

// Mode is that of the bundle and of copies of its files: add-ons may hold Secrets.
func (m Manifest) Mode() fs.FileMode {
	if _, has := m.File(AddonsComponent); has {
		return 0o600
	}
	return 0o644
}

// Equal reports whether two manifests describe the same bundle.
func (m Manifest) Equal(other Manifest) bool {
	return m.Format == other.Format && m.Distribution == other.Distribution &&
		m.Version == other.Version && m.Arch == other.Arch &&
		slices.Equal(m.Files, other.Files) && slices.Equal(m.Images, other.Images)
}

// newerFormatError reports a bundle from a later kubetend.
type newerFormatError int

func (e newerFormatError) Error() string {
	return fmt.Sprintf("it has format %d, and this kubetend reads up to format %d", int(e), Format)
}

func parseManifest(data []byte) (Manifest, error) {
	// The number is read alone, since a newer format may change any other field.
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return Manifest{}, fmt.Errorf("manifest: %w", err)
	}
	if head.Format > Format {
		return Manifest{}, newerFormatError(head.Format)
	}
	var m Manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return Manifest{}, fmt.Errorf("manifest: %w", err)
	}
	if err := m.validate(); err != nil {
		return Manifest{}, fmt.Errorf("manifest: %w", err)
	}
	return m, nil
}

var (
	// A plain name is safe as one element of a path or a URL.
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,99}$`)
	hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)
	imageName = regexp.MustCompile(`^[A-Za-z0-9\[][A-Za-z0-9._:/@\[\]-]*$`)
)

// maxImageName is not in the pattern, where it would cost every command milliseconds at its start.
const maxImageName = 512

const plainNameRule = "up to 100 letters, digits and ._+- with no folder"

func (m Manifest) validate() error {
	if m.Format < 1 {
		return errors.New("no format number")
	}
	for _, value := range []string{m.Distribution, m.Version, m.Arch} {
		if !plainName.MatchString(value) {
			return fmt.Errorf("distribution, version and arch must be %s, not %.120q", plainNameRule, value)
		}
	}
	if len(m.Files) > maxFiles {
		return fmt.Errorf("%d files are over the limit of %d", len(m.Files), maxFiles)
	}
	for i, f := range m.Files {
		if err := f.validate(); err != nil {
			return fmt.Errorf("file %.120q: %w", f.Name, err)
		}
		if slices.ContainsFunc(m.Files[:i], func(g File) bool { return g.Name == f.Name || g.Component == f.Component }) {
			return fmt.Errorf("file %s or its component %s is declared twice", f.Name, f.Component)
		}
	}
	for _, image := range m.Images {
		if len(image.Name) > maxImageName || !imageName.MatchString(image.Name) {
			return fmt.Errorf("%.120q is not an image name", image.Name)
		}
	}
	if _, ok := m.File(ImagesComponent); !ok && len(m.Images) > 0 {
		return errors.New("images are listed, but no file holds them")
	}
	return nil
}

func (f File) validate() error {
	switch {
	case !plainName.MatchString(f.Name) || f.Name == manifestName:
		return fmt.Errorf("a name must be %s", plainNameRule)
	case !plainName.MatchString(f.Component), f.Version != "" && !plainName.MatchString(f.Version):
		return fmt.Errorf("a component and its version must be %s", plainNameRule)
	case f.Size < 0 || f.Size > maxFileSize:
		return fmt.Errorf("size %d is outside the limits of 0 and %d TiB", f.Size, maxFileSize>>40)
	case !hexDigest.MatchString(f.SHA256):
		return errors.New("its SHA-256 is not 64 hexadecimal digits")
	}
	return nil
}
