package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/logfile"
)

// child is one name's succession of runs. At any time either its keeper
// goroutine or one command acts on it: a command dismisses the keeper first.
type child struct {
	name   string
	opts   *Options
	turn   chan struct{} // held by the command in progress
	wanted atomic.Bool   // Start was called at some time

	spec       Spec
	stopKeeper func() // nil while there is no keeper
	stopping   bool   // the current run was asked to end

	mu      sync.Mutex // lets status read what the one actor writes
	proc    *process
	history history
	// launching means that the record is of a run that may yet fail to start.
	launching bool
}

// history is what is known of earlier runs.
type history struct {
	restarts, quickExits int
	lastExit, lastOutput string
}

func newChild(name string, opts *Options) *child {
	return &child{name: name, opts: opts, turn: make(chan struct{}, 1)}
}

func (c *child) start(ctx context.Context, spec Spec) error {
	supervised := c.dismissKeeper()
	c.wanted.Store(true)
	c.spec = spec
	err := c.ensureRunning(ctx)
	c.stopping = false
	if err == nil || supervised {
		c.appointKeeper(context.WithoutCancel(ctx))
	}
	return err
}

func (c *child) ensureRunning(ctx context.Context) error {
	if err := c.adopt(); err != nil {
		return err
	}
	if c.proc != nil {
		if c.proc.running() {
			return nil
		}
		c.reap(ctx)
	}
	if err := awaitPorts(ctx, c.name, c.spec.Ports, c.opts.PortTimeout); err != nil {
		return err
	}
	if c.spec.Clear != nil {
		if err := c.spec.Clear(); err != nil {
			return fmt.Errorf("clear up before %s starts: %w", c.name, err)
		}
	}
	c.rotateLog()
	return c.launch(ctx)
}

func (c *child) launch(ctx context.Context) error {
	c.mu.Lock()
	c.launching = true
	c.mu.Unlock()

	proc, err := launch(ctx, c.spec, c.opts)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.proc, c.launching = proc, false
	if err == nil && c.history.lastExit != "" {
		c.history.restarts++
	}
	return err
}

// adopt takes over the run that an earlier daemon recorded, dead or alive.
func (c *child) adopt() error {
	if c.proc != nil {
		return nil
	}
	rec, err := readRecord(c.opts.RunDir, c.name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	proc, err := attach(rec)
	if err != nil {
		return err
	}
	c.setProcess(proc)
	return nil
}

func (c *child) stop(ctx context.Context) error {
	c.dismissKeeper()
	if err := c.adopt(); err != nil {
		return err
	}
	// A child that does not run holds none. Another's hold on one must not keep it from being stopped.
	var ports []int
	if c.proc != nil {
		ports = c.proc.Ports
		c.stopping = true
		if err := c.proc.terminate(ctx); err != nil {
			return err
		}
	}
	if err := c.forgetRun(); err != nil {
		return err
	}
	c.mu.Lock()
	c.history = history{}
	c.mu.Unlock()
	return awaitPorts(ctx, c.name, ports, c.opts.PortTimeout)
}

func (c *child) appointKeeper(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { c.keep(ctx) })
	c.stopKeeper = func() {
		cancel()
		keeper.Wait()
	}
}

// dismissKeeper reports whether there was a keeper.
func (c *child) dismissKeeper() bool {
	if c.stopKeeper == nil {
		return false
	}
	c.stopKeeper()
	c.stopKeeper = nil
	return true
}

// keep restarts the child whenever it ends, until ctx does.
func (c *child) keep(ctx context.Context) {
	for {
		if c.proc != nil {
			if !c.awaitExit(ctx) {
				return
			}
			c.reap(ctx)
		}
		if delay.Sleep(ctx, c.opts.backoff(c.history.quickExits)) != nil {
			return
		}
		if err := c.ensureRunning(ctx); err != nil && ctx.Err() == nil {
			c.mu.Lock()
			c.history.quickExits++
			c.history.lastExit = "could not start: " + err.Error()
			c.history.lastOutput = ""
			c.mu.Unlock()
			c.opts.OnError(fmt.Errorf("restart %s: %w", c.name, err))
		}
	}
}

// awaitExit tends the log until the run ends. It is false if ctx ends first.
func (c *child) awaitExit(ctx context.Context) bool {
	ticker := time.NewTicker(c.opts.LogInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return false
		case <-c.proc.ended:
			return true
		case <-ticker.C:
			c.rotateLog()
		}
	}
}

// reap accounts for a run that has ended, and sweeps its orphans.
func (c *child) reap(ctx context.Context) {
	if !c.stopping {
		c.reportExit()
	}
	// The record of the orphans is about to go, so the sweep must not be cut short.
	// One that fails is no reason to leave the child down.
	if err := errors.Join(c.proc.sweep(context.WithoutCancel(ctx), nil), c.forgetRun()); err != nil {
		c.opts.OnError(fmt.Errorf("clean up after %s: %w", c.name, err))
	}
}

func (c *child) reportExit() {
	output, err := logfile.Since(LogPath(c.opts.LogDir, c.name), c.proc.LogOffset)
	if err != nil {
		output = "(the output is lost: " + err.Error() + ")"
	}
	output = logfile.Excerpt(output)

	c.mu.Lock()
	c.history.lastExit, c.history.lastOutput = c.proc.exit, output
	c.history.quickExits++
	if c.stable() {
		c.history.quickExits = 0
	}
	c.mu.Unlock()
	c.opts.OnExit(Exit{Name: c.name, Status: c.proc.exit})
}

func (c *child) stable() bool {
	return time.Since(c.proc.Since) >= c.opts.StableAfter
}

func (c *child) forgetRun() error {
	c.setProcess(nil)
	return removeRecord(c.opts.RunDir, c.name)
}

func (c *child) setProcess(proc *process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.proc != nil {
		c.proc.release()
	}
	c.proc = proc
}

func (c *child) rotateLog() {
	rotated, err := logfile.Rotate(LogPath(c.opts.LogDir, c.name), c.opts.MaxLogSize)
	if err != nil {
		c.opts.OnError(err)
	}
	if rotated && c.proc != nil {
		c.proc.LogOffset = 0
	}
}

func (c *child) status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := Status{
		Name:       c.name,
		Restarts:   c.history.restarts,
		QuickExits: c.history.quickExits,
		LastExit:   c.history.lastExit,
		LastOutput: c.history.lastOutput,
	}
	switch {
	case c.launching:
	case c.proc == nil:
		if rec, err := readRecord(c.opts.RunDir, c.name); err == nil && rec.alive() {
			status.Running, status.PID, status.Since = true, rec.PID, rec.Since
		}
	case c.proc.running():
		status.Running, status.PID, status.Since = true, c.proc.PID, c.proc.Since
		if c.stable() {
			status.QuickExits = 0
		}
	}
	if !status.Running {
		status.Backoff = c.opts.backoff(status.QuickExits)
	}
	return status
}

// backoff is the pause before the start that follows so many quick exits.
func (o *Options) backoff(quickExits int) time.Duration {
	if quickExits <= 1 {
		return 0
	}
	return delay.Backoff(o.MinBackoff, o.MaxBackoff, quickExits-2)
}
