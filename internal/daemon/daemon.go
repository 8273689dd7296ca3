// Package daemon is the long-running process. It feeds events to the lifecycle
// and carries out the effects, and never itself waits on work.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
)

type daemon struct {
	events event.Log
	board  board
	shown  *exposure

	// opened is closed once node is set.
	opened chan struct{}
	node   *node.Node

	// eve is nil unless the config asks for it.
	eve *eve.Source

	inbox chan message
	// pulse is read only by the loop, and before that by open.
	pulse chan struct{}
	// exited is closed once nothing reads the inbox.
	exited chan struct{}

	// intake keeps a reading of the config and its request together.
	intake sync.Mutex
	input  desired.Input
}

func newDaemon() *daemon {
	d := &daemon{opened: make(chan struct{}), inbox: make(chan message), pulse: make(chan struct{}), exited: make(chan struct{})}
	d.board.state, d.board.changed = lifecycle.Starting, make(chan struct{}, 1)
	d.shown = newExposure(d)
	return d
}

// Run is the daemon. It returns when ctx is done or the node has been reset,
// and leaves its children running.
func Run(ctx context.Context, stderr io.Writer) error {
	// Until it is caught, SIGHUP would end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	notifier, err := service.TakeNotifier()
	if err != nil {
		return err
	}
	spareMemory()
	release, err := Lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := os.WriteFile(layout.PIDFile, fmt.Appendln(nil, os.Getpid()), 0o644); err != nil {
		return err
	}

	d := newDaemon()
	listener, err := control.Listen(ctx, layout.Socket)
	if err != nil {
		return fmt.Errorf("open the control socket: %w", err)
	}
	if err := notifier.Notify(systemd.SdNotifyReady); err != nil {
		return errors.Join(fmt.Errorf("tell systemd of the start: %w", err), listener.Close())
	}

	// These outlive ctx, so that the shutdown itself is logged and answered.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	server := control.NewServer(background, d)
	wg.Go(func() { d.keepNotifying(background, notifier.Notify, notifier.Watchdog) })
	wg.Go(func() { d.writeLog(background, stderr) })
	wg.Go(func() { d.expose(background) })
	wg.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.warn("the control socket has failed", err)
		}
	})

	if d.open(ctx, func(run func(context.Context)) { wg.Go(func() { run(background) }) }) {
		if d.eve != nil {
			wg.Go(func() { d.eve.Keep(background, d.node) })
		}
		wg.Go(func() { d.watchConfig(background) })
		wg.Go(func() { d.watchHangups(background, hangups) })
		wg.Go(func() { d.monitor(background) })
		wg.Go(func() { d.announce(background) })
		wg.Go(func() { d.node.Run(background) })
		wg.Go(func() { d.reconcile(lifecycle.Boot) })
		d.loop(ctx)
		defer d.node.Close()
		// Only a reset or a release ends the loop before ctx.
		if ctx.Err() == nil {
			if err := service.Retire(ctx); err != nil {
				d.warn("the host's init may start another daemon, which would make a new node", err)
			}
		}
	}
	close(d.exited)
	stopBackground()

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		err = server.Close()
	}
	wg.Wait()
	return err
}

// open waits for the node's storage and reads its state. It keeps trying, so
// that status can say what is wrong, and reports false if ctx ends first.
func (d *daemon) open(ctx context.Context, start func(run func(context.Context))) bool {
	for {
		var wanted config.WaitFor
		err := d.prepareEVE(start)
		if err == nil {
			wanted, err = InstalledWaitFor()
		}
		if err == nil {
			err = desired.CheckStorage(wanted)
		}
		var deps *member.Deps
		if err == nil {
			deps, err = Open(Observer{
				Event:  d.publish,
				Crash:  func() { go d.post(lifecycle.Event{Trigger: lifecycle.Crashed}) },
				Change: func() { go d.revisit() },
			})
		}
		if err == nil {
			d.node = node.New(deps)
			d.node.Restored = func(name string, result node.Result) { d.send(message{restored: &restored{name, result}}) }
			d.board.update(func(b *board) { b.failure = nil })
			close(d.opened)
			return true
		}
		d.holdUp(err)
		select {
		case <-ctx.Done():
			return false
		case <-d.pulse:
		case <-time.After(500 * time.Millisecond):
		}
	}
}

func (d *daemon) publish(e event.Event) {
	d.board.follow(e)
	d.shown.follow(e)
	d.events.Publish(e)
}

func (d *daemon) warn(what string, err error) {
	d.publish(event.Event{Type: event.Warning, Message: what + ": " + err.Error()})
}

// Events implements [control.Backend].
func (d *daemon) Events() *event.Log { return &d.events }
