// Package lifecycle decides what a node does next. It has no I/O, clock or
// randomness: the daemon feeds it events and carries out the effects that it
// returns, in order.
package lifecycle

import (
	"slices"
	"time"
)

// State is what the daemon is doing.
type State string

// The states.
const (
	Starting     State = "starting"     // nothing has been asked yet
	Working      State = "working"      // a job runs
	Interrupting State = "interrupting" // the job is being interrupted for a more urgent one
	Ready        State = "ready"
	Degraded     State = "degraded" // was ready, and a probe fails
	Failed       State = "failed"   // the last job left the node down; it is tried again
	Stopped      State = "stopped"  // by the operator
	Exiting      State = "exiting"  // the daemon waits for its job to end
	Exited       State = "exited"
)

// Machine is the whole of the daemon's control state. It is a value: Step
// returns a new one and leaves the old one usable.
type Machine struct {
	State State
	// Attempt numbers the jobs that were run. Results carry it, so that one
	// which arrives late is recognised and ignored.
	Attempt int

	active   Job
	queue    []Job
	failures int // jobs in a row that left the node down
}

// New returns the machine of a daemon that has just started.
func New() Machine { return Machine{State: Starting} }

// Serves reports whether a request belongs to the job that runs, and that job is not giving way.
func (m Machine) Serves(id RequestID) bool {
	return m.State == Working && slices.Contains(m.active.Requests, id)
}

// Trigger is the kind of an event.
type Trigger string

// The triggers.
const (
	Requested Trigger = "request"
	Shutdown  Trigger = "shutdown"
	Crashed   Trigger = "crash" // a child exited unexpectedly

	// These triggers carry the number of an attempt.
	JobReady       Trigger = "job: ready"
	JobStopped     Trigger = "job: stopped"
	JobFailed      Trigger = "job: failed"
	JobInterrupted Trigger = "job: interrupted"
	JobRemoved     Trigger = "job: removed"
	Healthy        Trigger = "healthy"
	Unhealthy      Trigger = "unhealthy"
	TimerDue       Trigger = "timer"
)

// Event is something that happened.
type Event struct {
	Trigger Trigger
	Attempt int // unless the trigger is Requested, Shutdown or Crashed
	Job     Job // if the trigger is Requested
}

func (e Event) stale(m Machine) bool {
	timeless := e.Trigger == Requested || e.Trigger == Shutdown || e.Trigger == Crashed
	return !timeless && e.Attempt != m.Attempt
}

// Effect is work for the daemon.
type Effect interface{ effect() }

type (
	// Run starts a job. It ends in one Job trigger with the same Attempt.
	Run struct {
		Attempt int
		Job     Job
	}
	// Interrupt asks the running job to stop at the next safe point.
	Interrupt struct{}
	// Cancel ends the running job at once.
	Cancel struct{}
	// Reply answers a request. Each request gets exactly one.
	Reply struct {
		ID     RequestID
		Answer Answer
	}
	// SetTimer asks for TimerDue after a delay, and replaces any earlier timer.
	SetTimer struct {
		Attempt int
		After   time.Duration
	}
)

func (Run) effect()       {}
func (Interrupt) effect() {}
func (Cancel) effect()    {}
func (Reply) effect()     {}
func (SetTimer) effect()  {}

// Answer says how a request ended.
type Answer string

// The answers.
const (
	Served       Answer = "served"        // the job that has just ended holds its result
	Superseded   Answer = "superseded"    // a later stop or reset overruled it
	ShuttingDown Answer = "shutting-down" // the daemon exits
)

// Step applies the first rule that fits the event. An event that no rule fits
// changes nothing.
func Step(m Machine, e Event) (Machine, []Effect) {
	if e.stale(m) {
		return m, nil
	}
	for _, r := range table() {
		if r.fits(m, e) {
			t := transition{Machine: m, event: e}
			t.State = r.to
			t.queue = slices.Clone(m.queue)
			for _, act := range r.acts {
				act(&t)
			}
			return t.Machine, t.effects
		}
	}
	return m, nil
}
