package prepare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/lab"
)

// tool builds the programs that the module tools/NAME declares. The output is the
// name of the only one, or "." if each keeps its own.
func (b Builder) tool(ctx context.Context, name, output string, how build) (entry, error) {
	module := filepath.Join(b.Checkout, "tools", name)
	key, err := digest(filepath.Join(module, "go.mod"), filepath.Join(module, "go.sum"))
	if err != nil {
		return entry{}, err
	}
	e := entry{dir: b.Cache.Path(name), key: key + how.tags + how.link}
	return e, b.ensure(e, func(dir string) error { return how.run(ctx, module, "tool", filepath.Join(dir, output)) })
}

func (b Builder) pause(ctx context.Context) (entry, error) {
	source := filepath.Join(b.Checkout, "internal/lab/pause")
	key, err := digest(filepath.Join(source, "main.go"))
	if err != nil {
		return entry{}, err
	}
	e := entry{dir: b.Cache.Path("pause"), key: key}
	return e, b.ensure(e, func(dir string) error { return build{}.run(ctx, source, ".", filepath.Join(dir, "pause")) })
}

// build is what a program needs beyond a plain "go build".
type build struct {
	cgo        bool
	tags, link string
}

func (how build) run(ctx context.Context, dir, pattern, output string) error {
	cgo := "CGO_ENABLED=0"
	if how.cgo {
		cgo = "CGO_ENABLED=1"
	}
	_, err := run(ctx, "env", cgo, "go", "-C", dir, "build", "-buildvcs=false", "-tags="+how.tags, "-ldflags=-s -w "+how.link, "-o", output, pattern)
	return err
}

// nodePrograms go into a bundle as they are, imagePrograms as images.
func nodePrograms() []string { return []string{"kubeadm", "kubelet", "kubectl"} }
func imagePrograms() []string {
	return []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"}
}

// kubernetes builds a release that has a module in tools/, and else takes its makers' programs.
func (b Builder) kubernetes(ctx context.Context, version string) (entry, error) {
	e := entry{dir: b.Cache.Kubernetes(version), key: version}
	return e, b.ensure(e, func(dir string) error {
		programs := append(nodePrograms(), imagePrograms()...)
		if !slices.Contains(lab.Versions(), version) {
			return b.buildKubernetes(ctx, version, programs, dir)
		}
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fetchRelease(ctx, releaseSite, version, programs, dir)
		}
		return installFromConda(ctx, "kubernetes=="+strings.TrimPrefix(version, "v"), programs, dir)
	})
}

func (b Builder) kubernetesModule(version string) string {
	return filepath.Join(b.Checkout, "tools", "kubernetes-"+release.Minor(version)[1:])
}

// stamped has Kubernetes's programs tell their version, which they do not take from go.mod.
func stamped(version string) build {
	major, minor, _ := strings.Cut(release.Minor(version)[1:], ".")
	var how build
	for _, in := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		how.link += fmt.Sprintf(" -X %s.gitVersion=%s -X %[1]s.gitMajor=%[3]s -X %[1]s.gitMinor=%[4]s", in, version, major, minor)
	}
	return how
}

func (b Builder) buildKubernetes(ctx context.Context, version string, programs []string, dir string) error {
	module := b.kubernetesModule(version)
	if err := requires(ctx, module, "k8s.io/kubernetes", version); err != nil {
		return err
	}
	for _, program := range programs {
		if err := stamped(version).run(ctx, module, "k8s.io/kubernetes/cmd/"+program, dir); err != nil {
			return err
		}
	}
	return nil
}

// requires keeps a program from being given a version that it is not.
func requires(ctx context.Context, module, path, version string) error {
	required, err := run(ctx, "go", "-C", module, "list", "-m", "-f", "{{.Version}}", path)
	if required = strings.TrimSpace(required); err == nil && required != version {
		return fmt.Errorf("%s requires %s at %s, and the lab needs %s", module, path, required, version)
	}
	return err
}

// optional leaves a machine without micromamba to skip the scenarios that need the program.
func (b Builder) optional(ctx context.Context, release, path string) error {
	if _, err := exec.LookPath("micromamba"); errors.Is(err, exec.ErrNotFound) {
		return nil
	}
	dir, program := filepath.Split(path)
	return b.ensure(entry{dir: filepath.Clean(dir), key: release}, func(dir string) error { return installFromConda(ctx, release, []string{program}, dir) })
}

func installFromConda(ctx context.Context, spec string, programs []string, dir string) error {
	// With a home and a root of its own, micromamba leaves nothing outside dir.
	home := filepath.Join(dir, "conda")
	prefix := filepath.Join(home, "env")
	_, err := run(ctx, "env", "HOME="+home, "micromamba", "create", "--yes", "--quiet", "--root-prefix", home, "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", spec)
	if err != nil {
		return err
	}
	for _, program := range programs {
		if err := os.Rename(filepath.Join(prefix, "bin", program), filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return os.RemoveAll(home)
}
