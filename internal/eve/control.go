package eve

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/sctl"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

func (s *Source) serveControl(ctx context.Context) error {
	listener, err := control.Listen(ctx, sctl.Socket)
	if err != nil {
		return fmt.Errorf("open the socket of k3s-sctl: %w", err)
	}
	s.failures.set("control", nil)
	return sctl.Serve(ctx, listener, controller{s})
}

// controller implements [sctl.Backend].
type controller struct{ *Source }

func (c controller) Status(ctx context.Context) sctl.Status {
	node := c.daemon.Status(ctx, false)
	r, loaded := c.current()
	brief := statusOf(node, r, loaded)
	status := sctl.Status{
		State: brief.State, Phase: brief.Phase, LastError: brief.LastError, TransitionStep: brief.TransitionStep, Hooks: c.history.read(),
	}
	status.Breakpoint, status.Held = c.holds.reached(node)

	var k3s supervisor.Status
	for _, child := range node.Children {
		if child.Name == "k3s" {
			k3s = child
		}
	}
	status.Restarts = k3s.Restarts
	switch {
	case k3s.Running:
		status.PID, status.Uptime = k3s.PID, time.Since(k3s.Since)
	case brief.State == stopping:
		status.Absence = "stopping"
	case k3s.LastExit != "":
		status.Absence, status.Backoff = "dead", k3s.Backoff
	default:
		status.Absence = "not-started"
	}
	return status
}

func (c controller) Graph(ctx context.Context) (g sctl.Graph) {
	for _, s := range c.daemon.Status(ctx, false).Addons {
		if s.State != addon.Absent {
			g = append(g, sctl.Component{Name: s.Name, After: s.DependsOn, Ready: s.Ready})
		}
	}
	return g
}

func (c controller) Restart(ctx context.Context) error { return c.ask(ctx, lifecycle.Restart, "") }

func (c controller) Stop(ctx context.Context) error { return c.ask(ctx, lifecycle.Stop, c.boot) }

func (c controller) ask(ctx context.Context, verb lifecycle.Verb, stoppedIn string) error {
	if _, loaded := c.current(); !loaded {
		return errors.New("the node's state has not been read yet")
	}
	if err := c.change(func(r *overlay.Record) { r.StoppedIn = stoppedIn }); err != nil {
		return err
	}
	return c.submit(ctx, control.Request{Verb: verb})
}
