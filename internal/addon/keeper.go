package addon

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
)

// round is how often files are looked at, and what is unfinished is taken up again.
const round = 2 * time.Second

// Keeper is one control plane's part in keeping the add-ons. Its methods never wait for work.
type Keeper struct {
	Loader   *source.Loader
	Settings func() Settings
	Notice   func(message string)

	mu      sync.Mutex
	cluster Cluster
	asked   int // how often the operator has asked for another look
	paused  []string
	wake    func()
	report  report
	// rereads is the value of asked that a publisher has acted on. Only Run touches it.
	rereads int
}

// Settings are what the keeper is told of its node.
type Settings struct {
	// Config is the one in force.
	config.Config
	// Active means that the node is a control plane of a cluster.
	Active bool
	// Changing means that other add-ons are about to come into force. Their bundle
	// may be there already, and must not be published as these.
	Changing bool
}

// Cluster is what the keeper is told of its cluster.
type Cluster struct {
	catalog.Facts
	// Servers are the control planes, in the order of their names.
	Servers []string
	// Elected makes this node the one that applies.
	Elected bool
	// LockHolder is the node that is upgrading or restarting, if any.
	LockHolder string
}

func (k *Keeper) change(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if do(); k.wake != nil {
		k.wake()
	}
}

// Observe tells the keeper of the cluster, and has it look at the config.
func (k *Keeper) Observe(c Cluster) { k.change(func() { k.cluster = c }) }

// Pause keeps this node from publishing these add-ons, or changes to them, and
// so also those that depend on them. It replaces the last call's.
func (k *Keeper) Pause(names []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// While there are add-ons, a pass is made every round.
	k.paused = names
}

func (k *Keeper) isPaused(name string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Contains(k.paused, name)
}

// Reread has the sources read again and failures tried again, if these are the
// add-ons in force. Others get both by coming into force.
func (k *Keeper) Reread(addons []config.Addon) {
	if manifest.Digest(k.Settings().Addons) == manifest.Digest(addons) {
		k.change(func() { k.asked++ })
	}
}

// Run publishes this node's list, and applies all lists while it is elected, until
// ctx is done. Only one may run at a time.
func (k *Keeper) Run(ctx context.Context, connect kube.Connect) {
	cluster := live.New(connect)
	s := cluster.Session("")
	p := &publisher{Keeper: k, session: s, connect: connect, held: map[string]*localAddon{}}
	e := &engine{live: cluster, connect: connect, notice: k.Notice, runners: map[string]*runner{}}
	defer func() {
		k.change(func() { k.wake, k.cluster, k.report = nil, Cluster{}, report{} })
		p.stop()
		e.stop()
		s.Close()
		cluster.Wait()
	}()
	k.change(func() { k.wake = s.Wake })
	for {
		var due <-chan time.Time
		if k.pass(ctx, p, e) {
			due = time.After(round)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.Changed:
		case <-due:
		}
	}
}

// pass reports whether another is due even if nothing changes in the cluster.
func (k *Keeper) pass(ctx context.Context, p *publisher, e *engine) bool {
	settings := k.Settings()
	cfg := settings.Config
	p.changing = settings.Changing
	k.mu.Lock()
	cluster, asked := k.cluster, k.asked
	k.mu.Unlock()
	if !settings.Active || !slices.Contains(cluster.Servers, cfg.Name) {
		e.stop()
		return false
	}
	defer p.session.EndPass()
	b, err := readBoard(ctx, p.session)
	if err == nil {
		e.follow(ctx, b, cluster)
		err = p.publish(ctx, b, cfg, asked)
	}
	// A failure to collect is not reported: its cause fails the publishing too, and the next pass retries.
	uncollected := err == nil && cluster.Elected && b.collect(ctx, p.session, cluster.Servers) != nil
	if ctx.Err() == nil {
		k.post(report{keyOf(cfg, asked), p.statuses(b, cfg, err, e.unsaved())})
	}
	return err != nil || uncollected || len(cfg.Addons) > 0
}
