package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/download"
	"github.com/kubetend/kubetend/internal/problem"
	"github.com/kubetend/kubetend/internal/registry"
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
	components := d.kit.programs(d.Version)
	if !d.WithoutRuntime {
		components = slices.Concat(components, runtimeComponents(), cniComponents())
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
