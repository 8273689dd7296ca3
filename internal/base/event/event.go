// Package event tells what the daemon has done, to any number of readers.
package event

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"
)

// Type is the kind of an event.
type Type string

// The types. Readers must pass over those that they do not know.
const (
	StateChanged     Type = "state"
	OperationStarted Type = "operation-started"
	OperationDone    Type = "operation-done"
	OperationFailed  Type = "operation-failed"
	StepStarted      Type = "step-started"
	StepProgress     Type = "step-progress"
	StepDone         Type = "step-done"
	StepSkipped      Type = "step-skipped" // done in an earlier run
	StepFailed       Type = "step-failed"
	StepUndone       Type = "step-undone"
	Held             Type = "held" // at a breakpoint
	ChildExited      Type = "child-exited"
	Repaired         Type = "repaired"
	RepairFailed     Type = "repair-failed"
	ConfigChanged    Type = "config-changed"
	Deleted          Type = "deleted" // an object of Kubernetes's
	Notice           Type = "notice"
	Warning          Type = "warning"
)

// Event is one thing that happened.
type Event struct {
	// Seq grows with each event of one daemon.
	Seq       uint64    `json:"seq"`
	Time      time.Time `json:"time"`
	Type      Type      `json:"type"`
	Operation string    `json:"operation,omitempty"`
	Step      string    `json:"step,omitempty"`
	Message   string    `json:"message,omitempty"`
	// Repair names the check that has made one.
	Repair string `json:"repair,omitempty"`
	// Keys lists those that a config has changed.
	Keys []string `json:"keys,omitempty"`
	// Steps lists those of an operation that starts.
	Steps []string `json:"steps,omitempty"`
	// Seconds is how long a step or an operation took.
	Seconds float64 `json:"seconds,omitempty"`
}

// kept is how many events a log remembers.
const kept = 1000

// Log remembers the latest events. Readers never hold up the writer: one that
// falls too far behind misses events. The zero value is an empty log.
type Log struct {
	mu     sync.Mutex
	events []Event
	last   uint64
	wake   chan struct{}
}

// Publish stamps an event and adds it.
func (l *Log) Publish(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	e.Seq, e.Time = l.last, time.Now()
	// Only the newest progress is of interest; a long download must not push out history.
	if n := len(l.events); n > 0 && l.events[n-1].Type == StepProgress {
		l.events = l.events[:n-1]
	}
	l.events = append(l.events[max(0, len(l.events)+1-kept):], e)
	if l.wake != nil {
		close(l.wake)
		l.wake = nil
	}
}

// Last returns the number of the newest event.
func (l *Log) Last() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// Follow yields the events after the given number until ctx is done, and then
// those that are left. With a ctx that is done already it yields the history.
func (l *Log) Follow(ctx context.Context, after uint64) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for {
			done := ctx.Err() != nil
			events, wake := l.since(after)
			for _, e := range events {
				if !yield(e) {
					return
				}
				after = e.Seq
			}
			if done {
				return
			}
			select {
			case <-wake:
			case <-ctx.Done():
			}
		}
	}
}

func (l *Log) since(after uint64) ([]Event, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake == nil {
		l.wake = make(chan struct{})
	}
	i := slices.IndexFunc(l.events, func(e Event) bool { return e.Seq > after })
	if i < 0 {
		return nil, l.wake
	}
	return slices.Clone(l.events[i:]), l.wake
}
