// Package eve replaces kube-init on the EVE operating system. It keeps the record from which the
// config's overlay is made, does the host's duties, and reports the node's status to EVE's other
// agents.
package eve

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

// tick is the interval for polling files and the node's status.
const tick = time.Second

// Source is EVE's part of a daemon. Serve runs from the daemon's start, Prepare
// has to succeed before the node is opened, and Keep runs from then on.
type Source struct {
	daemon control.Backend
	// reload has the daemon read the config again.
	reload func()
	boot   string

	feeds    feeds
	history  history
	holds    holds
	failures failures

	// mu is held from a change of the record until it is written.
	mu     sync.Mutex
	record overlay.Record
	loaded bool
}

// New returns the source of a daemon.
func New(daemon control.Backend, reload func()) (*Source, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("read the boot's ID: %w", err)
	}
	s := &Source{daemon: daemon, reload: reload, boot: strings.TrimSpace(string(boot))}
	s.feeds.unread.Add(feedCount)
	return s, nil
}

// Serve follows the topics, answers k3s-sctl and publishes the status until ctx is done.
func (s *Source) Serve(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	status := pubsub.NewPublisher(topic.InitStatus{}.Topic())
	wg.Go(func() { s.feeds.follow(ctx) })
	wg.Go(func() { s.repeat(ctx, "control", s.serveControl) })
	wg.Go(func() { s.repeat(ctx, "status-socket", status.Serve) })
	wg.Go(func() { s.keepStatus(ctx, status) })
}

// Prepare mounts the state volume, and updates the record. It waits only for the first read of the
// topics; anything else that is missing is returned as an error.
func (s *Source) Prepare() error {
	if err := duty.MountVolume(); err != nil {
		return err
	}
	store, err := state.OpenInstalled()
	if err != nil {
		return err
	}
	stored, err := overlay.Read(overlay.RecordFile)
	if err != nil {
		return err
	}
	s.feeds.unread.Wait()
	topics := s.feeds.read()
	r := stored.Follow(topics, store.Get(), s.boot)
	if r.Name == "" {
		return awaitedTopics(topics)
	}
	if r.Files, err = readFiles(r, topics); err != nil {
		// A node that has booted before can use its last good files.
		if r.Files = stored.Files; stored.Name == "" {
			return err
		}
	}
	if r != stored {
		// A full disk must not keep such a node from booting either.
		if err := r.Write(overlay.RecordFile); err != nil && stored.Name == "" {
			return err
		} else if err != nil {
			r = stored
		}
	}
	s.mu.Lock()
	s.record, s.loaded = r, true
	s.mu.Unlock()
	s.failures.set("breakpoints", s.holds.sync())
	return writeManifests()
}

// Keep has the node follow EVE until ctx is done.
func (s *Source) Keep(ctx context.Context, n *node.Node) {
	duties := duty.New(dutyNode{n}, func() bool { return s.daemon.Status(ctx, false).Ready }, s.warn)
	defer duties.Close()
	updates := pubsub.NewPublisher(topic.UpdateStatus{}.Topic())
	f, g := &follower{Source: s, node: n}, &guest{Source: s, node: n}

	var wg sync.WaitGroup
	wg.Go(func() { s.repeat(ctx, "follow", f.step) })
	wg.Go(func() { s.repeat(ctx, "join", g.step) })
	wg.Go(func() { s.repeat(ctx, "update-socket", updates.Serve) })
	wg.Go(func() { s.repeat(ctx, "update", func(context.Context) error { return s.reportUpdate(updates, n) }) })
	wg.Go(func() { s.repeat(ctx, "retire", func(context.Context) error { return duties.Retire() }) })
	wg.Go(func() {
		s.repeat(ctx, "breakpoints", func(context.Context) error {
			err := s.holds.sync()
			n.Addons.Pause(s.holds.addons())
			return err
		})
	})
	wg.Go(func() {
		duties.OfferConsoles(ctx, duty.ConsoleFile, func(err error) { s.failures.set("console", err) })
	})
	host := &inviter{Source: s, node: n}
	n.Repairs.Keep(ctx, slices.Concat(s.holds.guard(duties.Checks()), []upkeep.Check{host.check(), departedCheck(n), s.topicsCheck(), s.failures.check()})...)
	wg.Wait()

	// A reset ends the daemon, and removes the state.
	if _, err := os.Stat(layout.StateFile); errors.Is(err, os.ErrNotExist) {
		if err := duties.Release(context.WithoutCancel(ctx)); err != nil {
			s.warn(err)
		}
	}
}

// repeat runs a chore once a tick until ctx is done. The node's status shows the chore's error until
// it succeeds.
func (s *Source) repeat(ctx context.Context, chore string, do func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { s.failures.set(chore, do(ctx)) }, tick)
}

func (s *Source) warn(err error) {
	s.daemon.Events().Publish(event.Event{Type: event.Warning, Message: err.Error()})
}

func (s *Source) notice(message string) {
	s.daemon.Events().Publish(event.Event{Type: event.Notice, Message: message})
}

// submit queues a request without following it.
func (s *Source) submit(ctx context.Context, request control.Request) error {
	if _, _, err := s.daemon.Submit(ctx, request); err != nil {
		return fmt.Errorf("the daemon refused the %s: %w", request.Verb, err)
	}
	return nil
}

// current returns the record, and false until it has been read.
func (s *Source) current() (overlay.Record, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record, s.loaded
}

// change stores a changed record, and has the daemon act on it.
func (s *Source) change(edit func(*overlay.Record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.record
	edit(&next)
	// Write does nothing if the file is up to date, and recreates it if it is missing.
	if err := next.Write(overlay.RecordFile); err != nil || next == s.record {
		return err
	}
	s.record = next
	s.reload()
	return nil
}

// resetting reports whether the node is being taken apart, after which nothing may be written.
func resetting(st state.State) bool { return st.Operation.Name == string(lifecycle.DoReset) }

func failing(code problem.Code, message, remedy string) *problem.Problem {
	return &problem.Problem{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}
}

// dutyNode implements [duty.Node].
type dutyNode struct{ node *node.Node }

func (d dutyNode) State() state.State     { return d.node.Store.Get() }
func (d dutyNode) Addons() addon.Statuses { return d.node.Addons.Statuses() }

func (d dutyNode) Kubeconfig(ctx context.Context, server string, debugUser bool) ([]byte, error) {
	return d.node.Admin().Kubeconfig(ctx, server, debugUser)
}
