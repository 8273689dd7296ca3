package health

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/problem"
)

const (
	// patience is how long a wait goes on without progress. The total is not
	// limited: a slow machine that gets further is left to it.
	patience = 3 * time.Minute
	interval = 250 * time.Millisecond
)

// Wait returns once all probes pass together. It fails with the problems when a
// component is crashing or nothing has moved for a long time. It calls waiting
// whenever what it waits for changes.
func Wait(ctx context.Context, probes []Probe, waiting func(string)) (Report, error) {
	seen := map[string]bool{}
	said, moved := "", time.Now()
	for {
		report := Run(ctx, probes)
		if ctx.Err() != nil || report.Healthy() {
			return report, ctx.Err()
		}
		problems := report.Problems()
		if crashing := slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool { return p.Code != Crashing }); len(crashing) > 0 {
			return report, crashing
		}

		var messages []string
		for _, p := range problems {
			messages = append(messages, p.Message)
		}
		text := "waiting: " + strings.Join(messages, "; ")
		if text != said {
			said = text
			waiting(text)
		}
		// Flapping between states that were seen before is not progress.
		if !seen[text] {
			seen[text], moved = true, time.Now()
		}
		if time.Since(moved) > patience {
			for i := range problems {
				problems[i].Message += fmt.Sprintf(" (no progress for %s)", patience)
			}
			return report, problems
		}
		select {
		case <-ctx.Done():
			return report, ctx.Err()
		case <-time.After(interval):
		}
	}
}
