package lifecycle

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The same runs each time; -rapid.seed and -rapid.checks on the command line still win.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// world plays the daemon and a member node around a machine.
type world struct {
	t       *rapid.T
	machine Machine

	running                *Run
	interrupted, cancelled bool
	timer                  *SetTimer

	asked   map[RequestID]Verb
	answers map[RequestID]Answer

	config, applied int
	stopped         bool
	hooksAllowed    int // by requests and config changes so far
}

func newWorld(t *rapid.T) *world {
	return &world{t: t, machine: New(), asked: map[RequestID]Verb{}, answers: map[RequestID]Answer{}}
}

func (w *world) send(e Event) {
	before := fmt.Sprint(w.machine)
	next, effects := Step(w.machine, e)
	if after := fmt.Sprint(w.machine); after != before {
		w.t.Fatalf("Step changed its argument from %s to %s", before, after)
	}
	w.machine = next
	for _, effect := range effects {
		switch effect := effect.(type) {
		case Run:
			if w.running != nil {
				w.t.Fatalf("%v started while %v runs", effect, *w.running)
			}
			w.running, w.interrupted, w.cancelled = &effect, false, false
		case Interrupt:
			w.interrupted = true
		case Cancel:
			w.cancelled = true
		case SetTimer:
			w.timer = &effect
		case Reply:
			if old, ok := w.answers[effect.ID]; ok {
				w.t.Fatalf("request %d was answered %s, then %s", effect.ID, old, effect.Answer)
			}
			w.answers[effect.ID] = effect.Answer
		}
	}
}

func (w *world) request(verb Verb) {
	id := RequestID(len(w.asked) + 1)
	w.asked[id] = verb
	if verb == Restart || verb == Start {
		w.hooksAllowed++
	}
	w.send(Event{Trigger: Requested, Job: Job{Verb: verb, Reason: Operator, Goal: fmt.Sprint(w.config), Requests: []RequestID{id}}})
}

// finish ends the running job as the daemon would: by asking Classify.
func (w *world) finish(fail bool) {
	run := *w.running
	want := Desired{Reset: run.Job.Verb == Reset, Restart: run.Job.Verb == Restart || run.Job.Verb == Start && w.stopped}
	w.stopped = run.Job.Verb == Stop || w.stopped && run.Job.Verb == Reconcile
	want.Stopped = w.stopped
	if w.config != w.applied {
		want.Difference = NeedsRestart
	}
	action := Classify(want, Observed{Standing: Member})
	if action == DoRestart || action == DoReconfigure {
		w.applied = w.config
		if w.hooksAllowed--; w.hooksAllowed < 0 {
			w.t.Fatalf("a %s job for reason %s ran hooks that nobody asked for", run.Job.Verb, run.Job.Reason)
		}
	}
	trigger := JobReady
	switch {
	case fail:
		trigger = JobFailed
	case action == DoReset:
		trigger = JobRemoved
	case action == DoStop:
		trigger = JobStopped
	}
	w.end(trigger)
}

func (w *world) end(trigger Trigger) {
	run := *w.running
	w.running = nil
	before := len(w.answers)
	waiting := slices.Clone(w.machine.active.Requests)
	w.send(Event{Trigger: trigger, Attempt: run.Attempt})
	for _, id := range waiting {
		if w.answers[id] == Served && (w.asked[id] != run.Job.Verb || trigger == JobInterrupted) {
			w.t.Fatalf("%s request %d was served by %s of a %s job", w.asked[id], id, trigger, run.Job.Verb)
		}
	}
	if trigger != JobInterrupted && len(w.answers)-before < len(waiting) {
		w.t.Fatalf("%s left some of %v unanswered", trigger, waiting)
	}
}

// wander applies random events, other than a shutdown.
func (w *world) wander(verbs ...Verb) {
	w.t.Repeat(map[string]func(*rapid.T){
		"request": func(t *rapid.T) { w.request(rapid.SampledFrom(verbs).Draw(t, "verb")) },
		"edit config": func(*rapid.T) {
			w.config++
			w.hooksAllowed++
			w.request(Reconcile)
		},
		"crash": func(*rapid.T) { w.send(Event{Trigger: Crashed}) },
		"probe": func(t *rapid.T) {
			trigger := rapid.SampledFrom([]Trigger{Healthy, Unhealthy}).Draw(t, "result")
			w.send(Event{Trigger: trigger, Attempt: w.machine.Attempt})
		},
		"timer": func(t *rapid.T) {
			if w.timer == nil {
				t.Skip()
			}
			w.send(Event{Trigger: TimerDue, Attempt: w.timer.Attempt})
		},
		"late result": func(t *rapid.T) {
			trigger := rapid.SampledFrom([]Trigger{JobReady, JobFailed, JobRemoved, Healthy, Unhealthy, TimerDue}).Draw(t, "result")
			next, effects := Step(w.machine, Event{Trigger: trigger, Attempt: w.machine.Attempt - 1})
			if next.State != w.machine.State || len(effects) > 0 {
				t.Fatalf("a late %s moved %s to %s with %v", trigger, w.machine.State, next.State, effects)
			}
		},
		"finish": func(t *rapid.T) {
			if w.running == nil {
				t.Skip()
			}
			w.finish(rapid.Bool().Draw(t, "fail"))
		},
		"give way": func(t *rapid.T) {
			if w.running == nil || !w.interrupted {
				t.Skip()
			}
			w.end(JobInterrupted)
		},
	})
}

func (w *world) drain() {
	for range len(w.asked) + 2 {
		if w.running != nil {
			w.finish(false)
		}
	}
	if w.running != nil {
		w.t.Fatalf("the machine keeps starting jobs: %v", *w.running)
	}
}

func (w *world) requireAllAnswered() {
	for id, verb := range w.asked {
		if _, ok := w.answers[id]; !ok {
			w.t.Fatalf("%s request %d was lost; the machine is %+v", verb, id, w.machine)
		}
	}
}

func TestNoRequestIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.wander(Verbs()...)
		w.drain()
		w.requireAllAnswered()
	})
}

func TestOnlyALaterStopSupersedes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.wander(Reconcile, Restart, Stop, Start)
		w.drain()
		var last Verb
		stopFollows := false
		for id := RequestID(len(w.asked)); id > 0; id-- {
			verb := w.asked[id]
			if w.answers[id] != Served && (!stopFollows || verb == Stop || verb == Reconcile) {
				t.Fatalf("%s request %d was answered %q", verb, id, w.answers[id])
			}
			stopFollows = stopFollows || verb == Stop
			if last == "" && verb != Reconcile {
				last = verb
			}
		}
		if w.stopped != (last == Stop) {
			t.Fatalf("the last command was %q, and stopped is %v", last, w.stopped)
		}
	})
}

func TestNoHookFollowsACrash(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.wander(Reconcile, Restart, Stop, Start)
		w.request(Start)
		w.drain()

		w.hooksAllowed = 0
		w.send(Event{Trigger: Crashed})
		if w.running == nil || w.running.Job.Reason != Crash {
			t.Fatalf("a crash in a ready node started %v", w.running)
		}
		for rapid.Bool().Draw(t, "repair fails") {
			w.finish(true)
			w.send(Event{Trigger: TimerDue, Attempt: w.timer.Attempt})
		}
		w.drain()
		if w.machine.State != Ready {
			t.Fatalf("the repair ended in %s", w.machine.State)
		}
	})
}

func TestEveryStateCanShutDown(t *testing.T) {
	seen := map[State]bool{}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.wander(append(Verbs(), Reconcile)...)
		for range 2 {
			seen[w.machine.State] = true
			w.send(Event{Trigger: Shutdown})
			w.request(Restart)
		}
		switch {
		case w.running != nil && !w.cancelled:
			t.Fatalf("%v was left running", *w.running)
		case w.running != nil && rapid.Bool().Draw(t, "ends by itself"):
			w.finish(false)
		case w.running != nil:
			w.end(JobInterrupted)
		}
		if w.machine.State != Exited || w.running != nil {
			t.Fatalf("shutdown ended in %s with %v", w.machine.State, w.running)
		}
		w.requireAllAnswered()
	})
	for _, r := range table() {
		for _, state := range append(r.from, r.to) {
			if !seen[state] {
				t.Errorf("no run shut down from %s", state)
			}
		}
	}
}

func TestRetriesBackOffAndReset(t *testing.T) {
	m, _ := Step(New(), Event{Trigger: Requested, Job: Job{Verb: Reconcile}})
	fail := func() time.Duration {
		var effects []Effect
		m, effects = Step(m, Event{Trigger: JobFailed, Attempt: m.Attempt})
		m, _ = Step(m, Event{Trigger: TimerDue, Attempt: m.Attempt})
		return effects[0].(SetTimer).After / time.Second
	}
	got := []time.Duration{fail(), fail(), fail(), fail(), fail(), fail()}
	m, _ = Step(m, Event{Trigger: JobReady, Attempt: m.Attempt})
	m, _ = Step(m, Event{Trigger: Crashed})
	got = append(got, fail())
	if want := []time.Duration{2, 4, 8, 16, 30, 30, 2}; !slices.Equal(got, want) {
		t.Errorf("delays in seconds = %d, want %d", got, want)
	}
}
