package sim

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
)

// This file does what the commands of the CLI do.

// commandTimeout is how long an operator waits for a command.
const commandTimeout = 20 * time.Minute

func (w *world) n(number int) *machine { return w.hosts[number-1] }

// configure writes a host's config file.
func (w *world) configure(h *machine, lines ...string) {
	w.install(h, []byte("apiVersion: kubetend/v1\nkind: NodeConfig\n"+strings.Join(lines, "\n")))
}

func (w *world) install(h *machine, text []byte) {
	cfg := must(config.Loader{}.Parse(layout.ConfigFile, text, ""))
	w.locked(func() { h.input = desired.Input{Config: cfg, FromFile: true} })
}

// beside runs a command in a process of its own. A power cut ends it.
func (w *world) beside(h *machine, name string, command func(context.Context, *node.Node) error) error {
	var p *process
	w.locked(func() {
		p = w.newProcess(h, name)
		if h.commands = append(h.commands, p); !h.on() {
			p.die()
		}
	})
	defer w.locked(p.die)
	deps, err := p.open(daemon.Observer{})
	if err != nil {
		return err
	}
	n := node.New(deps)
	defer n.Close()
	ctx, cancel := context.WithTimeout(p.ctx, commandTimeout)
	defer cancel()
	return command(ctx, n)
}

// inDaemonsPlace is beside for a command that takes the daemon's lock.
func (w *world) inDaemonsPlace(h *machine, command func(context.Context, *node.Node) error) error {
	var held bool
	if w.locked(func() {
		held, h.lockedByCommand = h.lockedByCommand || h.alive() != nil, h.lockedByCommand || h.alive() == nil
	}); held {
		return daemon.ErrRunning
	}
	defer w.locked(func() { h.lockedByCommand = false })
	return w.beside(h, "command", command)
}

// submit gives a request to the daemon, and follows it to its end. Without a daemon, it records the request and starts one.
func (w *world) submit(h *machine, request control.Request) error {
	var p *process
	w.locked(func() {
		w.note("COMMAND on %s: %s %s", h.name, request.Verb, request.Version)
		h.mayFound = h.mayFound || request.Verb == lifecycle.Leave || request.Verb == lifecycle.Reset
		p = h.alive()
	})
	if p == nil {
		if err := w.handOver(h, request); err != nil {
			return err
		}
		w.locked(func() {
			w.startDaemon(h)
			p = h.alive()
		})
	}
	if p == nil {
		return errDead
	}
	_, reply, err := p.daemon.Submit(p.ctx, request)
	if err != nil {
		// The real daemon's watcher sees the config that the command has installed.
		if request.Verb == lifecycle.Reconcile && request.Token == "" || h.stored().Node.HasCluster() {
			p.daemon.Reconcile(lifecycle.ConfigChange)
		}
		return err
	}
	select {
	case result := <-reply:
		if result.Problems != nil {
			return result.Problems
		}
		return nil
	case <-time.After(commandTimeout):
		return errors.New("the command has not returned")
	}
}

func (w *world) handOver(h *machine, request control.Request) error {
	var installed bool
	w.locked(func() { installed = h.disk.exists(unitFile) })
	if installed || !slices.Contains([]lifecycle.Verb{lifecycle.Reconcile, lifecycle.Adopt, lifecycle.Restore}, request.Verb) {
		return errors.New("the daemon does not run")
	}
	return w.inDaemonsPlace(h, func(ctx context.Context, n *node.Node) error {
		if err := daemon.Consult(ctx, n, request); err != nil {
			return err
		}
		if err := daemon.Record(n, request, h.input); err != nil {
			return err
		}
		return n.Disk.WriteFile(unitFile, nil, 0o644)
	})
}

func (w *world) do(h *machine, verb lifecycle.Verb) error {
	return w.submit(h, control.Request{Verb: verb})
}

// up finishes a reset or a release that was cut, as the real one does.
func (w *world) up(h *machine, version string) error {
	if err := w.finishCut(h); err != nil {
		return err
	}
	return w.submit(h, control.Request{Verb: lifecycle.Reconcile, Bundle: version})
}

// end is a reset or a release. They need no daemon.
func (w *world) end(h *machine, verb lifecycle.Verb) error {
	var served bool
	w.locked(func() { served = h.disk.exists(unitFile) })
	if served {
		return w.do(h, verb)
	}
	return w.finishCut(h)
}

func (w *world) finishCut(h *machine) error {
	var pending lifecycle.Action
	w.locked(func() {
		if h.alive() == nil && !h.disk.exists(unitFile) {
			pending = lifecycle.Action(h.stored().Operation.Name)
		}
	})
	if !pending.Ends() {
		return nil
	}
	return w.inDaemonsPlace(h, func(ctx context.Context, n *node.Node) error {
		if result := n.Serve(ctx, ctx, lifecycle.Job{Verb: lifecycle.Verb(pending)}, h.input); result.Problems != nil {
			return result.Problems
		}
		return nil
	})
}

func (w *world) token(h *machine, kind token.Kind) (text config.Secret, err error) {
	err = w.beside(h, "token create", func(ctx context.Context, n *node.Node) error {
		t, err := n.Admin().CreateToken(ctx, kind, time.Now().Add(24*time.Hour))
		if err != nil {
			return err
		}
		text = config.Secret(must(t.Encode()))
		return n.Admin().AwaitGrowth(ctx, t, func() {})
	})
	return text, err
}

func (w *world) join(h *machine, text config.Secret) error {
	if err := w.finishCut(h); err != nil {
		return err
	}
	return w.submit(h, control.Request{Verb: lifecycle.Reconcile, Token: text, ChangeRole: true})
}

func (w *world) backUp(h *machine) (archive []byte, err error) {
	err = w.beside(h, "backup create", func(ctx context.Context, n *node.Node) error {
		made, err := n.Backups.Create(ctx, backup.Manual)
		if err == nil {
			archive, err = n.Disk.ReadFile(filepath.Join(layout.BackupDir, made.Name))
		}
		return err
	})
	return archive, err
}

func (w *world) restore(h *machine, archive []byte) error {
	request := control.Request{Verb: lifecycle.Restore}
	err := w.beside(h, "backup restore", func(_ context.Context, n *node.Node) (err error) {
		request.Unpacked, err = ops.Unpack(n.Env, bytes.NewReader(archive), nil)
		return err
	})
	if err != nil {
		return err
	}
	return w.submit(h, request)
}

func (w *world) upgrade(h *machine, version string) error {
	return w.submit(h, control.Request{Verb: lifecycle.Upgrade, Version: version})
}

func (w *world) upgradeCluster(h *machine, version string) error {
	return w.beside(h, "upgrade --cluster", func(ctx context.Context, n *node.Node) error {
		_, err := n.Admin().SetTarget(ctx, version, nil)
		return err
	})
}

// adopt installs the config that keeps the node as it is.
func (w *world) adopt(h *machine) error {
	if err := w.finishCut(h); err != nil {
		return err
	}
	err := w.beside(h, "adopt", func(ctx context.Context, n *node.Node) error {
		found, err := ops.Examine(ctx, n.Env)
		if err == nil {
			w.install(h, found.Text)
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.do(h, lifecycle.Adopt)
}

func (w *world) removeMember(h *machine, name string) error {
	return w.beside(h, "member remove", func(ctx context.Context, n *node.Node) error {
		_, err := n.Admin().RemoveMember(ctx, name)
		return err
	})
}

func (w *world) leaveByForce(h *machine) error {
	return w.submit(h, control.Request{Verb: lifecycle.Leave, Force: true})
}

func (w *world) startAfresh(h *machine) error {
	if err := w.end(h, lifecycle.Reset); err != nil {
		return err
	}
	time.Sleep(respawn)
	return w.up(h, w.kept.version)
}
