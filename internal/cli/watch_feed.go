package cli

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/state"
)

const (
	statusInterval   = time.Second
	holdingsInterval = 5 * time.Second
)

// view is what status --watch shows at one time.
type view struct {
	control.Status
	holdings
	// Events are those since the last view.
	Events []event.Event `json:"events,omitempty"`
}

// holdings are read from the disk, so they need no daemon.
type holdings struct {
	Certificates      []pki.Certificate `json:"certificates,omitempty"`
	CertificatesError string            `json:"certificatesError,omitempty"`
	Backups           backup.Entries    `json:"backups,omitempty"`
	BackupsError      string            `json:"backupsError,omitempty"`
}

// readHoldings does not compare certificates with those that are served, as
// each handshake would be a line in a component's log.
func readHoldings(inventory *pki.Inventory) (h holdings) {
	store, err := state.OpenInstalled()
	if err != nil {
		return holdings{CertificatesError: err.Error(), BackupsError: err.Error()}
	}
	st := store.Get()
	h.Certificates = inventory.Read(slices.DeleteFunc(daemon.CertificatesOf(st), func(u pki.Use) bool { return u.Path == "" }))
	if h.Backups, err = backups.DirOf(st.Node.Config).List(); err != nil {
		h.BackupsError = err.Error()
	}
	return h
}

// observe hands over a view each second until ctx is done, whether or not there
// is a daemon. Each source has its own goroutine, so that a dead disk does not stop the status.
func (a *app) observe(ctx context.Context, each func(view) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		status control.Status
		err    error
	}
	var inventory pki.Inventory
	readings := every(ctx, holdingsInterval, func() holdings { return readHoldings(&inventory) })
	answers := every(ctx, statusInterval, func() answer {
		status, err := a.status(ctx, false)
		return answer{status, err}
	})

	// The first view is whole unless a source is slow. What a failure here misses, the stream brings.
	first, endFirst := context.WithTimeout(ctx, statusInterval)
	defer endFirst()
	v := view{holdings: holdings{CertificatesError: "not read yet", BackupsError: "not read yet"}}
	select {
	case v.holdings = <-readings:
	case <-first.Done():
	}
	past, _ := a.pastEvents(first)
	events := a.eventsAfter(ctx, past)
	v.Events = past
	for {
		select {
		case <-ctx.Done():
			return nil
		case v.holdings = <-readings:
		case e := <-events:
			v.Events = append(v.Events, e)
		case answer := <-answers:
			if ctx.Err() != nil {
				continue
			}
			if answer.err != nil {
				return answer.err
			}
			// The status tells of the step that runs.
			v.Status, v.Events = answer.status, slices.DeleteFunc(v.Events, func(e event.Event) bool {
				return e.Type == event.StepStarted || e.Type == event.StepProgress
			})
			if err := each(v); err != nil {
				return err
			}
			v.Events = nil
		}
	}
}

// eventsAfter yields each event once that is not among past, of this daemon and those that follow it.
func (a *app) eventsAfter(ctx context.Context, past []event.Event) <-chan event.Event {
	var last event.Event
	if len(past) > 0 {
		last = past[len(past)-1]
	}
	events := make(chan event.Event)
	go repeat(ctx, statusInterval, func() {
		// The status says why a stream has ended.
		_ = a.daemon.Events(ctx, true, func(e event.Event) bool {
			// Each stream begins with the history, and a new daemon counts from 1.
			if e.Seq > last.Seq || e.Time.After(last.Time) {
				last = e
				send(ctx, events, e)
			}
			return true
		})
	})
	return events
}

// every yields what get returns, at once and then after each pause.
func every[T any](ctx context.Context, pause time.Duration, get func() T) <-chan T {
	values := make(chan T)
	go repeat(ctx, pause, func() { send(ctx, values, get()) })
	return values
}

func repeat(ctx context.Context, pause time.Duration, do func()) {
	for ctx.Err() == nil {
		do()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func send[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}
