package lifecycle

import "slices"

// rule is one row of the transition table.
type rule struct {
	from []State
	on   []Trigger
	when guard
	to   State
	acts []act
}

// guard narrows a rule. The zero guard always holds.
type guard struct {
	name  string
	holds func(Machine, Event) bool
}

func (r rule) fits(m Machine, e Event) bool {
	return slices.Contains(r.from, m.State) && slices.Contains(r.on, e.Trigger) &&
		(r.when.holds == nil || r.when.holds(m, e))
}

func table() []rule {
	var (
		idle  = []State{Starting, Ready, Degraded, Failed, Stopped}
		busy  = []State{Working, Interrupting}
		ended = []Trigger{JobReady, JobStopped, JobFailed}

		always   = guard{}
		queued   = guard{"more queued", func(m Machine, _ Event) bool { return len(m.queue) > 0 }}
		sameWork = guard{"same work", func(m Machine, e Event) bool { return e.Job.joins(m.active) }}
		urgent   = guard{"more urgent", func(m Machine, e Event) bool { return e.Job.preempts(m.active) }}
	)
	from := func(s ...State) []State { return s }
	on := func(t ...Trigger) []Trigger { return t }
	do := func(a ...act) []act { return a }

	return []rule{
		{idle, on(Requested), always, Working, do(enqueue, runNext)},
		{from(Working), on(Requested), sameWork, Working, do(join)},
		{from(Working), on(Requested), urgent, Interrupting, do(enqueue, interrupt)},
		{from(Working), on(Requested), always, Working, do(enqueue)},
		{from(Interrupting), on(Requested), always, Interrupting, do(enqueue)},

		{from(Interrupting), on(JobInterrupted), always, Working, do(requeue, runNext)},
		{busy, ended, queued, Working, do(answer, runNext)},
		{busy, on(JobReady), always, Ready, do(answer, forgetFailures)},
		{busy, on(JobStopped), always, Stopped, do(answer, forgetFailures)},
		{busy, on(JobFailed), always, Failed, do(answer, backOff)},
		{busy, on(JobRemoved), always, Exited, do(answer, dismissAll)},

		{from(Ready, Degraded), on(Crashed), always, Working, do(repair(Crash))},
		{from(Ready), on(Unhealthy), always, Degraded, do(allowGrace)},
		{from(Degraded), on(Healthy), always, Ready, nil},
		{from(Degraded, Failed), on(TimerDue), always, Working, do(repair(Retry))},

		{idle, on(Shutdown), always, Exited, nil},
		{busy, on(Shutdown), always, Exiting, do(cancel)},
		{from(Exiting), on(JobInterrupted), always, Exited, do(dismissAll)},
		{from(Exiting), append(on(JobRemoved), ended...), always, Exited, do(answer, dismissAll)},
		{from(Exiting), on(Requested), always, Exiting, do(turnAway)},
		{from(Exited), on(Requested), always, Exited, do(turnAway)},
	}
}
