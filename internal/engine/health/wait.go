package health

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	defaultStallTimeout = 3 * time.Minute
	shortestPause       = 250 * time.Millisecond
	longestPause        = 5 * time.Second
)

// Waiter waits for as long as there is progress. The total time is not limited,
// so a slow machine can finish.
type Waiter struct {
	// StallTimeout is how long to keep waiting without progress.
	StallTimeout time.Duration
	// Waiting is called whenever the problems change, even if only their evidence does.
	Waiting func(text string, problems problem.List)
	// Hopeless, if set, selects errors that end a wait at once, as a crash loop always does.
	Hopeless func(error) bool
	// CPUTime, if set, takes the place of [host.CPUTime].
	CPUTime func() time.Duration
}

// For returns once all probes pass together.
func (w Waiter) For(ctx context.Context, probes []Probe) (report Report, err error) {
	err = w.Until(ctx, func(ctx context.Context) error {
		if report = Run(ctx, probes); report.Healthy() {
			return nil
		}
		return report.Problems()
	})
	return report, err
}

// Until returns once try succeeds. A message that try has not given before
// counts as progress.
func (w Waiter) Until(ctx context.Context, try func(context.Context) error) error {
	timeout := cmp.Or(w.StallTimeout, defaultStallTimeout)
	if w.CPUTime == nil {
		w.CPUTime = host.CPUTime
	}
	seen := map[string]bool{}
	var said problem.List
	moved := time.Now()
	for {
		before := w.CPUTime()
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if w.Hopeless != nil && w.Hopeless(err) {
			return err
		}
		problems := problem.From(err, "", "")
		if problems[0].Code == "" {
			// A plain error's text may differ each time, by a port or a timestamp, and would count as progress.
			problems = problem.List{*Failing("a request to the cluster fails", err.Error(), "see 'kubetend status' on its control planes")}
		}
		if crashing := Crashes(problems); crashing != nil {
			return crashing
		}

		var messages []string
		for _, p := range problems {
			messages = append(messages, p.Message)
		}
		text := "waiting: " + strings.Join(messages, "; ")
		if !slices.Equal(problems, said) {
			said = slices.Clone(problems)
			w.Waiting(text, slices.Clone(problems))
		}
		// Flapping between states that were seen before is not progress.
		if !seen[text] {
			seen[text], moved = true, time.Now()
		}
		if time.Since(moved) > timeout {
			for i := range problems {
				problems[i].Message += fmt.Sprintf(" (no progress for %s)", timeout)
			}
			return problems
		}
		if err := delay.Sleep(ctx, pauseAfter(w.CPUTime()-before)); err != nil {
			return err
		}
	}
}

// pauseAfter keeps a wait to a tenth of a core. On a slow machine, polling would
// otherwise take CPU time from what it waits for.
func pauseAfter(cost time.Duration) time.Duration {
	return min(max(9*cost, shortestPause), longestPause)
}

// Crashes returns those of the problems that are crash loops, or nil.
func Crashes(problems problem.List) error {
	if crashing := slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool { return p.Code != Crashing }); len(crashing) > 0 {
		return crashing
	}
	return nil
}
