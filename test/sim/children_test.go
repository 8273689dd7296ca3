package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// child is a supervised process. Its spec's path is its version.
type child struct {
	spec   supervisor.Spec
	status supervisor.Status
	// exited is when it last did, and registered means that a kubelet has made its Node, which it does once.
	exited     time.Time
	registered bool
}

const (
	runtimeName = string(config.Containerd)
	// brokenArg is one on which a child exits.
	brokenArg = "--broken=true"
)

// children implements [member.Children].
type children struct{ *process }

func (c children) Start(ctx context.Context, spec supervisor.Spec) error {
	if c.Status(spec.Name).Running {
		return nil
	}
	if spec.Clear != nil {
		if err := spec.Clear(); err != nil {
			return err
		}
	}
	spec.Clear = nil
	err := c.effect("start "+spec.Name, func() error {
		if c.host.services[spec.Name].running {
			return &problem.Problem{Code: supervisor.CodePortHeld, Severity: problem.Error, Message: "the host's own " + spec.Name + " holds its port"}
		}
		started := &child{spec: spec, status: supervisor.Status{Name: spec.Name, Running: true, Since: time.Now()}}
		if old := c.host.children[spec.Name]; old != nil {
			started.status.QuickExits = old.status.QuickExits
		}
		c.host.children[spec.Name] = started
		c.host.starts++
		return nil
	})
	return cmp.Or(err, pause(ctx, tick/5))
}

func (c children) Stop(_ context.Context, name string) error {
	if !slices.ContainsFunc(c.All(), func(s supervisor.Status) bool { return s.Name == name }) {
		return nil
	}
	return c.effect("stop "+name, func() error {
		if c.host.children[name].status.Running {
			c.checkLockHeld()
		}
		c.host.end(name)
		delete(c.host.children, name)
		return nil
	})
}

// end takes along what runs within a process.
func (h *machine) end(name string) {
	if name == k3sName {
		clear(h.pods)
	}
}

func (c children) Status(name string) (status supervisor.Status) {
	c.locked(func() {
		if child := c.host.children[name]; child != nil {
			status = child.status
		}
	})
	status.Name = name
	return status
}

func (c children) All() (all []supervisor.Status) {
	c.locked(func() {
		for _, name := range slices.Sorted(maps.Keys(c.host.children)) {
			all = append(all, c.host.children[name].status)
		}
	})
	return all
}

func (c children) Kill(name string) error {
	return c.effect("kill "+name, func() error { c.crash(c.host, name); return nil })
}

func (children) Frozen(string) bool { return false }
func (children) Close()             {}

// crash ends a child unasked.
func (w *world) crash(h *machine, name string) {
	c := h.children[name]
	if c == nil || !c.status.Running {
		return
	}
	h.end(name)
	c.status.Running, c.status.LastExit, c.exited = false, "exit status 1", time.Now()
	if c.status.QuickExits++; time.Since(c.status.Since) > heartbeat {
		c.status.QuickExits = 0
	}
	if p := h.daemon; p != nil && !p.dead && p.exited != nil {
		w.running.Go(func() { p.exited(supervisor.Exit{Name: name, Status: "exit status 1"}) })
	}
}

// runChildren ends those that cannot run. Only a daemon starts them again.
func (w *world) runChildren(h *machine) {
	for name, c := range h.children {
		switch {
		case c.status.Running && slices.Contains(c.spec.Args, brokenArg):
			w.crash(h, name)
		case !c.status.Running && time.Since(c.exited) > respawn && h.daemon != nil && !h.daemon.dead:
			c.status.Running, c.status.Since, c.registered = true, time.Now(), false
			h.starts++
		}
	}
}

// stockService is one that the host's init runs.
type stockService struct {
	path                   string
	enabled, held, running bool
}

// unitFile has the host's init run the daemon.
const unitFile = "/etc/systemd/system/" + layout.Unit

// initSystem implements [member.Init].
type initSystem struct{ *process }

func (i initSystem) change(verb string, s state.Service, change func(*stockService)) error {
	return i.effect(verb+" the service "+s.Name, func() error {
		now := i.host.services[s.Name]
		now.path = cmp.Or(s.Path, now.path)
		change(&now)
		if i.host.services[s.Name] = now; now.running && i.host.children[s.Name] != nil {
			i.violate("%s runs twice on %s", s.Name, i.host.name)
		}
		return nil
	})
}

func (i initSystem) Hold(_ context.Context, s state.Service) error {
	return i.change("hold", s, func(now *stockService) { now.held, now.running = true, false; i.host.end(s.Name) })
}

func (i initSystem) Unhold(_ context.Context, s state.Service) error {
	if s.Name == "" {
		return nil
	}
	return i.change("disable", s, func(now *stockService) { *now = stockService{} })
}

func (i initSystem) Enable(_ context.Context, s state.Service) error {
	return i.change("enable", s, func(now *stockService) { now.enabled = true })
}

func (i initSystem) Start(_ context.Context, s state.Service) error {
	return i.change("start", s, func(now *stockService) { now.held, now.running = false, true })
}

func (i initSystem) Detach([]state.Service, []string) error { return i.touch("detach the services") }
func (i initSystem) Uninstall(context.Context) error        { return i.files().Remove(unitFile) }
func (initSystem) Systemd() bool                            { return true }
