package prepare

import (
	"archive/zip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/kubetend/kubetend/internal/lab"
)

const k3sImages = "k3s-airgap-images-" + runtime.GOARCH + ".tar"

// k3s makes the files of a k3s release, with the stand-in of test/k3s. K3S_BIN and
// K3S_IMAGES name real ones to use instead, with VERSION in the version's place.
func (b Builder) k3s(ctx context.Context, version string) error {
	p, _, err := b.parts(ctx, version)
	if err != nil {
		return err
	}
	named := func(variable string) string { return strings.ReplaceAll(os.Getenv(variable), "VERSION", version) }
	program, images := named("K3S_BIN"), named("K3S_IMAGES")
	inputs := []string{busybox, filepath.Join(b.Checkout, "internal/lab/prepare/k3s.go"), filepath.Join(b.Checkout, "internal/lab/prepare/image.go")}
	keys := []string{p.kubernetes.key, p.etcd.key, p.coredns.key, p.pause.key}
	var s standIn
	if program != "" {
		inputs = append(inputs, program)
	} else if s, err = b.standIn(ctx, p); err != nil {
		return err
	}
	if images != "" {
		inputs = append(inputs, images)
	}
	recipe, err := digest(inputs...)
	if err != nil {
		return err
	}
	key := strings.Join(append(keys, s.key, recipe), "\n")
	return b.ensure(entry{dir: b.Cache.K3s(version), key: key}, func(dir string) error {
		if program != "" {
			err = createFile(filepath.Join(dir, "k3s"), 0o755, func(w *os.File) error { return copyFile(w, program) })
		} else {
			err = createFile(filepath.Join(dir, "k3s"), 0o755, func(w *os.File) error { return s.pack(w, version+lab.K3sBuild, key) })
		}
		if err != nil {
			return err
		}
		if images != "" {
			return createFile(filepath.Join(dir, k3sImages), 0o644, func(w *os.File) error { return copyFile(w, images) })
		}
		return p.writeK3sImages(ctx, dir)
	})
}

// standIn is the program and its payload, which maps paths in the archive to files.
type standIn struct {
	program, key string
	payload      map[string]string
}

func (b Builder) standIn(ctx context.Context, p parts) (standIn, error) {
	kine, err := b.program(ctx, "tools/kine", "kine", "kine", "tools/kine/go.sum")
	if err != nil {
		return standIn{}, err
	}
	own, err := b.program(ctx, "test/k3s", "k3s-stand-in", "k3s", "go.sum")
	if err != nil {
		return standIn{}, err
	}
	var borrowed []string
	files := map[string]string{"libexec/kine": kine.file("kine"), "libexec/etcd": p.etcd.file("etcd")}
	for _, name := range append(imagePrograms(), "kubelet", "kubectl") {
		files["libexec/"+name] = p.kubernetes.file(name)
	}
	for _, path := range []string{"bin/containerd", "bin/containerd-shim-runc-v2", "bin/runc", "libexec/ctr"} {
		if files[path], err = exec.LookPath(filepath.Base(path)); err != nil {
			return standIn{}, err
		}
		borrowed = append(borrowed, files[path])
	}
	for _, plugin := range []string{"bandwidth", "bridge", "firewall", "host-local", "loopback", "portmap"} {
		files["bin/"+plugin] = "/usr/lib/cni/" + plugin
		borrowed = append(borrowed, files["bin/"+plugin])
	}
	machine, err := digest(borrowed...)
	return standIn{own.file("k3s"), kine.key + own.key + machine, files}, err
}

// program builds a folder of the checkout, again when a file in it or sums changes.
func (b Builder) program(ctx context.Context, folder, name, program, sums string) (entry, error) {
	source, inputs := filepath.Join(b.Checkout, folder), []string{filepath.Join(b.Checkout, sums)}
	err := filepath.WalkDir(source, func(path string, file fs.DirEntry, err error) error {
		if err == nil && !file.IsDir() && filepath.Ext(path) != ".md" && !strings.HasSuffix(path, "_test.go") {
			inputs = append(inputs, path)
		}
		return err
	})
	if err != nil {
		return entry{}, err
	}
	key, err := digest(inputs...)
	if err != nil {
		return entry{}, err
	}
	e := entry{dir: b.Cache.Path(name), key: key}
	return e, b.ensure(e, func(dir string) error { return build{}.run(ctx, source, ".", filepath.Join(dir, program)) })
}

// pack writes the format that test/k3s/internal/payload reads. Nothing is
// compressed, since every scenario pays for the unpacking.
func (s standIn) pack(w *os.File, version, key string) error {
	if err := copyFile(w, s.program); err != nil {
		return err
	}
	size, err := w.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(w)
	archive.SetOffset(size)
	for _, path := range slices.Sorted(maps.Keys(s.payload)) {
		header := &zip.FileHeader{Name: path, Method: zip.Store}
		header.SetMode(0o755)
		file, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		if err := copyFile(file, s.payload[path]); err != nil {
			return err
		}
	}
	return errors.Join(archive.SetComment(fmt.Sprintf("%s %x %d", version, sha256.Sum256([]byte(key)), size)), archive.Close())
}

// writeK3sImages merges the archives of single images into one.
func (p parts) writeK3sImages(ctx context.Context, dir string) error {
	work := filepath.Join(dir, "images")
	all, err := layout.Write(filepath.Join(work, "all"), empty.Index)
	if err != nil {
		return err
	}
	for _, each := range [][2]string{
		{"pause", "docker.io/rancher/mirrored-pause:3.6"},
		{"coredns", "docker.io/rancher/mirrored-coredns-coredns:1.12.1"},
		{"busybox", busyboxImage},
	} {
		program, name := each[0], each[1]
		img, err := p.image(ctx, program)
		if err == nil {
			err = img.addTo(ctx, all, name, filepath.Join(work, program))
		}
		if err != nil {
			return fmt.Errorf("make the image %s: %w", name, err)
		}
	}
	return errors.Join(archiveFolder(string(all), filepath.Join(dir, k3sImages)), os.RemoveAll(work))
}

func (img *image) addTo(ctx context.Context, all layout.Path, name, work string) error {
	if err := errors.Join(os.Mkdir(work, 0o755), img.write(name, work+".tar")); err != nil {
		return err
	}
	if _, err := run(ctx, "tar", "-xf", work+".tar", "-C", work); err != nil {
		return err
	}
	index, err := layout.ImageIndexFromPath(work)
	if err != nil {
		return err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	only, err := index.Image(manifest.Manifests[0].Digest)
	if err != nil {
		return err
	}
	return all.AppendImage(only, layout.WithAnnotations(manifest.Manifests[0].Annotations))
}

func createFile(path string, mode fs.FileMode, fill func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}
