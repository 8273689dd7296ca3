package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

func TestHungProbesAreBoundedAndRunSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		start := time.Now()
		report := Run(t.Context(), []Probe{{Name: "a", Check: hang}, {Name: "b", Check: hang}})
		if time.Since(start) != probeTimeout || len(report.Problems()) != 2 {
			t.Errorf("after %s: %v", time.Since(start), report.Problems())
		}
	})
}

func TestOnlyTheCauseIsReported(t *testing.T) {
	report := Run(t.Context(), []Probe{
		{Name: "api", Check: func(context.Context) error { return errors.New("refused") }},
		{Name: "node", After: "api", Check: func(context.Context) error { t.Error("probed without its API"); return nil }},
	})
	if problems := report.Problems(); len(problems) != 1 || problems[0].Evidence != "refused" || report[1].Healthy {
		t.Errorf("report = %+v", report)
	}
}

func TestWait(t *testing.T) {
	for name, c := range map[string]struct {
		check func(elapsed time.Duration) error
		takes time.Duration
		err   string
		cost  time.Duration
	}{
		"costly": {func(d time.Duration) error {
			if d > 0 {
				return nil
			}
			return Failing("not yet", "", "")
		}, 1800 * time.Millisecond, "", 200 * time.Millisecond},
		"slow but moving": {func(d time.Duration) error {
			if d >= 10*time.Minute {
				return nil
			}
			return Failing(fmt.Sprint("at stage ", d/time.Minute), "", "")
		}, 10 * time.Minute, "", 0},
		"flapping": {func(d time.Duration) error {
			return Failing(fmt.Sprint("side ", int(d/time.Second)%2), "", "")
		}, defaultStallTimeout + time.Second + shortestPause, "side 1 (no progress for 3m0s)", 0},
		"crashing": {func(time.Duration) error {
			return CrashLoop("scheduler", "status 1", "unknown flag", "")
		}, 0, "scheduler keeps exiting (status 1)", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var used time.Duration
			probe := Probe{Name: "x", Check: func(context.Context) error { used += c.cost; return c.check(time.Since(start)) }}
			waiter := Waiter{Waiting: func(string, problem.List) {}, CPUTime: func() time.Duration { return used }}
			got := ""
			if _, err := waiter.For(t.Context(), []Probe{probe}); err != nil {
				got = err.Error()
			}
			if got != c.err || time.Since(start) != c.takes {
				t.Errorf("%s: %q after %s, want %q after %s", name, got, time.Since(start), c.err, c.takes)
			}
		})
	}
}

func TestGetQuotesTheFailedChecks(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld", http.StatusInternalServerError)
	}))
	defer server.Close()
	err := Get(t.Context(), NewClient(nil), server.URL)
	if err == nil || !strings.HasSuffix(err.Error(), "500 Internal Server Error\n[-]etcd failed: reason withheld") {
		t.Errorf("err = %v", err)
	}
}
