package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file put files and records in place.

func (w *work) prepareHost(ctx context.Context, _ operation.Progress) (err error) {
	if w.site.Config.Host.AdvanceClock {
		if moved, err := clock.Host().Advance(); err != nil {
			return err
		} else if moved {
			w.notice("the clock had gone back, and is set to the last time seen")
		}
	}
	if err := host.Prepare(ctx, w.site.Config); err != nil {
		return err
	}
	w.prepared = true
	w.site.Facts, err = host.Inspect()
	return err
}

func (w *work) render(ctx context.Context, _ operation.Progress) error {
	return w.do(ctx, w.validate, w.renderFiles)
}

// validate holds all by which a first rendering can be refused, so that a refusal leaves nothing to undo.
func (w *work) validate(ctx context.Context, _ operation.Progress) error {
	if err := clock.Host().Check(); err != nil {
		return w.unlessRepairing(err)
	}
	if err := w.followRuntime(ctx); err != nil {
		return err
	}
	return w.driver.Validate(ctx, w.site)
}

func (w *work) renderFiles(ctx context.Context, _ operation.Progress) (err error) {
	w.files, err = w.driver.Render(ctx, w.site)
	return err
}

// unlessRepairing marks a failure that time may cure. A repair that stayed pending would hold up all others.
func (w *work) unlessRepairing(err error) error {
	if w.action() == lifecycle.DoRepair {
		return err
	}
	return operation.Later(err)
}

// followRuntime gives kubelet the cgroup driver of a runtime that kubetend does not configure.
func (w *work) followRuntime(ctx context.Context) error {
	if w.runtime.Managed || w.runtime.Embedded() {
		return nil
	}
	driver, err := w.client.CgroupDriver(ctx)
	if driver == "systemd" && !w.site.Facts.Systemd {
		return &problem.Problem{
			Code: CodeCgroupDriver, Severity: problem.Error,
			Message: fmt.Sprintf("the host's %s leaves cgroups to systemd, which does not run", w.runtime.Kind),
			Remedy:  "set SystemdCgroup = false for containerd, or cgroup_manager = \"cgroupfs\" for CRI-O, and restart it",
		}
	}
	w.site.Facts.CgroupDriver = cmp.Or(driver, w.site.Facts.CgroupDriver)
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
	s.Node = state.Node{Stage: stage, Settings: w.entry.Target, Addresses: w.site.Addresses, Runtime: state.Runtime(w.runtime), Since: cmp.Or(s.Node.Since, w.entry.Started)}
	// If they were lost, the host's older containerd must not get the data.
	s.Node.Runtime.OwnPrograms = w.runtime.OwnPrograms || w.site.Programs.ContainerdDir != ""
}

// enterCluster clears the ground. From here on, what is found there is this cluster's.
func (w *work) enterCluster(context.Context, operation.Progress) error {
	if !w.site.Founded {
		if err := distro.SetAsidePods(w.asideDir()); err != nil {
			return err
		}
		if err := w.setAside("leftovers of an earlier cluster are in "); err != nil {
			return err
		}
	}
	if was, role := w.entry.From.Node, w.site.Config.Role; was.HasCluster() && was.Config.Role != role {
		w.notice(fmt.Sprintf("the node was a %s, and is a %s from now on", was.Config.Role, role))
	}
	w.site.Founded, w.site.Cluster.Shared = true, w.entry.Cluster.Shared
	return w.store.Update(func(s *state.State) {
		w.record(s, state.Founded)
		s.Life, s.Stopped = state.Life{Node: s.Node, Cluster: w.site.Cluster}, false
		// The cluster has gone on without the node, perhaps from a backup.
		s.Rewound = w.action() == lifecycle.DoJoin && w.entry.From.Cluster.ID == w.site.Cluster.ID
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
	if w.site.Renew {
		w.locked(func() { w.mended = time.Now() })
	}
	if err := errors.Join(clock.Host().Note(), w.files.Install(w.site)); err != nil {
		return err
	}
	return w.noteFit()
}

func (w *work) noteFit() error { return w.store.Update(func(s *state.State) { s.Fitted = w.fit() }) }

// seedDatastore is only for a cluster that has never served.
func (w *work) seedDatastore(ctx context.Context, _ operation.Progress) error {
	if seeder, seeds := w.driver.(distro.Seeder); seeds && w.store.Get().Node.Stage != state.Member {
		return seeder.Seed(ctx, w.site)
	}
	return nil
}

// restoreFiles renders the last good config again, which needs no saved copies.
func (w *work) restoreFiles(ctx context.Context) error {
	old, err := w.lastGood(ctx, lifecycle.DoReconfigure)
	if err != nil {
		return err
	}
	return old.do(ctx, old.render, old.installFiles, old.startRuntime)
}

// commit makes the operation's config the last good one.
func (w *work) commit(ctx context.Context, _ operation.Progress) error {
	was := w.store.Get().Node
	err := w.store.Update(func(s *state.State) {
		if to := w.entry.Target.Asked.Version; s.Node.Stage == state.Member && to != "" && to != s.Node.Asked.Version {
			// The config has been judged, and only one with a route gets here.
			if route, err := findRoute(s.Node.Parts(), to); err == nil {
				route[len(route)-1].Bundle = w.entry.Bundle
				aim(s, route, true)
			}
		}
		w.record(s, state.Member)
		s.Bundle, s.Rejected, s.Reapply = "", nil, false
		if w.action() != lifecycle.DoJoin {
			return
		}
		s.Setback = state.Setback{}
		// The data of a cluster that has gone on without the node is nothing to go back to.
		if from := w.entry.From; from.Node.HasCluster() && from.Cluster.Belongs() {
			s.Saved = state.Saved{Life: from, Dir: w.savedDir(), Time: w.entry.Started}
		}
	})
	if err == nil {
		w.forgetBundle(w.entry.Bundle)
		// An add-on may be the pod network, which the next step waits for.
		w.nudgeWatch()
		if was.Stage == state.Member {
			w.tellChanges(ctx, was.Settings)
		}
	}
	return err
}

func (w *work) tellChanges(ctx context.Context, was state.Settings) {
	now := w.entry.Target
	var keys []string
	// The version in force moves only in an upgrade.
	was.Config.Version, now.Config.Version = was.Asked.Version, now.Asked.Version
	for _, change := range config.Diff(was.Config, now.Config) {
		keys = append(keys, change.Path)
	}
	if keys != nil {
		w.publish(event.Event{Type: event.ConfigChanged, Keys: keys, Message: strings.Join(keys, ", ")})
	}
	if slices.Contains(keys, config.KeyEncryptAtRest) {
		w.nameClearText(ctx)
	}
}
