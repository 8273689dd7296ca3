package daemon

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeStateUnreadable is the problem of a state file that cannot be opened.
const CodeStateUnreadable problem.Code = "state-unreadable"

// board holds the status as the loop, the jobs and the monitor last wrote it,
// so that reading it never waits for them.
type board struct {
	mu sync.Mutex
	boardState
	// changed holds a token after an update.
	changed chan struct{}
}

type boardState struct {
	// state is the lifecycle's, and shown is what users see. A node whose components are ready is
	// shown as ready only while a workload would work on it.
	state, shown lifecycle.State
	attempt      int
	jobStart     uint64 // the number of the last event before the newest job
	operation    control.Operation
	report       health.Report
	workload     *problem.Problem
	failure      problem.List // stays while the job is tried again
}

func (b *board) update(change func(*board)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(b)
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *board) read() boardState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.boardState
}

func (b *board) follow(e event.Event) {
	b.update(func(b *board) {
		switch e.Type {
		case event.OperationStarted, event.StepStarted:
			b.operation = control.Operation{Name: e.Operation, Step: e.Step}
		case event.StepProgress:
			b.operation.Step, b.operation.Detail = e.Step, e.Message
		case event.Held:
			b.operation = control.Operation{Name: e.Operation, Step: e.Step, Held: e.Message}
		case event.OperationDone, event.OperationFailed:
			b.operation = control.Operation{}
		}
	})
}

func (b *board) jobEnded(result node.Result) {
	b.update(func(b *board) {
		b.report = result.Report
		switch result.Trigger {
		case lifecycle.JobFailed:
			b.failure = result.Problems
		case lifecycle.JobInterrupted:
		default:
			b.failure = nil
		}
	})
}

// holdUp reports why the daemon cannot start.
func (d *Daemon) holdUp(err error) {
	if old := d.board.read().failure; old == nil || old.Error() != err.Error() {
		d.publish(event.Event{Type: event.Warning, Message: err.Error()})
	}
	d.board.update(func(b *board) { b.failure = problem.From(err, CodeStateUnreadable, "check the disk that holds it") })
}

// Status implements [control.Backend].
func (d *Daemon) Status(ctx context.Context, fresh bool) control.Status {
	if fresh {
		d.probe(ctx)
	}
	b := d.board.read()
	var status control.Status
	var warnings problem.List
	select {
	case <-d.opened:
		status = Describe(d.node.Store.Get())
		status.Children, status.Cluster, warnings = d.node.Children.All(), d.node.Status.Members(d.node.Store.Get()), d.node.Problems()
		status.Upgrade, status.Addons, status.Aside = d.node.Status.Progress(d.node.Store.Get()), d.node.Addons.Statuses(), d.node.Backups.AsideTotal()
	default:
	}
	status.State = d.shownState(b)
	status.Daemon = control.Daemon{Version: release.Version(), PID: os.Getpid()}
	if b.operation.Name != "" {
		status.Operation = &b.operation
	}
	if b.state != lifecycle.Ready && b.state != lifecycle.Degraded {
		b.report = nil
	}
	// The loop may not have processed the newest report yet.
	if b.report != nil && !b.report.Healthy() {
		status.State = lifecycle.Degraded
	}
	for _, result := range b.report {
		status.Components = append(status.Components, control.Component{Name: result.Name, Healthy: result.Healthy})
	}
	if verdict := d.workload(); b.report != nil && verdict.Known() {
		status.Components = append(status.Components, control.Component{Name: "workload", Healthy: verdict.Works})
	}
	status.Ready = status.State == lifecycle.Ready
	status.Problems = problem.List{}
	for _, p := range slices.Concat(b.failure, b.report.Problems(), warnings) {
		// A retried job waits on the problem that made it fail, so drop the duplicate.
		if !slices.ContainsFunc(status.Problems, func(q problem.Problem) bool { return q.Code == p.Code && strings.HasPrefix(q.Message, p.Message) }) {
			status.Problems = append(status.Problems, p)
		}
	}
	if !status.Ready {
		status.Problems = node.ByCause(status.Problems)
	}
	return status
}

// Describe returns the part of the status that is stored, and so is known
// without a daemon.
func Describe(st state.State) control.Status {
	cfg := st.Node.Config
	if st.Node.Stage == state.Untouched {
		cfg = st.Operation.Target.Config
	}
	s := control.Status{Name: cfg.Name, Version: cfg.Version, Role: string(cfg.Role), Distribution: string(cfg.Distribution)}
	s.ControlPlane, s.Upgrade = st.Node.ComponentVersions.ControlPlane, status.ProgressOf(st)
	if s.Saved = st.Saved.Time; st.Intent.Token != "" {
		s.Intent = string(lifecycle.DoJoin)
	} else if st.Intent.Serial != "" {
		s.Intent = string(lifecycle.DoLeave)
	}
	if len(st.Node.Addresses) > 0 {
		s.Address = st.Node.Addresses[0].String()
	}
	return s
}
