package daemon

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/cluster/announce"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/daemon/metrics"
	"github.com/kubetend/kubetend/internal/node/checks"
	"github.com/kubetend/kubetend/internal/state"
)

// pollInterval catches problems that come and go without an event, and a port that has been freed.
const pollInterval = 5 * time.Second

// exposure publishes the status outside the control socket: over HTTP, and to Kubernetes.
type exposure struct {
	endpoints *metrics.Server
	tally     *metrics.Tally
	announcer *announce.Announcer
	// woken has a value waiting after an event.
	woken chan struct{}
}

func newExposure(d *process) *exposure {
	tally := metrics.NewTally(checks.RepairNames())
	return &exposure{endpoints: metrics.NewServer(d, tally), tally: tally, announcer: announce.New(), woken: make(chan struct{}, 1)}
}

// follow must not block, because the loop and the jobs call it.
func (x *exposure) follow(e event.Event) {
	if e.Type == event.StepProgress {
		return
	}
	x.tally.Count(e)
	select {
	case x.woken <- struct{}{}:
	default:
	}
}

// expose keeps the endpoints listening at the configured address, and passes
// the status to the announcer, until ctx is done.
func (d *process) expose(ctx context.Context) {
	defer d.shown.endpoints.Close()
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for ctx.Err() == nil {
		if err := d.shown.endpoints.Listen(ctx, d.monitoring().Address()); err != nil {
			d.publish(event.Event{Type: event.Warning, Message: err.Error()})
		}
		status := d.Status(ctx, false)
		d.shown.announcer.Observe(status.State, status.Problems)
		select {
		case <-d.shown.woken:
		case <-tick.C:
		case <-ctx.Done():
		}
	}
}

func (d *process) announce(ctx context.Context) {
	d.shown.announcer.Run(ctx, d.self, func(err error) { d.warn("kubectl does not show this node's problems", err) })
}

func (d *process) isOpen() bool {
	select {
	case <-d.opened:
		return true
	default:
		return false
	}
}

// monitoring returns the settings in force, or those in the config files if none are in force yet.
func (d *process) monitoring() config.Monitoring {
	if d.isOpen() {
		if n := d.node.Store.Get().Node; n.Stage != state.Untouched {
			return n.Config.MonitoringInForce()
		}
	}
	return InstalledMonitoring()
}

// DiskState implements [metrics.Source].
func (d *process) DiskState() (h metrics.DiskState) {
	if d.isOpen() {
		h.Certificates = d.node.Current().Certificates()
		h.Backups, h.MakesBackups = d.node.Backups.Own(d.node.Store.Get())
		h.BackupDue = d.node.Backups.Due()
	}
	return h
}

// Alive implements [metrics.Source]. The loop begins only once the state has been read.
func (d *process) Alive(ctx context.Context) bool {
	if !d.isOpen() {
		return true
	}
	select {
	case d.inbox <- message{}: // No rule matches an empty message, so it changes nothing.
		return true
	case <-ctx.Done():
		return false
	}
}

// self is an [announce.Locate].
func (d *process) self() (announce.Target, error) {
	if !d.node.Store.Get().InCluster() {
		return announce.Target{}, announce.ErrNoNode
	}
	m := d.node.Current()
	api, err := m.API()
	return announce.Target{API: api, Name: m.Node.Config.Name, Instance: m.Node.Cluster.Instance}, err
}
