package prepare

import (
	"context"
	"os"
	"path/filepath"
	"runtime"

	"github.com/kubetend/kubetend/internal/base/release"
)

// releasesDir keeps the files for a bundle apart from the entry's key.
const releasesDir = "releases"

// runtimeParts are the programs of a container runtime.
type runtimeParts struct {
	containerds []string
	runc        entry
	plugins     entry
	// pluginsVersion goes into their file's name.
	pluginsVersion string
}

// currentRuntime is what "kubetend bundle create" would download.
func (b Builder) currentRuntime(ctx context.Context) (entry, error) {
	runc, err := b.tool(ctx, "runc", "runc", build{cgo: true, tags: "seccomp,urfave_cli_no_docs,netgo,osusergo", link: "-linkmode external -extldflags -static"})
	if err != nil {
		return entry{}, err
	}
	plugins, err := b.tool(ctx, "cni-plugins", ".", build{link: "-X github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=" + release.CNIPlugins})
	if err != nil {
		return entry{}, err
	}
	return b.packRuntime(ctx, "runtime", runtimeParts{release.BundledContainerds(), runc, plugins, release.CNIPlugins})
}

// packRuntime gives the programs the form and the names in which their makers publish them.
func (b Builder) packRuntime(ctx context.Context, name string, p runtimeParts) (entry, error) {
	files := entry{dir: b.Cache.Path(name), key: p.runc.key + p.plugins.key}
	commands := [][]string{
		{"cp", p.runc.file("runc"), "runc." + runtime.GOARCH},
		{"tar", "-czf", "cni-plugins-linux-" + runtime.GOARCH + "-" + p.pluginsVersion + ".tgz", "-C", p.plugins.dir, "bridge", "host-local", "loopback", "portmap"},
	}
	for _, version := range p.containerds {
		module := "containerd-" + release.Minor(version)[1:]
		if err := requires(ctx, filepath.Join(b.Checkout, "tools", module), "github.com/containerd/containerd/v2", version); err != nil {
			return files, err
		}
		containerd, err := b.tool(ctx, module, ".", build{})
		if err != nil {
			return files, err
		}
		files.key += containerd.key
		commands = append(commands, []string{
			"tar", "-czf", "containerd-static-" + version[1:] + "-linux-" + runtime.GOARCH + ".tar.gz",
			"-C", containerd.dir, "--transform", "s,^,bin/,", "containerd", "containerd-shim-runc-v2", "ctr",
		})
	}
	return files, b.ensure(files, func(dir string) error {
		dir = filepath.Join(dir, releasesDir)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		for _, command := range commands {
			if _, err := run(ctx, append([]string{"env", "--chdir", dir}, command...)...); err != nil {
				return err
			}
		}
		return nil
	})
}
