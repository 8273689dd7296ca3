package daemon

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
)

// Why a request was not served.
const (
	CodeSuperseded   problem.Code = "superseded"
	CodeShuttingDown problem.Code = "shutting-down"
)

// message is a lifecycle event, plus data that only the loop needs.
type message struct {
	lifecycle.Event
	input    *desired.Input // of a reconcile: the config as it was just read
	waiter   *waiter        // of a request whose client waits for the result
	result   *node.Result   // of a job that has ended
	restored *restored
}

// waiter is a request that has not been answered.
type waiter struct {
	// reply has a buffer of one.
	reply chan<- control.Result
	// restore names the backup to restore, if any. outcome is set once that restore has ended.
	restore string
	outcome *node.Result
}

// restored reports that a restore has ended.
type restored struct {
	name   string
	result node.Result
}

// post sends an event to the loop, unless the loop has exited.
func (d *Daemon) post(e lifecycle.Event) { d.send(message{Event: e}) }

func (d *Daemon) send(m message) bool {
	select {
	case d.inbox <- m:
		return true
	case <-d.exited:
		return false
	}
}

// loop is the only goroutine that touches the state machine.
type loop struct {
	*Daemon
	machine lifecycle.Machine
	input   desired.Input
	result  node.Result

	waiters map[lifecycle.RequestID]*waiter
	lastID  lifecycle.RequestID

	interrupt, cancel context.CancelFunc
	timer             *time.Timer
}

func (d *Daemon) loop(ctx context.Context) {
	l := &loop{Daemon: d, machine: lifecycle.New(), waiters: map[lifecycle.RequestID]*waiter{}, input: d.sources.Input()}
	defer context.AfterFunc(ctx, func() { d.post(lifecycle.Event{Trigger: lifecycle.Shutdown}) })()
	for l.machine.State != lifecycle.Exited {
		select {
		case m := <-d.inbox:
			// The state machine ends jobs in order, so they must not be cancelled by ctx.
			l.handle(context.WithoutCancel(ctx), m)
		case <-d.pulse:
		}
	}
}

func (l *loop) handle(ctx context.Context, m message) {
	if m.input != nil {
		l.input = *m.input
	}
	if m.waiter != nil {
		l.lastID++
		l.waiters[l.lastID] = m.waiter
		m.Job.Requests = []lifecycle.RequestID{l.lastID}
	}
	if m.result != nil {
		l.result = *m.result
		l.board.jobEnded(l.result)
	}

	next, effects := lifecycle.Step(l.machine, m.Event)
	l.machine = next
	var before, shown lifecycle.State
	l.board.update(func(b *board) {
		b.state, b.attempt = next.State, next.Attempt
		before, shown = b.shown, l.shownState(b.boardState)
		b.shown, b.workload = shown, l.workload().Cause
	})
	if shown != before {
		l.publish(event.Event{Type: event.StateChanged, Message: string(shown)})
	}
	for _, effect := range effects {
		l.carryOut(ctx, effect)
	}
	l.answerRestores(m.restored)
}

// answerRestores answers the requests for finished restores, so that they do
// not wait for commands that preempted their job.
func (l *loop) answerRestores(ended *restored) {
	for id, w := range l.waiters {
		if ended != nil && ended.name == w.restore {
			w.outcome = &ended.result
		}
		if w.outcome != nil && !l.machine.Serves(id) {
			w.reply <- ResultOf(*w.outcome)
			delete(l.waiters, id)
		}
	}
}

func (l *loop) carryOut(ctx context.Context, effect lifecycle.Effect) {
	switch effect := effect.(type) {
	case lifecycle.Run:
		l.run(ctx, effect)
	case lifecycle.Interrupt:
		l.interrupt()
	case lifecycle.Cancel:
		l.cancel()
	case lifecycle.Reply:
		if w := l.waiters[effect.ID]; w != nil {
			w.reply <- l.answer(w, effect.Answer)
			delete(l.waiters, effect.ID)
		}
	case lifecycle.SetTimer:
		if l.timer != nil {
			l.timer.Stop()
		}
		l.timer = time.AfterFunc(effect.After, func() { l.post(lifecycle.Event{Trigger: lifecycle.TimerDue, Attempt: effect.Attempt}) })
	}
}

func (l *loop) run(ctx context.Context, run lifecycle.Run) {
	ctx, cancel := context.WithCancel(ctx)
	giveWay, interrupt := context.WithCancel(ctx)
	l.cancel, l.interrupt = cancel, interrupt
	l.board.update(func(b *board) {
		// A new command or config may have fixed the last job's failure.
		if b.jobStart = l.events.Last(); run.Job.Reason == lifecycle.Operator || run.Job.Reason == lifecycle.ConfigChange {
			b.failure = nil
		}
	})
	input := l.input
	go func() {
		defer cancel()
		result := l.node.Serve(ctx, giveWay, run.Job, input)
		l.send(message{Event: lifecycle.Event{Trigger: result.Trigger, Attempt: run.Attempt}, result: &result})
	}()
}

func (l *loop) answer(w *waiter, answer lifecycle.Answer) control.Result {
	result := control.Result{State: l.machine.State}
	refuse := func(code problem.Code, message, remedy string) {
		result.Problems = problem.List{{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}}
	}
	switch answer {
	case lifecycle.Served:
		result = ResultOf(l.result)
		if w.restore != "" && w.outcome == nil && result.Problems == nil {
			refuse(CodeSuperseded, "a later restore has replaced this one", "see 'kubetend status'")
		}
	case lifecycle.Superseded:
		refuse(CodeSuperseded, "a later stop or reset has overruled this request", "see 'kubetend status'")
	case lifecycle.ShuttingDown:
		refuse(CodeShuttingDown, "the daemon is shutting down", "ask again when it is back")
	}
	return result
}

// ResultOf tells a requester how its job left the node, even if another job has
// begun since.
func ResultOf(job node.Result) control.Result {
	states := map[lifecycle.Trigger]lifecycle.State{
		lifecycle.JobReady: lifecycle.Ready, lifecycle.JobStopped: lifecycle.Stopped,
		lifecycle.JobFailed: lifecycle.Failed, lifecycle.JobRemoved: lifecycle.Exited,
	}
	return control.Result{Changed: job.Changed, State: states[job.Trigger], Problems: job.Problems, Revision: job.Revision, Epoch: job.Epoch}
}
