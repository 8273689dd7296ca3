// Package daemon is the long-running process. It feeds events to the lifecycle
// and carries out the effects. Its loop never blocks on work.
package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
)

// Sources says where a daemon gets its node and its config.
type Sources struct {
	// Open is retried until it succeeds.
	Open  func(Observer) (*member.Deps, error)
	Input func() desired.Input
	// Event, if set, is called synchronously for each event, and must not block.
	Event func(event.Event)
}

// Daemon runs a node's jobs, one at a time, and takes the requests for them.
type Daemon struct {
	sources Sources
	events  event.Log
	board   board

	// opened is closed once node is set.
	opened chan struct{}
	node   *node.Node

	inbox chan message
	// pulse tests that the daemon is alive: only the loop receives from it, or Open before the loop starts.
	pulse chan struct{}
	// exited is closed once nothing reads the inbox.
	exited chan struct{}

	// intake makes reading the config and sending the request for it one atomic step.
	intake sync.Mutex
	input  desired.Input
}

// New returns a daemon that has not started.
func New(sources Sources) *Daemon {
	d := &Daemon{sources: sources, opened: make(chan struct{}), inbox: make(chan message), pulse: make(chan struct{}), exited: make(chan struct{})}
	d.board.state, d.board.shown, d.board.changed = lifecycle.Starting, lifecycle.Starting, make(chan struct{}, 1)
	return d
}

// Open reads the node's state. It keeps trying, so that status can say what is
// wrong, and returns nil if ctx ends first. The caller has to close the node.
func (d *Daemon) Open(ctx context.Context) *node.Node {
	for {
		deps, err := d.sources.Open(Observer{
			Event:  d.publish,
			Crash:  func() { go d.post(lifecycle.Event{Trigger: lifecycle.Crashed}) },
			Change: func() { go d.revisit() },
		})
		if err == nil {
			d.node = node.New(deps)
			d.node.Restored = func(name string, result node.Result) { d.send(message{restored: &restored{name, result}}) }
			d.board.update(func(b *board) { b.failure = nil })
			close(d.opened)
			return d.node
		}
		d.holdUp(err)
		select {
		case <-ctx.Done():
			close(d.exited)
			return nil
		case <-d.pulse:
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// Serve runs the node that Open returned, until ctx is done or a reset or a release has finished.
func (d *Daemon) Serve(ctx context.Context) {
	// The checks outlive ctx, as the job that is ending may be one of their repairs.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { d.monitor(background) })
	wg.Go(func() { d.followWorkload(background) })
	wg.Go(func() { d.node.Run(background) })
	wg.Go(func() { d.Reconcile(lifecycle.Boot) })
	d.loop(ctx)
	close(d.exited)
	stop()
	wg.Wait()
}

func (d *Daemon) publish(e event.Event) {
	d.board.follow(e)
	if d.sources.Event != nil {
		d.sources.Event(e)
	}
	d.events.Publish(e)
}

func (d *Daemon) warn(what string, err error) {
	d.publish(event.Event{Type: event.Warning, Message: what + ": " + err.Error()})
}

// Events implements [control.Backend].
func (d *Daemon) Events() *event.Log { return &d.events }
