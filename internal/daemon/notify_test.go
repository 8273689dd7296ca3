package daemon

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// overhear starts d.keepNotifying. It returns a function that advances the
// fake clock and checks what systemd has been told since the previous call.
func overhear(t *testing.T, d *Daemon, watchdog time.Duration) func(time.Duration, ...string) {
	told := make(chan string, 100)
	go d.keepNotifying(t.Context(), func(s string) error { told <- s; return nil }, watchdog)
	return func(after time.Duration, want ...string) {
		t.Helper()
		time.Sleep(after)
		synctest.Wait()
		var got []string
		for len(told) > 0 {
			got = append(got, <-told)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyALiveLoopFeedsTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const beat = "WATCHDOG=1"
		d := New(Sources{Input: ReadInput})
		expect := overhear(t, d, time.Minute)
		expect(time.Hour, "STATUS=starting")

		go d.loop(t.Context())
		expect(0, beat)
		expect(time.Minute, beat, beat, beat, beat)

		d.post(lifecycle.Event{Trigger: lifecycle.Shutdown})
		expect(time.Hour, "STATUS=exited")
	})
}

func TestStatusLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(Sources{Input: ReadInput})
		expect := overhear(t, d, 0)
		expect(0, "STATUS=starting")
		sick := &problem.Problem{Code: health.Unhealthy, Message: "secret\nREADY=1"}
		report := health.Report{{Problem: sick}, {Healthy: true}, {Problem: sick}}
		for want, p := range map[string]boardState{
			"ready":                       {shown: lifecycle.Ready},
			"working: init":               {shown: lifecycle.Working, operation: control.Operation{Name: "init"}, report: report},
			"working: init/start-kubelet": {shown: lifecycle.Working, operation: control.Operation{Name: "init", Step: "start-kubelet", Detail: "secret"}},

			"working: join/enter, held at a breakpoint":             {shown: lifecycle.Working, operation: control.Operation{Name: "join", Step: "enter", Held: "before"}},
			"degraded (component-unhealthy); see 'kubetend status'": {shown: lifecycle.Degraded, report: report},
			"failed (disk, ports); see 'kubetend status'":           {shown: lifecycle.Failed, failure: problem.List{{Code: "ports"}, {Code: "disk"}}},
		} {
			d.board.update(func(b *board) { b.boardState = p })
			expect(0, "STATUS="+want)
			d.board.update(func(b *board) { b.attempt++ })
			expect(time.Hour)
		}
	})
}

func TestALostSystemdIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(Sources{Input: ReadInput})
		go d.keepNotifying(t.Context(), func(string) error { return errors.New("refused") }, time.Minute)
		time.Sleep(time.Hour)
		for range 3 {
			<-d.pulse
			time.Sleep(time.Minute)
		}
		if events := d.events.Last(); events != 1 {
			t.Errorf("%d events", events)
		}
	})
}
