package sim

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
)

// notes is what an operator keeps from one command to the next.
type notes struct {
	// base has the lines that every config of the site has.
	base                 string
	version              string
	controlPlane, worker config.Secret
	backup               []byte
}

// site is a state of the world from which histories begin.
type site struct {
	name   string
	parent *site
	build  func(*world) error

	once  sync.Once
	world *world
}

func (s *site) then(name string, build func(*world) error) *site {
	return &site{name: name, parent: s, build: build}
}

// sites are those of one distribution.
type sites struct{ empty, lone, ready, pair, trio *site }

func sitesOf(distribution config.Distribution, base string) (s sites) {
	s.empty = &site{name: "empty hosts", build: func(w *world) error {
		w.kept = notes{base: "distribution: " + string(distribution) + "\n" + base, version: oldVersion}
		if distribution == config.K3s {
			w.kept.version += k3sBuild
		}
		for _, h := range w.hosts {
			w.set(h)
		}
		return nil
	}}
	s.lone = s.empty.then("a lone node", func(w *world) (err error) {
		if err = w.up(w.n(1), w.kept.version); err == nil {
			w.kept.backup, err = w.backUp(w.n(1))
		}
		return err
	})
	s.ready = s.lone.then("a node with tokens", func(w *world) (err error) {
		if w.kept.worker, err = w.token(w.n(1), token.Worker); err == nil {
			w.kept.controlPlane, err = w.token(w.n(1), token.ControlPlane)
		}
		return err
	})
	s.pair = s.ready.then("a control plane and a worker", func(w *world) error { return w.join(w.n(4), w.kept.worker) })
	s.trio = s.ready.then("three control planes", func(w *world) (err error) {
		if err = errors.Join(w.join(w.n(2), w.kept.controlPlane), w.join(w.n(3), w.kept.controlPlane)); err == nil {
			w.kept.backup, err = w.backUp(w.n(1))
		}
		return err
	})
	return s
}

// set writes a config with the site's own lines.
func (w *world) set(h *machine, lines ...string) { w.configure(h, append(lines, w.kept.base)...) }

// release returns the site's form of a version.
func (w *world) release(version string) string {
	return version + strings.TrimPrefix(w.kept.version, oldVersion)
}

// get builds the site once, without faults.
func (s *site) get(t *testing.T) *world {
	t.Helper()
	dropRootOnce()
	s.once.Do(func() {
		w := newWorld()
		if s.parent != nil {
			w = s.parent.get(t).clone()
		}
		synctest.Test(t, func(*testing.T) {
			w.run(func() {
				w.awaitDaemons()
				if err := s.build(w); err != nil {
					w.locked(func() { w.violate("%v", err) })
				}
				w.checkAtRest(true)
				w.checkQuiet()
			})
		})
		s.world = w
	})
	if s.world == nil {
		t.Fatalf("what comes before %s cannot be set up", s.name)
	} else if s.world.violations != nil {
		t.Fatalf("%s cannot be set up: %s", s.name, s.world.story())
	}
	return s.world
}

// awaitDaemons lets those of a cloned world take over what runs.
func (w *world) awaitDaemons() {
	time.Sleep(2 * time.Second)
	w.locked(func() { w.passed, w.history = nil, nil; clear(w.counts) })
}

// releasableSites have nodes that can do without kubetend.
func releasableSites(distribution config.Distribution) sites {
	base := "network: {cni: none}"
	if distribution == config.Kubeadm {
		base += "\napi: {endpoint: '192.0.2.1:6443'}"
	}
	return sitesOf(distribution, base)
}
