package sim

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// process is one run of kubetend on a host: a daemon, or a command. Goroutines cannot
// be killed, so once it is dead, all that it tries to do fails.
type process struct {
	*world
	host *machine
	// ctx ends with it, and ended is when.
	ctx   context.Context
	stop  context.CancelFunc
	dead  bool
	ended time.Time
	// fileLock stands for one that the kernel releases with its holder.
	fileLock *semaphore.Weighted

	// These are a daemon's.
	daemon          *daemon.Daemon
	exited          func(supervisor.Exit)
	operation, step string
	state           lifecycle.State
	stateSince      time.Time
}

func (w *world) newProcess(h *machine, step string) *process {
	ctx, stop := context.WithCancel(context.Background())
	return &process{world: w, host: h, ctx: ctx, stop: stop, step: step, fileLock: semaphore.NewWeighted(1), state: lifecycle.Starting}
}

func (p *process) die() {
	if !p.dead {
		p.dead, p.ended = true, time.Now()
		p.stop()
	}
}

func (p *process) open(observer daemon.Observer) (*member.Deps, error) {
	deps, err := daemon.Assemble(observer, p.drivers(), p.platform)
	if err == nil {
		deps.Addons, deps.Volumes = noAddons{}, noAddons{}
	}
	return deps, err
}

func (p *process) input() (input desired.Input) {
	p.locked(func() { input = p.host.input })
	return input
}

// alive returns the host's daemon, or nil.
func (h *machine) alive() *process {
	if h.daemon == nil || h.daemon.dead {
		return nil
	}
	return h.daemon
}

// runInit keeps a daemon running for as long as its service is installed.
func (w *world) runInit(h *machine) {
	if old := h.daemon; h.disk.exists(unitFile) && (old == nil || old.dead && time.Since(old.ended) >= respawn) {
		w.startDaemon(h)
	}
}

func (w *world) startDaemon(h *machine) {
	if h.lockedByCommand || h.alive() != nil || !h.on() {
		return
	}
	p := w.newProcess(h, "boot")
	p.daemon = daemon.New(daemon.Sources{Open: p.open, Input: p.input, Event: p.follow})
	h.daemon = p
	w.running.Go(func() {
		defer p.locked(p.die)
		if n := p.daemon.Open(p.ctx); n != nil {
			defer n.Close()
			p.daemon.Serve(p.ctx)
		}
	})
}

// stored returns a host's state as its disk has it.
func (h *machine) stored() state.State {
	st, ok := decode[state.State](h.disk.read(layout.StateFile))
	if !ok {
		st, _ = decode[state.State](h.disk.read(layout.StateCopy))
	}
	return st
}
