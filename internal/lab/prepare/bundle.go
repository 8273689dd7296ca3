package prepare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab"
)

const (
	busyboxImage = "lab.test/busybox:1"
	busybox      = "/bin/busybox"
	nft          = "/usr/sbin/nft"
	protocols    = "/etc/protocols"
)

// parts are the entries that a bundle is made of.
type parts struct {
	kubernetes, coredns, pause entry
	// etcd is the release's own, and bridge the one on the way to it.
	etcd, bridge entry
	bridgeImage  string
}

func (b Builder) parts(ctx context.Context, version string) (p parts, images []string, err error) {
	if p.kubernetes, err = b.kubernetes(ctx, version); err != nil {
		return p, nil, err
	}
	list, err := run(ctx, p.kubernetes.file("kubeadm"), "config", "images", "list", "--kubernetes-version", version)
	if err != nil {
		return p, nil, err
	}
	images = strings.Fields(list)
	i := slices.IndexFunc(images, func(image string) bool { return strings.HasPrefix(path.Base(image), "etcd:") })
	if i < 0 {
		return p, nil, fmt.Errorf("kubeadm lists no etcd among %v", images)
	}
	repository, tag, _ := strings.Cut(images[i], ":")
	if p.etcd, err = b.etcd(ctx, tag); err != nil {
		return p, nil, err
	}
	// The older bundles stay as users have made them, without it.
	if bridge := release.EtcdBridgeFor(version); bridge != "" && !slices.Contains(lab.Versions(), version) {
		if p.bridge, err = b.etcd(ctx, bridge); err != nil {
			return p, nil, err
		}
		p.bridgeImage = repository + ":" + bridge
		images = append(images, p.bridgeImage)
	}
	if p.coredns, err = b.tool(ctx, "coredns", "coredns", build{}); err != nil {
		return p, nil, err
	}
	p.pause, err = b.pause(ctx)
	return p, images, err
}

// etcd builds the very release that an image's tag names if tools/ has it, and else a late one of its line.
func (b Builder) etcd(ctx context.Context, tag string) (entry, error) {
	number, _, _ := strings.Cut(tag, "-")
	if _, err := os.Stat(filepath.Join(b.Checkout, "tools", "etcd-"+number)); err != nil {
		number = release.Minor(number)[1:]
	}
	return b.tool(ctx, "etcd-"+number, "etcd", build{})
}

// currentBundles makes those that have the current runtime, as a user's would.
func (b Builder) currentBundles(ctx context.Context, extras Extras) error {
	runtime, err := b.currentRuntime(ctx)
	if err != nil {
		return err
	}
	if extras.Between {
		for _, version := range lab.Between() {
			if err := b.ownBundle(ctx, version, version, runtime); err != nil {
				return err
			}
		}
	}
	return b.ownBundle(ctx, lab.Default, release.NewestKubernetes, runtime)
}

// ownBundle has the checkout's kubetend make one.
func (b Builder) ownBundle(ctx context.Context, name, version string, runtime entry) error {
	recipe, err := b.recipe()
	if err != nil {
		return err
	}
	return b.bundle(ctx, bundleSpec{version, b.Cache.Bundle(name), entry{dir: filepath.Join(b.Checkout, "bin"), key: recipe}, runtime})
}

// bundleSpec says what a bundle is made of.
type bundleSpec struct {
	version, file string
	// maker holds the kubetend that makes it. The runtime is optional.
	maker, runtime entry
}

func (b Builder) bundle(ctx context.Context, spec bundleSpec) error {
	p, images, err := b.parts(ctx, spec.version)
	if err != nil {
		return err
	}
	key := strings.Join([]string{p.kubernetes.key, p.etcd.key, p.bridge.key, p.coredns.key, p.pause.key, spec.maker.key, spec.runtime.key}, "\n")
	return b.ensure(entry{dir: filepath.Dir(spec.file), key: key}, func(dir string) error {
		from := filepath.Join(dir, "from")
		if err := p.layOut(ctx, from, append(images, busyboxImage)); err != nil {
			return err
		}
		if spec.runtime != (entry{}) {
			if err := os.CopyFS(from, os.DirFS(spec.runtime.file(releasesDir))); err != nil {
				return err
			}
		}
		_, err := run(ctx, spec.maker.file("kubetend"), "bundle", "create",
			"--version", spec.version, "--arch", runtime.GOARCH, "--from", from, "--image", busyboxImage, filepath.Join(dir, filepath.Base(spec.file)))
		if err != nil {
			return err
		}
		return os.RemoveAll(from)
	})
}

func (b Builder) k3sBundle(ctx context.Context, version string) error {
	from, file := b.Cache.K3s(version), b.Cache.Bundle(version+lab.K3sBuild)
	recipe, errRecipe := b.recipe()
	release, err := os.ReadFile(filepath.Join(from, keyFile))
	if err := errors.Join(errRecipe, err); err != nil {
		return err
	}
	return b.ensure(entry{dir: filepath.Dir(file), key: string(release) + recipe}, func(dir string) error {
		_, err := run(ctx, filepath.Join(b.Checkout, "bin/kubetend"), "bundle", "create", "--version", version+lab.K3sBuild, "--from", from, filepath.Join(dir, filepath.Base(file)))
		return err
	})
}

// recipe is a key for the code that shapes a bundle and for what the machine
// adds to it. Keying on bin/kubetend would remake the bundles at every build.
func (b Builder) recipe() (string, error) {
	inputs := []string{busybox, nft, protocols}
	for _, dir := range []string{"internal/artifact", "internal/artifact/bundle", "internal/artifact/ociarchive", "internal/lab/prepare"} {
		files, err := os.ReadDir(filepath.Join(b.Checkout, dir))
		if err != nil {
			return "", err
		}
		for _, file := range files {
			if name := file.Name(); filepath.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") && name != "conformance.go" {
				inputs = append(inputs, filepath.Join(b.Checkout, dir, name))
			}
		}
	}
	return digest(inputs...)
}

// layOut makes the folder that "kubetend bundle create --from" takes.
func (p parts) layOut(ctx context.Context, dir string, images []string) error {
	if err := os.MkdirAll(filepath.Join(dir, "images"), 0o755); err != nil {
		return err
	}
	for _, program := range nodePrograms() {
		if err := os.Link(p.kubernetes.file(program), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	for _, name := range images {
		program, _, _ := strings.Cut(path.Base(name), ":")
		if name == p.bridgeImage {
			program = "bridge"
		}
		img, err := p.image(ctx, program)
		if err == nil {
			err = img.write(name, filepath.Join(dir, "images", program+".tar"))
		}
		if err != nil {
			return fmt.Errorf("make the image %s: %w", name, err)
		}
	}
	return nil
}

func (p parts) image(ctx context.Context, program string) (*image, error) {
	switch program {
	case "busybox":
		return shellImage(ctx)
	case "etcd":
		return programImage(ctx, p.etcd.file(program))
	case "bridge":
		return programImage(ctx, p.bridge.file("etcd"))
	case "coredns":
		return programImage(ctx, p.coredns.file(program))
	case "pause":
		return programImage(ctx, p.pause.file(program))
	case "kube-proxy":
		img, err := programImage(ctx, p.kubernetes.file(program), nft)
		if err == nil {
			// Without it nft lists protocols by number, and a kube-proxy that restarts
			// takes the rules that it finds for strangers, and deletes them.
			img.files[protocols] = protocols
		}
		return img, err
	default:
		return programImage(ctx, p.kubernetes.file(program))
	}
}
