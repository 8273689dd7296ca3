package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/artifact/registry"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
)

func (d *draft) gatherFromNetwork(ctx context.Context) error {
	d.Version = cmp.Or(d.Version, d.distribution.DefaultVersion())
	registries, err := registry.New(d.Config)
	if err != nil {
		return err
	}
	// Images are looked up first: a mistyped name should not cost every download.
	required, err := d.kit.fromNetwork(d, ctx)
	if err != nil {
		return err
	}
	if err := d.resolveImages(ctx, registries, required); err != nil {
		return err
	}
	d.addEtcdBridge(ctx, registries, required)
	components := d.kit.programs(d.Version)
	if !d.WithoutRuntime {
		components = append(components, runtimeComponents()...)
		for _, version := range release.BundledContainerds() {
			if version != release.Containerd {
				components = append(components, containerdStep(version))
			}
		}
	}
	for _, c := range components {
		path, err := d.fetch(ctx, c, d.Arch, d.Config.Artifacts.Digests)
		if err != nil {
			return err
		}
		if err := d.addFile(c, path); err != nil {
			return err
		}
	}
	return nil
}

// addEtcdBridge goes on without it, as only some upgrades need it, and those look for it before they start.
func (d *draft) addEtcdBridge(ctx context.Context, registries *registry.Client, required []string) {
	name, err := ociarchive.Normalize(etcdBridge(d.Version, required))
	if err != nil {
		return
	}
	image, err := registries.Image(ctx, name, d.Arch)
	if err != nil {
		d.Progress(fmt.Sprintf("leaving out %s, which an upgrade to %s may need: %v", name, d.Version, err))
		return
	}
	d.images[name] = image
}

// etcdBridge returns the image that etcd may have to run on its way to the one
// among a version's images, or "".
func etcdBridge(version string, images []string) string {
	for _, image := range images {
		if i, tag := strings.LastIndex(image, "/etcd:"), release.EtcdBridgeFor(version); i >= 0 && tag != "" {
			return image[:i] + "/etcd:" + tag
		}
	}
	return ""
}

func (d *draft) fetch(ctx context.Context, c component, arch string, digests map[string]string) (string, error) {
	client := download.Client{Transport: d.Config.Transport(), Mirror: d.Config.Artifacts.Mirror, Progress: d.Progress}
	path := filepath.Join(d.downloads(), arch, c.fileName(arch))
	_, err := client.Fetch(ctx, c.published(arch, digests), path, 0o755)
	return path, err
}

func (d *draft) resolveImages(ctx context.Context, registries *registry.Client, required []string) error {
	names, err := d.wantedImages(required)
	if err != nil {
		return err
	}
	var faults []error
	for _, name := range names {
		d.Progress("looking up " + name)
		d.images[name], err = registries.Image(ctx, name, d.Arch)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			faults = append(faults, err)
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeIncomplete, Severity: problem.Error,
		Message:  fmt.Sprintf("cannot pull %d of %d images", len(faults), len(names)),
		Evidence: errors.Join(faults...).Error(),
		Remedy:   "Check the names, and give mirrors, credentials or a proxy in a config with -f.",
	}
}
