package clustersync

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/replacement"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// manager runs a node's controllers, and gives them the latest view of the cluster.
type manager struct {
	*member.Deps
	replacement *replacement.Planner
	node        distro.Node
	mirror      *cluster.Mirror
	running     sync.WaitGroup

	mu          sync.Mutex
	observation observation
	// These channels are closed and replaced to signal a change: viewed for the
	// view or the leadership, surveyed for any change.
	viewed, surveyed chan struct{}
	failures         map[string]error
}

func newManager(s *Sync, node distro.Node) *manager {
	m := &manager{
		Deps: s.Deps, replacement: s.Replacement, node: node, mirror: s.mirror,
		viewed: make(chan struct{}), surveyed: make(chan struct{}), failures: map[string]error{},
	}
	m.observation.view, m.observation.viewErr = m.mirror.View()
	return m
}

func (m *manager) connect() kube.Connect {
	return kube.Connector(m.Kube, m.Drivers.Of(m.node.Config).Access(m.node))
}

func (m *manager) start(ctx context.Context) {
	m.running.Go(func() { m.mirror.Run(ctx, m.connect()) })
	m.running.Go(func() { m.followMirror(ctx) })
	m.running.Go(func() { m.run(ctx, m.controllers()) })
	m.running.Go(func() { m.replacement.KeepFetching(ctx, m.node.Config) })
	if m.node.Config.Role.Votes() {
		m.running.Go(func() { watchForSplit(ctx, m.Deps) })
		m.running.Go(func() { m.Addons.Run(ctx, m.connect()) })
	}
}

func (m *manager) followMirror(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.mirror.Changed:
		}
		view, viewErr := m.mirror.View()
		m.see(true, func(s *observation) { s.view, s.viewErr = view, viewErr })
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Duration(len(view.Nodes))*restPerNode, idleInterval)):
		}
	}
}

// see updates the observation. It wakes the controllers that need a quorum, or all of them if wakeAll is set.
func (m *manager) see(wakeAll bool, change func(*observation)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.observation)
	close(m.surveyed)
	m.surveyed = make(chan struct{})
	if wakeAll {
		close(m.viewed)
		m.viewed = make(chan struct{})
	}
}

// look returns the latest observation, and a channel that is closed when the controller should run again.
func (m *manager) look(c controller) (observation, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.needsQuorum {
		return m.observation, m.surveyed
	}
	return m.observation, m.viewed
}

// run returns once ctx is done and each controller has ended.
func (m *manager) run(ctx context.Context, controllers []controller) {
	var loops sync.WaitGroup
	for _, c := range controllers {
		if !c.votersOnly || m.node.Config.Role.Votes() {
			loops.Go(func() { m.loop(ctx, c) })
		}
	}
	loops.Wait()
}

func (m *manager) loop(ctx context.Context, c controller) {
	defer m.report(c, nil)
	self := m.For(m.node)
	for {
		seen, changed := m.look(c)
		again, err := m.reconcile(ctx, c, round{Member: self, state: m.Store.Get(), observation: seen})
		if ctx.Err() != nil {
			return
		}
		if m.report(c, err); err != nil {
			again = cmp.Or(again, idleInterval)
		}
		var due <-chan time.Time
		if again > 0 {
			due = time.After(again)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-due:
		}
	}
}

func (m *manager) reconcile(ctx context.Context, c controller, r round) (again time.Duration, err error) {
	if r.state.Cluster.Instance != m.node.Cluster.Instance || !r.state.Cluster.Belongs() {
		return 0, nil
	}
	if r.Node.Cluster = r.state.Cluster; !c.needsQuorum {
		return c.reconcile(ctx, r)
	}
	// Without a quorum nothing can be done, and the view may be old.
	if r.viewErr != nil || r.state.Node.Stage != state.Member || r.HasEtcd() && r.Node.Cluster.Others && (r.survey == nil || !r.survey.Agreed) {
		return 0, nil //nolint:nilerr // The record controller reports a missing view.
	}
	// The quorum controller is about to stop a node that the view shows as removed.
	if r.JudgeByAPI(r.view) != nil {
		return 0, nil //nolint:nilerr // That controller reports it.
	}
	if r.api, err = r.API(); err != nil {
		return 0, err
	}
	return c.reconcile(ctx, r)
}

func (m *manager) report(c controller, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failures[c.name] = err
	var all error
	for _, name := range slices.Sorted(maps.Keys(m.failures)) {
		all = errors.Join(all, m.failures[name])
	}
	m.Status.NoteError(status.AboutDuties, all)
}
