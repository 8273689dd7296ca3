package prepare

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kubetend/kubetend/internal/lab"
)

// What [lab.LastRelease] installs by default.
const (
	releasedKubernetes = "v1.34.3"
	releasedContainerd = "v2.1.5"
)

// cniPlugins is where the machine has its own.
const cniPlugins = "/usr/lib/cni"

// released builds the last release out of the checkout's history, and has it make a
// bundle. The machine's runc and CNI plugins stand in for that release's.
func (b Builder) released(ctx context.Context) error {
	// A tarball or a shallow clone lacks it, and the scenarios that need it are then skipped.
	if exec.CommandContext(ctx, "git", "-C", b.Checkout, "cat-file", "-e", lab.LastRelease).Run() != nil {
		b.Progress("no earlier release, as this checkout's history lacks the commit " + lab.LastRelease)
		return ctx.Err()
	}
	program := entry{dir: b.Cache.Path("released-kubetend"), key: lab.LastRelease}
	err := b.ensure(program, func(dir string) error {
		source := filepath.Join(dir, "source")
		const export = `mkdir "$3" && git -C "$1" archive "$2" | tar -x -C "$3"`
		if _, err := run(ctx, "bash", "-o", "pipefail", "-c", export, "export", b.Checkout, lab.LastRelease, source); err != nil {
			return err
		}
		stamp := build{link: "-X github.com/kubetend/kubetend/internal/base/release.stamp=v0.0.0-" + lab.LastRelease}
		if err := stamp.run(ctx, source, "./cmd/kubetend", dir); err != nil {
			return err
		}
		return os.RemoveAll(source)
	})
	if err != nil {
		return err
	}
	runc, err := exec.LookPath("runc")
	if err != nil {
		return err
	}
	borrowed, err := digest(runc, filepath.Join(cniPlugins, "bridge"))
	if err != nil {
		return err
	}
	runtime, err := b.packRuntime(ctx, "released-runtime", runtimeParts{
		[]string{releasedContainerd}, entry{dir: filepath.Dir(runc), key: borrowed}, entry{dir: cniPlugins}, "lab",
	})
	if err != nil {
		return err
	}
	return b.bundle(ctx, bundleSpec{version: releasedKubernetes, file: b.Cache.ReleasedBundle(), maker: program, runtime: runtime})
}
