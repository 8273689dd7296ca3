package daemon

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// How often the probes run between jobs.
const (
	whileReady    = 5 * time.Second
	whileDegraded = time.Second
)

func (d *Daemon) monitor(ctx context.Context) {
	for {
		interval := whileReady
		if d.board.read().state == lifecycle.Degraded {
			interval = whileDegraded
		}
		select {
		case <-time.After(interval):
			d.probe(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// probe checks a node that is between jobs, and tells the loop.
func (d *Daemon) probe(ctx context.Context) {
	before := d.board.read()
	if before.state != lifecycle.Ready && before.state != lifecycle.Degraded {
		return
	}
	report := d.node.Status.Probe(ctx)
	// Probes that were cut short say nothing about the node.
	if report == nil || ctx.Err() != nil {
		return
	}
	d.board.update(func(b *board) {
		if b.attempt == before.attempt {
			b.report = report
		}
	})
	trigger := lifecycle.Healthy
	if !report.Healthy() {
		trigger = lifecycle.Unhealthy
		if before.state == lifecycle.Ready {
			d.publish(event.Event{Type: event.Warning, Message: report.Problems().Error()})
		}
	}
	d.post(lifecycle.Event{Trigger: trigger, Attempt: before.attempt})
}
