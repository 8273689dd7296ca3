//go:build lab && e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// variant describes a bundle that differs from one of the lab's.
type variant struct {
	// images take the place of those of the same name, or are added.
	images map[string]files
	// script runs in the folder that the bundle is made from.
	script string
}

// files are the programs of an image, by their names.
type files map[string][]byte

func (h host) read(path string) []byte {
	h.t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		h.t.Fatal(err)
	}
	return data
}

// failing is an image whose program exits at once.
func (h host) failing(program string) files {
	return files{"sh": h.read("/bin/busybox"), program: []byte("#!/bin/sh\necho this " + program + " is broken >&2\nexit 3\n")}
}

// makeBundle returns the path of a variant on the host.
func (h host) makeBundle(base string, v variant) string {
	h.t.Helper()
	const dir, made = "/root/from", "/root/variant.tar"
	h.sh("rm -rf " + made + "; mkdir -p " + dir + "/images; tar -C " + dir + " -xf " + base + " kubeadm kubelet kubectl")
	rename, args := "", []string{"kubetend", "bundle", "create", "--from", dir, "--image", busybox, made}
	for image, content := range v.images {
		// A name of the same length leaves the archive sound.
		rename += " -e 's|" + image + "|x" + image[1:] + "|g'"
		args = append(args, "--image", image)
		h.WriteFile(dir+"/images/"+strings.NewReplacer("/", "_", ":", "_").Replace(image)+".tar", h.archive(image, content), 0o644)
	}
	h.sh("cd " + dir + "; tar -xOf " + base + " images.tar | LC_ALL=C sed -e ''" + rename + " >images/base.tar\n" + v.script)
	h.Must(args...)
	h.sh("rm -r " + dir + "; sync " + made + " /root")
	return made
}

func (h host) archive(image string, content files) string {
	h.t.Helper()
	var layer, archive bytes.Buffer
	w := tar.NewWriter(&layer)
	var errs []error
	for program, data := range content {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: "bin/" + program, Mode: 0o755, Size: int64(len(data))}))
		_, err := w.Write(data)
		errs = append(errs, err)
	}
	errs = append(errs, w.Close())
	top, errLayer := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil })
	base, errBase := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: []string{"PATH=/bin"}}, RootFS: v1.RootFS{Type: "layers"}})
	whole, errWhole := mutate.AppendLayers(base, top)
	tag, errTag := name.NewTag(image)
	if err := errors.Join(append(errs, errLayer, errBase, errWhole, errTag, tarball.Write(tag, whole, &archive))...); err != nil {
		h.t.Fatal(err)
	}
	return archive.String()
}
