package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/node/linux"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// process is a daemon on this host, with its signals, its sockets and its logs.
type process struct {
	*Daemon
	shown *exposure
	// eve is nil unless the config asks for it.
	eve *eve.Source
	// start runs a function for as long as the process does.
	start func(run func(context.Context))
}

func newProcess() *process {
	d := new(process)
	d.Daemon = New(Sources{Open: d.open, Input: ReadInput, Event: d.follow})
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
	// kubelet and the runtime inherit it. With a stricter one, pods that are not root could not read the files that they make.
	syscall.Umask(0o022)
	release, err := Lock(ctx)
	if err != nil {
		return err
	}
	defer release()
	if err := os.WriteFile(layout.PIDFile, fmt.Appendln(nil, os.Getpid()), 0o644); err != nil {
		return err
	}

	d := newProcess()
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

	d.start = func(run func(context.Context)) { wg.Go(func() { run(background) }) }
	if n := d.Open(ctx); n != nil {
		defer n.Close()
		if d.eve != nil {
			wg.Go(func() { d.eve.Keep(background, n) })
		}
		wg.Go(func() { d.watchConfig(background) })
		wg.Go(func() { d.watchHangups(background, hangups) })
		wg.Go(func() { d.announce(background) })
		// Serve returns before ctx is done only after a reset or a release.
		if d.Serve(ctx); ctx.Err() == nil {
			if err := service.Retire(ctx); err != nil {
				d.warn("the host's init may start another daemon, which would make a new node", err)
			}
		}
	}
	stopBackground()

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		err = server.Close()
	}
	wg.Wait()
	return err
}

// open fails until the node's storage is available.
func (d *process) open(observer Observer) (*member.Deps, error) {
	if err := d.prepareEVE(); err != nil {
		return nil, err
	}
	wanted, err := InstalledWaitFor()
	if err == nil {
		err = linux.CheckStorage(wanted)
	}
	if err != nil {
		return nil, err
	}
	deps, err := Open(observer)
	// A node that its files still identify can do without them.
	if !problem.Has(err, state.CodeDamaged) {
		return deps, err
	} else if _, ours := Drivers().Recognize(ReadInput().Config); ours {
		if err := distro.SetAside([]string{layout.StateFile, layout.StateCopy}, layout.Aside(time.Now(), "state")); err != nil {
			return nil, err
		}
		return Open(observer)
	}
	return deps, err
}

func (d *process) follow(e event.Event) {
	d.shown.follow(e)
	// Go would take minutes to return the memory that a job has used.
	if e.Type == event.StateChanged && e.Message != string(lifecycle.Working) {
		go debug.FreeOSMemory()
	}
}

// Status implements [control.Backend].
func (d *process) Status(ctx context.Context, fresh bool) control.Status {
	status := d.Daemon.Status(ctx, fresh)
	status.Problems = append(status.Problems, d.shown.endpoints.Problems()...)
	return status
}

func (d *process) watchConfig(ctx context.Context) {
	err := config.Watch(ctx, layout.ConfigFile, layout.DropInDir, func() { d.Reconcile(lifecycle.ConfigChange) })
	if err != nil && ctx.Err() == nil {
		d.warn("config changes now need 'kubetend apply'", err)
	}
}

func (d *process) watchHangups(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-hangups:
			d.Reconcile(lifecycle.Operator)
		case <-ctx.Done():
			return
		}
	}
}
