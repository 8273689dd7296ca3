package ops

import (
	"context"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file get the programs and images of each release that the node runs.

func fetchArtifacts(ctx context.Context, r *Run) (err error) {
	cfg := r.Node.Config
	transport := cfg.Transport()
	defer transport.CloseIdleConnections()
	request := func(version string) artifact.Request {
		return artifact.Request{
			Version: version, Bundle: r.Member.BundlePath(version), Mirror: cfg.Artifacts.Mirror, Transport: transport, Progress: operation.Progress(ctx),
		}
	}
	own := request(cfg.Version)
	own.Fresh = r.Store.Get().Node.Stage == state.Untouched
	own.Former = r.Store.Get().FormerBundle
	own.Runtime, own.CNI = runtimeNeeds(r, own.Fresh)
	// The digests apply only to the version that the config names, because every release uses the same file names.
	if asked := r.Entry.Target.Asked.Version; asked == "" || asked == cfg.Version {
		own.Digests = cfg.Artifacts.Digests
	}
	if r.Node.Programs, err = r.Artifacts.Ensure(ctx, own); err != nil {
		return err
	}
	// An upgrade that only prepares must not displace the bundle of the version that runs.
	if st, origin := r.Store.Get(), r.Node.Programs.Origin; origin != "" && origin != st.FormerBundle && (own.Fresh || st.Node.Config.Version == cfg.Version) {
		// A full disk must not keep the node down, and the next start tries again.
		_ = r.Store.Update(func(s *state.State) { s.FormerBundle = origin })
	}
	// A member takes a newer runtime from a bundle of any Kubernetes version. Skip
	// this on resume, when the bundle's medium may be gone.
	if r.Entry.Bundle != "" && !r.KeepsRuntime && !r.Entry.Did("fetch-artifacts") && r.Store.Get().Node.Stage == state.Member {
		if err := r.Artifacts.ExtractRuntime(ctx, artifact.Request{Bundle: r.Entry.Bundle, Progress: operation.Progress(ctx)}); err != nil {
			return err
		}
	}
	r.Node.Others = map[string]artifact.Set{}
	for _, version := range []string{r.Node.ComponentVersions.ControlPlane, r.Node.ComponentVersions.Datastore} {
		if version != "" {
			if r.Node.Others[version], err = r.Artifacts.Ensure(ctx, request(version)); err != nil {
				return err
			}
		}
	}
	r.Member.Images, err = r.Driver.Images(ctx, *r.Node)
	return err
}

// runtimeNeeds prefers kubetend's programs on a new node, because the host's own are often years
// old. If another containerd has already written data, the node keeps using that containerd.
func runtimeNeeds(r *Run, isNew bool) (runtime, plugins artifact.Need) {
	if r.Member.Runtime.NeedsPrograms() {
		runtime = artifact.Required
	} else if isNew && r.Member.Runtime.Managed && r.Member.Runtime.OwnsData {
		runtime = artifact.Preferred
	}
	switch _, hostHasPlugins := r.PodNetwork.Plugins(); {
	case r.Node.Config.Network.CNI.BringsPlugins():
	case !hostHasPlugins:
		plugins = artifact.Required
	case isNew && !r.Node.Config.EVE.Enabled:
		plugins = artifact.Preferred
	}
	return runtime, plugins
}

func loadImages(ctx context.Context, r *Run) error { return importImages(ctx, r, r.Started.SetImages) }

func importImages(ctx context.Context, r *Run, note func(cri.Images)) error {
	if err := r.Started.Loading().Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.Started.Loading().Release(1)
	for _, set := range r.Node.Others {
		if err := r.Member.CRI.EnsureImages(ctx, cri.Images{Archive: set.Images, Archived: set.ImageNames, Progress: operation.Progress(ctx)}); err != nil {
			return err
		}
	}
	images := cri.Images{Required: r.Member.Images.Required, Archive: r.Node.Programs.Images, Archived: r.Node.Programs.ImageNames}
	note(images)
	images.Progress = operation.Progress(ctx)
	return r.Member.CRI.EnsureImages(ctx, images)
}

// loadForLater loads images without changing the list of images that the running node needs.
func loadForLater(ctx context.Context, r *Run) error {
	return importImages(ctx, r, func(cri.Images) {})
}

func installTools(ctx context.Context, r *Run) error {
	// The links are a convenience, and /usr may be read-only.
	if err := r.Programs.Link(r.Driver.Tools(*r.Node)); err != nil {
		r.Status.Warn(err.Error())
	}
	if r.Node.Config.Network.CNI.BringsPlugins() {
		return nil
	}
	if err := r.PodNetwork.InstallPlugins(r.Member.PluginSource(r.Node.Programs)); err != nil || r.Member.Runtime.Managed || r.Member.Runtime.Embedded() {
		return err
	}
	// The next step reports a runtime that is down.
	searched, _, _ := r.Member.CRI.CNIDirs(ctx)
	return r.PodNetwork.LinkPlugins(searched)
}

// RestorePrograms installs those of the node's programs again that are gone or damaged. It restarts nothing.
func RestorePrograms(ctx context.Context, e Env) error {
	r := NewRun(e, Definition{}, state.Operation{Target: e.Store.Get().Node.Settings})
	return do(ctx, r, inspect, installTools)
}
