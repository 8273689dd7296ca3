package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file get the programs and images of each release that the node runs.

// toolDir receives links to the distribution's programs.
const toolDir = "/usr/local/bin"

// bundlePath returns the bundle to take a version's artifacts from. A member
// passes over one of another version, which may be meant for an upgrade, and one
// that has served and gone: neither must keep it from booting.
func (w *work) bundlePath(version string) string {
	cfg, node := w.site.Config, w.store.Get().Node
	for _, path := range []string{w.entry.Bundle, cfg.Artifacts.Bundle} {
		if path == "" {
			continue
		}
		manifest, err := bundle.Inspect(path)
		untried := path != node.Config.Artifacts.Bundle && (w.entry.Stage == "" || w.entry.Stage == upgrade.Prepare)
		if manifest.Version == version || version == cfg.Version && (node.Stage != state.Member || untried && err != nil) {
			return path
		}
	}
	return ""
}

func (w *work) fetchArtifacts(ctx context.Context, progress operation.Progress) (err error) {
	cfg := w.site.Config
	transport := cfg.Transport()
	defer transport.CloseIdleConnections()
	request := func(version string) artifact.Request {
		return artifact.Request{
			Version: version, Bundle: w.bundlePath(version), Mirror: cfg.Artifacts.Mirror, Transport: transport, Progress: progress,
		}
	}
	own := request(cfg.Version)
	own.Fresh = w.store.Get().Node.Stage == state.Untouched
	own.Runtime, own.CNI = w.runtimeNeeds(own.Fresh && w.action() != lifecycle.DoAdopt)
	// File names recur in each release, and the digests are of the one that the config names.
	if asked := w.entry.Target.Asked.Version; asked == "" || asked == cfg.Version {
		own.Digests = cfg.Artifacts.Digests
	}
	if w.site.Programs, err = w.artifacts.Ensure(ctx, own); err != nil {
		return err
	}
	// A member takes a newer runtime from a bundle of any Kubernetes version. The medium may be gone when this is resumed.
	if w.entry.Bundle != "" && w.entry.Stage == "" && !w.entry.Did("fetch-artifacts") && w.store.Get().Node.Stage == state.Member {
		if err := w.artifacts.ExtractRuntime(ctx, artifact.Request{Bundle: w.entry.Bundle, Progress: progress}); err != nil {
			return err
		}
	}
	w.site.Others = map[string]artifact.Set{}
	for _, version := range []string{w.site.Apart.ControlPlane, w.site.Apart.Datastore} {
		if version != "" {
			if w.site.Others[version], err = w.artifacts.Ensure(ctx, request(version)); err != nil {
				return err
			}
		}
	}
	w.images, err = w.driver.Images(ctx, w.site)
	return err
}

// runtimeNeeds gives a new node kubetend's programs even if the host has its own, which
// are often years behind. Data that another containerd has written stays with that one.
func (w *work) runtimeNeeds(isNew bool) (runtime, plugins artifact.Need) {
	if w.runtime.NeedsPrograms() {
		runtime = artifact.Required
	} else if isNew && w.runtime.Managed && w.runtime.OwnsData {
		runtime = artifact.Preferred
	}
	switch _, hostHasPlugins := podnet.Plugins(); {
	case w.site.Config.Network.CNI.BringsPlugins():
	case !hostHasPlugins:
		plugins = artifact.Required
	case isNew && !w.site.Config.EVE.Enabled:
		plugins = artifact.Preferred
	}
	return runtime, plugins
}

func (w *work) loadImages(ctx context.Context, progress operation.Progress) error {
	if err := w.loading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.loading.Release(1)
	for _, set := range w.site.Others {
		if err := w.client.EnsureImages(ctx, cri.Images{Archive: set.Images, Archived: set.ImageNames, Progress: progress}); err != nil {
			return err
		}
	}
	images := cri.Images{Required: w.images.Required, Archive: w.site.Programs.Images, Archived: w.site.Programs.ImageNames}
	if w.entry.Stage != upgrade.Prepare {
		w.locked(func() { w.loaded = images })
	}
	images.Progress = progress
	return w.client.EnsureImages(ctx, images)
}

// dropVersions gives back the disk space of the versions before all that are needed.
func (n *Node) dropVersions(ctx context.Context, needed []string) error {
	before := len(n.artifacts.Versions())
	if err := n.artifacts.DropBefore(cri.SearchedDirs(), needed...); err != nil || len(n.artifacts.Staged()) == before {
		return err
	}
	// Images that stay pinned are no reason to call an upgrade failed.
	if err := n.unpinDropped(ctx); err != nil {
		n.warn(err.Error())
	}
	return nil
}

func (n *Node) unpinDropped(ctx context.Context) error {
	w, err := n.inspected(ctx)
	if err != nil {
		return err
	}
	var kept []string
	for _, version := range n.artifacts.Staged() {
		site := w.site.As(version)
		site.Programs = n.artifacts.Lookup(version)
		images, err := w.driver.Images(ctx, site)
		if err != nil {
			return err
		}
		kept = slices.Concat(kept, images.Required, site.Programs.ImageNames, []string{site.Programs.Bridge})
	}
	// An image that only an earlier bundle had, such as an application's, may be the only copy.
	own := w.neededImages().Required
	kept = slices.DeleteFunc(kept, func(image string) bool {
		repository, _ := splitTag(image)
		return !slices.ContainsFunc(own, func(needed string) bool { return strings.HasPrefix(needed, repository+":") })
	})
	if err := w.loading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.loading.Release(1)
	return w.client.UnpinOtherTags(ctx, kept)
}

func (w *work) installTools(ctx context.Context, _ operation.Progress) error {
	for name, tool := range w.driver.Tools(w.site) {
		link := filepath.Join(toolDir, name)
		_, hostHasIt := host.Program(name)
		if _, err := os.Lstat(link); w.ownLink(link) || !hostHasIt && errors.Is(err, os.ErrNotExist) {
			// The links are a convenience, and /usr may be read-only.
			if err := durable.Symlink(tool, link); err != nil {
				w.warn(err.Error())
			}
		}
	}
	if w.site.Config.Network.CNI.BringsPlugins() {
		return nil
	}
	plugins, _ := podnet.Plugins()
	if err := podnet.InstallPlugins(cmp.Or(w.site.Programs.CNIDir, plugins)); err != nil || w.runtime.Managed || w.runtime.Embedded() {
		return err
	}
	// A runtime that is down is for the next step to name.
	searched, _, _ := w.client.CNIDirs(ctx)
	return podnet.LinkPlugins(searched)
}

func (w *work) ownLink(path string) bool {
	target, err := os.Readlink(path)
	return err == nil && (strings.HasPrefix(target, layout.ArtifactDir+"/") || target == w.driver.Tools(w.site)[filepath.Base(path)])
}
