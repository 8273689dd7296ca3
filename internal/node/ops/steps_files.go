package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file put the distribution's files and the node's records in place.

func render(ctx context.Context, r *Run) error {
	return do(ctx, r, validate, renderFiles)
}

// validate runs every check that can refuse a first rendering, so that a refusal leaves nothing to undo.
func validate(ctx context.Context, r *Run) error {
	if err := r.Clock.Check(); err != nil {
		return operation.Later(err)
	}
	if err := r.Member.FollowRuntime(ctx); err != nil {
		return err
	}
	return r.Driver.Validate(ctx, *r.Node)
}

func renderFiles(ctx context.Context, r *Run) (err error) {
	r.Member.Files, err = r.Driver.Render(ctx, *r.Node)
	return err
}

// installFiles makes sure that the main process is stopped, so that it starts
// on the new files and never sees half of them.
func installFiles(ctx context.Context, r *Run) error {
	if err := stopMain(ctx, r); err != nil {
		return err
	}
	if r.Node.Renew {
		r.Status.NoteFilesReplaced()
	}
	if err := errors.Join(r.Clock.Note(), r.Member.Files.Install(*r.Node)); err != nil {
		return err
	}
	return noteHostSettings(r)
}

func noteHostSettings(r *Run) error {
	return r.Store.Update(func(s *state.State) { s.HostSettings = r.Member.HostSettings() })
}

// restoreFiles renders the last good config again, which needs no saved copies.
func restoreFiles(ctx context.Context, r *Run) error {
	old, err := lastGood(ctx, r, Options{Restarts: true})
	if err != nil {
		return err
	}
	return do(ctx, old, render, installFiles, startRuntime)
}

func enterCluster(ctx context.Context, r *Run) error {
	return enterClusterAnd(ctx, r, func(*state.State) {})
}

// enterClusterAnd sets aside any leftovers and records the node's new cluster.
// From then on, all data in the node's folders belongs to that cluster.
func enterClusterAnd(_ context.Context, r *Run, also func(*state.State)) error {
	if !r.Node.Founded {
		if err := r.Storage.SetAsidePods(asideDir(r)); err != nil {
			return err
		}
		if err := setAside(r, "leftovers of an earlier cluster are in "); err != nil {
			return err
		}
	}
	if was, role := r.Entry.From.Node, r.Node.Config.Role; was.HasCluster() && was.Config.Role != role {
		r.Status.Notice(fmt.Sprintf("the node was a %s, and is a %s from now on", was.Config.Role, role))
	}
	r.Node.Founded, r.Node.Cluster.Shared = true, r.Entry.Cluster.Shared
	return r.Store.Update(func(s *state.State) {
		recordNode(r, s, state.Founded)
		s.Life, s.Stopped = state.Life{Node: s.Node, Cluster: r.Node.Cluster}, false
		// A cluster that is new to the node has no pods on it, so all fit. A restored one has those of its backup.
		s.Rewound, s.Reserves = false, s.Reserves || r.Entry.Unpacked == "" && r.Entry.From.Cluster.ID != r.Node.Cluster.ID
		also(s)
	})
}

func setAside(r *Run, notice string) error {
	if err := r.Driver.SetAside(*r.Node, asideDir(r)); err != nil {
		return err
	}
	if _, err := r.Disk.Stat(asideDir(r)); err == nil {
		r.Status.Notice(notice + asideDir(r))
	}
	return nil
}

func commit(ctx context.Context, r *Run) error { return commitAnd(ctx, r, func(*state.State) {}) }

// commitAnd makes the operation's config the last good one.
func commitAnd(ctx context.Context, r *Run, also func(*state.State)) error {
	was := r.Store.Get().Node
	err := r.Store.Update(func(s *state.State) {
		if to := r.Entry.Target.Asked.Version; s.Node.Stage == state.Member && to != "" && to != s.Node.Asked.Version {
			// The config has already been checked, so a route exists.
			if route, err := r.FindRoute(s.Node.Parts(), to); err == nil {
				route[len(route)-1].Bundle = r.Entry.Bundle
				desired.Aim(s, route, true)
			}
		}
		recordNode(r, s, state.Member)
		s.Bundle, s.Rejected, s.Reapply = "", nil, false
		also(s)
	})
	if err == nil {
		r.Desired.ForgetBundle(r.Entry.Bundle)
		// An add-on may be the pod network, which the next step waits for.
		r.Sync.Nudge()
		if was.Stage == state.Member {
			tellChanges(ctx, r, was.Settings)
		}
	}
	return err
}

func tellChanges(ctx context.Context, r *Run, was state.Settings) {
	now := r.Entry.Target
	var keys []string
	// Compare the requested versions, because the version in force changes only in an upgrade.
	was.Config.Version, now.Config.Version = was.Asked.Version, now.Asked.Version
	for _, change := range config.Diff(was.Config, now.Config) {
		keys = append(keys, change.Path)
	}
	if keys != nil {
		r.Status.Publish(event.Event{Type: event.ConfigChanged, Keys: keys, Message: strings.Join(keys, ", ")})
	}
	if slices.Contains(keys, config.KeyEncryptAtRest) {
		if err := (&backups.ClearText{Keeper: r.Backups}).Find(ctx); err != nil {
			r.Status.Warn(problem.Quote(problem.From(err, "", "")))
		}
	}
}
