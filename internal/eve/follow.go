package eve

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

const (
	// withdrawalDelay lets a publisher replace a record by deleting it first.
	withdrawalDelay = 5 * time.Second
	// leaveTimeout is how long a withdrawn node tries to leave cleanly before it leaves by force.
	leaveTimeout = 2 * time.Minute
)

// follower folds the topics into the record. It runs beside the jobs, so that a
// withdrawal is seen whatever the node is doing.
type follower struct {
	*Source
	node *node.Node

	withdrawing timer
	departure   departure
	// over is set by a reset.
	over bool
}

// timer measures how long a condition has held.
type timer struct{ since time.Time }

func (t *timer) lasted(holds bool, span time.Duration) bool {
	if !holds {
		t.since = time.Time{}
	} else if t.since.IsZero() {
		t.since = time.Now()
	}
	return holds && time.Since(t.since) >= span
}

func (f *follower) step(ctx context.Context) error {
	st := f.node.Store.Get()
	if f.over = f.over || resetting(st); f.over {
		return nil
	}
	topics := f.feeds.read()
	addons := f.node.Addons.Statuses()
	waiting, _ := addons.Gate()
	ready := f.daemon.Status(ctx, false).Ready

	before, _ := f.current()
	withdraws := f.withdrawing.lasted(before.Withdraws(topics, f.boot), withdrawalDelay)
	errMarker := markConversion(before, st.Node.Config, addons)
	var errFiles error
	err := f.change(func(r *overlay.Record) {
		if *r = r.Follow(topics, st, f.boot); withdraws {
			*r = r.Withdraw(overlay.Departure{From: st.Cluster.ID, Token: config.Secret(rand.Text())})
		}
		r.Initialized = r.Initialized || ready && waiting == ""
		var files overlay.Files
		if files, errFiles = readFiles(*r, topics); errFiles == nil {
			r.Files = files
		}
	})
	if withdraws && err == nil {
		f.notice("EVE has withdrawn the node from cluster " + before.Cluster.ID)
	}
	return errors.Join(err, errMarker, errFiles, f.requestLeave(ctx, st), f.endStop(ctx, st))
}

func (f *follower) requestLeave(ctx context.Context, st state.State) error {
	r, _ := f.current()
	stuck := r.Leaving && overlay.InCompany(st)
	// EVE takes the cluster's address off the interface as it withdraws the node.
	if force, due := f.departure.next(st, stuck, stuck && lacksAddress(st)); due {
		return f.submit(ctx, control.Request{Verb: lifecycle.Leave, Force: force})
	}
	return nil
}

// departure decides when to submit a leave command, for the cases in which the overlay is not
// enough: the node is stopped, its config is refused, or its cluster cannot be reached.
type departure struct {
	leaving timer
	// given is when the last leave command was submitted.
	given time.Time
}

func (d *departure) next(st state.State, stuck, cutOff bool) (force, due bool) {
	force = d.leaving.lasted(stuck, leaveTimeout) || cutOff
	switch pending := st.Intent.Serial != "" && st.Intent.Token == ""; {
	case !stuck:
		d.given = time.Time{}
	case pending:
		due = force && !st.Intent.Force
	default:
		// A failed command is withdrawn, and must not be retried at once.
		due = (force || st.Stopped) && time.Since(d.given) >= leaveTimeout
	}
	if due {
		d.given = time.Now()
	}
	return force, due
}

func lacksAddress(st state.State) bool {
	network, err := host.ReadNetwork()
	_, has := network.Holder(st.Node.Addresses[0])
	return err == nil && !has
}

// endStop starts a node that k3s-sctl has stopped in an earlier boot, as kube-init's stop ends with the boot.
func (f *follower) endStop(ctx context.Context, st state.State) error {
	switch r, _ := f.current(); {
	case r.StoppedIn == "" || r.StoppedIn == f.boot:
		return nil
	case st.Stopped:
		return f.submit(ctx, control.Request{Verb: lifecycle.Start})
	default:
		return f.change(func(r *overlay.Record) { r.StoppedIn = "" })
	}
}
