package lifecycle

import (
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/delay"
)

const (
	// grace gives kubelet the first chance to repair a pod.
	grace = 10 * time.Second

	firstRetry   = 2 * time.Second
	longestRetry = 30 * time.Second
)

// transition is the machine while a rule is being applied to it.
type transition struct {
	Machine
	event   Event
	effects []Effect
}

// act is one part of what a rule does.
type act func(*transition)

func (t *transition) reply(job Job, answer Answer) {
	for _, id := range job.Requests {
		t.effects = append(t.effects, Reply{id, answer})
	}
}

func enqueue(t *transition) {
	job := t.event.Job
	t.queue = slices.DeleteFunc(t.queue, func(old Job) bool {
		switch {
		case job.overrules(old):
			t.reply(old, Superseded)
		case job.Verb == old.Verb && (job.Verb == Reconcile || job.Verb == Reset):
			// One run with the newest config serves both.
			job.Requests = slices.Concat(old.Requests, job.Requests)
		default:
			return false
		}
		return true
	})
	t.queue = append(t.queue, job)
	slices.SortStableFunc(t.queue, func(a, b Job) int { return b.priority() - a.priority() })
}

func join(t *transition) {
	t.active.Requests = slices.Concat(t.active.Requests, t.event.Job.Requests)
}

// requeue puts an interrupted job back in the queue, unless a queued job
// supersedes it. Only a Reconcile can be interrupted without being superseded.
func requeue(t *transition) {
	job := t.active
	t.active = Job{}
	if slices.ContainsFunc(t.queue, func(next Job) bool { return next.overrules(job) }) {
		t.reply(job, Superseded)
		return
	}
	if last := &t.queue[len(t.queue)-1]; last.Verb == Reconcile {
		last.Requests = slices.Concat(job.Requests, last.Requests)
		return
	}
	t.queue = append(t.queue, job)
}

func runNext(t *transition) {
	t.active, t.queue = t.queue[0], t.queue[1:]
	t.Attempt++
	t.effects = append(t.effects, Run{t.Attempt, t.active})
}

func repair(reason Reason) act {
	return func(t *transition) {
		t.queue = append(t.queue, Job{Verb: Reconcile, Reason: reason})
		runNext(t)
	}
}

func answer(t *transition) {
	t.reply(t.active, Served)
	t.active = Job{}
}

func dismissAll(t *transition) {
	for _, job := range append(t.queue, t.active) {
		t.reply(job, ShuttingDown)
	}
	t.active, t.queue = Job{}, nil
}

func backOff(t *transition) {
	t.effects = append(t.effects, SetTimer{t.Attempt, delay.Backoff(firstRetry, longestRetry, t.failures)})
	t.failures++
}

func forgetFailures(t *transition) { t.failures = 0 }
func allowGrace(t *transition)     { t.effects = append(t.effects, SetTimer{t.Attempt, grace}) }
func interrupt(t *transition)      { t.effects = append(t.effects, Interrupt{}) }
func cancel(t *transition)         { t.effects = append(t.effects, Cancel{}) }
func turnAway(t *transition)       { t.reply(t.event.Job, ShuttingDown) }
