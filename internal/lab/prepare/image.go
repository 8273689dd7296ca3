package prepare

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// image describes an image of one layer.
type image struct {
	config v1.Config
	// files maps paths in the image to paths on the machine, links to targets, texts to content.
	files, links, texts map[string]string
	// setuid names a file that runs as root for every user.
	setuid string
}

func newImage() *image {
	return &image{
		config: v1.Config{Env: []string{"PATH=/usr/local/bin:/bin"}},
		files:  map[string]string{},
		links:  map[string]string{},
		texts:  map[string]string{},
	}
}

// programImage holds programs in /usr/local/bin, and runs the first.
func programImage(ctx context.Context, programs ...string) (*image, error) {
	img := newImage()
	img.config.Entrypoint = []string{"/usr/local/bin/" + filepath.Base(programs[0])}
	for _, program := range programs {
		if err := img.addProgram(ctx, "/usr/local/bin/"+filepath.Base(program), program); err != nil {
			return nil, err
		}
	}
	return img, nil
}

// shellImage is laid out like the well-known busybox image.
func shellImage(ctx context.Context) (*image, error) {
	applets, err := run(ctx, busybox, "--list")
	if err != nil {
		return nil, err
	}
	img := newImage()
	img.config.Cmd = []string{"sh"}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			img.links["/bin/"+applet] = "busybox"
		}
	}
	return img, img.addProgram(ctx, busybox, busybox)
}

// addProgram adds a program along with its loader and libraries.
func (img *image) addProgram(ctx context.Context, path, source string) error {
	img.files[path] = source
	program, err := elf.Open(source)
	if err != nil {
		return err
	}
	defer program.Close()
	i := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		return nil
	}
	// ldd does not name the loader of a program that needs one but no library.
	name, err := io.ReadAll(program.Progs[i].Open())
	if err != nil {
		return err
	}
	loader := strings.TrimRight(string(name), "\x00")
	img.files[loader] = loader
	listing, err := run(ctx, "ldd", source)
	for word := range strings.FieldsSeq(listing) {
		if filepath.IsAbs(word) {
			img.files[word] = word
		}
	}
	return err
}

// layer is the same for the same files, so that bundles share what they can.
func (img *image) layer() ([]byte, error) {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}); err != nil {
		return nil, err
	}
	add := func(path string, data []byte, mode int64) error {
		if path == img.setuid {
			mode |= 0o4000
		}
		if err := archive.WriteHeader(&tar.Header{Name: path[1:], Mode: mode, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(img.files)) {
		data, err := os.ReadFile(img.files[path])
		if err := errors.Join(err, add(path, data, 0o755)); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(img.texts)) {
		if err := add(path, []byte(img.texts[path]), 0o644); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(img.links)) {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: path[1:], Linkname: img.links[path]}); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return layer.Bytes(), err
}

// write saves the image as an OCI-layout archive. Its layer is not compressed,
// since every scenario pays for the import.
func (img *image) write(name, path string) error {
	layer, err := img.layer()
	if err != nil {
		return err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: img.config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return err
	}
	whole, err := mutate.AppendLayers(base, static.NewLayer(layer, types.OCIUncompressedLayer))
	if err != nil {
		return err
	}
	dir, err := layout.Write(path+".d", empty.Index)
	if err != nil {
		return err
	}
	annotations := map[string]string{"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
	if err := dir.AppendImage(whole, layout.WithAnnotations(annotations)); err != nil {
		return err
	}
	return errors.Join(archiveFolder(string(dir), path), os.RemoveAll(string(dir)))
}

func archiveFolder(dir, path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(f)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), f.Close())
}
