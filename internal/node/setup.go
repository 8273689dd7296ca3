package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/operation"
	"github.com/kubetend/kubetend/internal/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file put programs, files and records in place.

// toolDir receives links to the distribution's programs.
const toolDir = "/usr/local/bin"

func (w *work) prepareHost(ctx context.Context, _ operation.Progress) (err error) {
	if err := host.Prepare(ctx, w.site.Config); err != nil {
		return err
	}
	w.site.Facts, err = host.Inspect()
	return err
}

// bundlePath returns the bundle to take artifacts from. The config's own is
// passed over once it has served, if another version has since been put at its
// path: that must not keep the node from booting.
func (w *work) bundlePath() string {
	cfg, node := w.site.Config, w.store.Get().Node
	if w.entry.Bundle != "" || node.Stage != state.Member || cfg.Artifacts.Bundle != node.Config.Artifacts.Bundle {
		return cmp.Or(w.entry.Bundle, cfg.Artifacts.Bundle)
	}
	if manifest, err := bundle.Inspect(cfg.Artifacts.Bundle); err != nil || manifest.Version != cfg.Version {
		return ""
	}
	return cfg.Artifacts.Bundle
}

func (w *work) fetchArtifacts(ctx context.Context, progress operation.Progress) (err error) {
	cfg := w.site.Config
	_, hostHasPlugins := podnet.Plugins()
	transport := cfg.Transport()
	defer transport.CloseIdleConnections()
	w.site.Programs, err = w.artifacts.Ensure(ctx, artifact.Request{
		Version: cfg.Version, Runtime: w.runtime.NeedsPrograms(), CNI: !hostHasPlugins,
		Bundle: w.bundlePath(), Mirror: cfg.Artifacts.Mirror, Digests: cfg.Artifacts.Digests,
		Transport: transport, Progress: progress,
	})
	if err != nil {
		return err
	}
	w.images, err = w.driver.Images(ctx, w.site)
	return err
}

func (w *work) render(ctx context.Context, _ operation.Progress) (err error) {
	if !w.runtime.Managed {
		// kubelet has to follow a runtime that kubetend does not configure.
		driver, err := w.client.CgroupDriver(ctx)
		if err != nil {
			return err
		}
		w.site.Facts.CgroupDriver = cmp.Or(driver, w.site.Facts.CgroupDriver)
	}
	w.files, err = w.driver.Render(ctx, w.site)
	return err
}

// claimHost records the choices made, ahead of anything that reset must remove.
func (w *work) claimHost(context.Context, operation.Progress) error {
	return w.store.Update(func(s *state.State) {
		w.record(s, cmp.Or(s.Node.Stage, state.Claimed))
		// A first start is no restart.
		s.HooksOwed = false
	})
}

func (w *work) record(s *state.State, stage state.Stage) {
	s.Node = state.Node{Stage: stage, Settings: w.entry.Target, Addresses: w.site.Addresses, Runtime: w.runtime}
}

func (w *work) installTools(context.Context, operation.Progress) error {
	plugins, _ := podnet.Plugins()
	errs := []error{podnet.InstallPlugins(cmp.Or(w.site.Programs.CNIDir, plugins))}
	for _, tool := range w.driver.Tools(w.site) {
		if _, has := host.Program(filepath.Base(tool)); has {
			continue
		}
		// The links are a convenience, and /usr may be read-only.
		link := filepath.Join(toolDir, filepath.Base(tool))
		if _, err := os.Lstat(link); errors.Is(err, os.ErrNotExist) {
			if err := durable.Symlink(tool, link); err != nil {
				w.warn(err.Error())
			}
		}
	}
	return errors.Join(errs...)
}

// enterCluster clears the ground. From here on, what is found there is this cluster's.
func (w *work) enterCluster(context.Context, operation.Progress) error {
	if !w.site.Founded {
		if err := w.setAside("leftovers of an earlier cluster are in "); err != nil {
			return err
		}
	}
	w.site.Founded, w.site.Cluster.Shared = true, w.entry.Cluster.Shared
	return w.store.Update(func(s *state.State) {
		w.record(s, state.Founded)
		s.Cluster = w.site.Cluster
	})
}

func (w *work) setAside(notice string) error {
	if err := w.driver.SetAside(w.site, w.asideDir()); err != nil {
		return err
	}
	if _, err := os.Stat(w.asideDir()); err == nil {
		w.notice(notice + w.asideDir())
	}
	return nil
}

// installFiles makes sure that the main process is stopped, so that it starts
// on the new files and never sees half of them.
func (w *work) installFiles(ctx context.Context, _ operation.Progress) error {
	if err := w.stopMain(ctx, quiet); err != nil {
		return err
	}
	return w.files.Install(w.site)
}

// restoreFiles renders the last good config again, which needs no saved copies.
func (w *work) restoreFiles(ctx context.Context) error {
	old, err := w.lastGood(ctx, lifecycle.DoReconfigure)
	if err != nil {
		return err
	}
	return old.do(ctx, old.render, old.installFiles, old.startRuntime)
}

func (w *work) verifyFiles(ctx context.Context, progress operation.Progress) error {
	damaged, err := w.driver.Damaged(w.site, w.store.Get().Node.Stage == state.Member)
	if err != nil || damaged == nil {
		return err
	}
	if err := w.render(ctx, progress); err != nil {
		return err
	}
	for _, path := range damaged {
		if err := host.MoveAside(path, filepath.Join(w.asideDir(), path)); err != nil {
			return err
		}
	}
	w.warn("replacing what is missing or cannot be trusted, and keeping the old in " + w.asideDir() + ": " + strings.Join(damaged, ", "))
	w.repaired = true
	return w.files.Install(w.site)
}

// commit makes the operation's config the last good one.
func (w *work) commit(context.Context, operation.Progress) error {
	err := w.store.Update(func(s *state.State) {
		w.record(s, state.Member)
		s.Bundle, s.Rejected = "", nil
		if w.action() != lifecycle.DoJoin {
			return
		}
		s.Setback = state.Setback{}
		// The data of a cluster that has gone on without the node is nothing to go back to.
		if from := w.entry.From; from.Node.HasCluster() && from.Cluster.Ousted == nil {
			s.Saved = state.Saved{Life: from, Dir: w.savedDir(), Time: w.entry.Started}
		}
	})
	if err == nil {
		w.forgetBundle(w.entry.Bundle)
	}
	return err
}
