package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
)

// Submit implements [control.Backend].
func (d *Daemon) Submit(ctx context.Context, request control.Request) (uint64, <-chan control.Result, error) {
	select {
	case <-d.opened:
	case <-time.After(2 * time.Second):
		err := errors.New("it has not read the node's state yet")
		if failure := d.board.read().failure; failure != nil {
			err = errors.Join(err, failure)
		}
		return 0, nil, err
	}
	if err := Consult(ctx, d.node, request); err != nil {
		return 0, nil, err
	}
	reply := make(chan control.Result, 1)
	m := message{Event: requested(request.Verb, lifecycle.Operator), waiter: &waiter{reply: reply, restore: request.Unpacked}}

	d.intake.Lock()
	defer d.intake.Unlock()
	if err := d.accept(&m, request); err != nil {
		return 0, nil, err
	}
	// A request may join the running job, so its client gets that job's events from the start.
	after := d.events.Last()
	if b := d.board.read(); b.state == lifecycle.Working {
		after = b.jobStart
	}
	if !d.send(m) {
		return 0, nil, errors.New("it is shutting down")
	}
	return after, d.onceWorking(ctx, request.Verb, reply), nil
}

// accept stores what a request asks for, so that it outlasts the daemon.
func (d *Daemon) accept(m *message, request control.Request) error {
	input := d.input
	switch request.Verb {
	case lifecycle.Reconcile, lifecycle.Restore, lifecycle.Adopt:
		input = d.sources.Input()
	case lifecycle.Leave, lifecycle.Upgrade, lifecycle.Rollback, lifecycle.Maintain, lifecycle.Unmaintain:
		if input.Config.Reload != config.ReloadManual {
			input = d.sources.Input()
		}
	default:
		return nil
	}
	if request.Verb != lifecycle.Leave {
		m.Job.Verb = lifecycle.Reconcile
	}
	// A config whose request has failed is left for the watcher, which acts only on one that is new to the daemon.
	if err := Record(d.node, request, input); err != nil {
		return err
	}
	d.reload(m, input)
	return nil
}

// Consult makes the queries to the cluster that a request needs. Call it before [Record]
// and without a lock, so that an unresponsive peer does not block other requests.
func Consult(ctx context.Context, n *node.Node, request control.Request) (err error) {
	switch {
	case request.Verb == lifecycle.Rollback:
		_, err = n.Admin().CheckRollback(ctx, false)
	case request.Token != "":
		err = n.Admin().FindCluster(ctx, request.Token)
	}
	return err
}

// OfferOf returns the bundle, the token and the options of a reconcile request.
func OfferOf(r control.Request) desired.Offer {
	return desired.Offer{Bundle: r.Bundle, Join: desired.Command{Token: r.Token, ChangeRole: r.ChangeRole}, Reapply: r.Reapply}
}

// Record stores what a request asks for in the node.
func Record(n *node.Node, request control.Request, input desired.Input) error {
	switch request.Verb {
	case lifecycle.Leave:
		return n.Desired.Intend(desired.Command{Fresh: request.Fresh, Force: request.Force}, input)
	case lifecycle.Upgrade:
		if request.Bundle != "" {
			request.Bundles = append(request.Bundles, request.Bundle)
		}
		return n.Desired.Upgrade(request.Version, request.Bundles, request.Stage)
	case lifecycle.Maintain, lifecycle.Unmaintain:
		return n.Desired.Maintain(request.Verb == lifecycle.Maintain)
	case lifecycle.Adopt:
		return n.Desired.IntendAdoption(request.Bundle)
	case lifecycle.Rollback:
		return n.Desired.RollBack()
	case lifecycle.Restore:
		return ops.IntendRestore(n.Env, request.Unpacked, request.Bundle, input)
	default:
		return n.Accept(input, OfferOf(request))
	}
}

func requested(verb lifecycle.Verb, reason lifecycle.Reason) lifecycle.Event {
	return lifecycle.Event{Trigger: lifecycle.Requested, Job: lifecycle.Job{Verb: verb, Reason: reason}}
}

// reload makes input the config that jobs use. The caller holds d.intake.
func (d *Daemon) reload(m *message, input desired.Input) {
	d.input = input
	m.input, m.Job.Goal = &input, d.node.Goal(input)
}

// Reconcile reads the config and requests a job to apply it. It does not wait for the result.
func (d *Daemon) Reconcile(reason lifecycle.Reason) {
	d.intake.Lock()
	defer d.intake.Unlock()
	input := d.sources.Input()
	if reason == lifecycle.ConfigChange {
		// A config that turns on manual reloads is itself applied only by a manual reload.
		manual := d.input.Config.Reload == config.ReloadManual || d.node.Store.Get().Node.Config.Reload == config.ReloadManual
		if manual || input.Config.Reload == config.ReloadManual || d.node.Goal(input) == d.node.Goal(d.input) {
			return
		}
	}
	if reason == lifecycle.Operator {
		d.node.Desired.RereadAddons(input)
		if err := d.node.Retry(); err != nil {
			d.warn("earlier failures will not be retried", err)
		}
	}
	m := message{Event: requested(lifecycle.Reconcile, reason)}
	d.reload(&m, input)
	d.send(m)
}

// revisit asks for a reconcile with the config as it was last read.
func (d *Daemon) revisit() {
	d.intake.Lock()
	defer d.intake.Unlock()
	m := message{Event: requested(lifecycle.Reconcile, lifecycle.ClusterChange)}
	d.reload(&m, d.input)
	d.send(m)
}
