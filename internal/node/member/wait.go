package member

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/operation"
)

// Briefly is the stall timeout for waits that are likely never to succeed.
const Briefly = 30 * time.Second

func hopeless(err error) bool {
	return cluster.Refusal(err) || slices.ContainsFunc(problem.From(err, "", ""), func(p problem.Problem) bool {
		return p.Code == addon.CodeFailed || p.Code == cluster.CodeSuperseded || p.Code == cluster.CodeRemoved
	})
}

// Waiter returns a waiter that reports what it waits for in progress events
// and in the status, until done is called.
func (m *Member) Waiter(ctx context.Context, stall time.Duration) (waiter health.Waiter, done func()) {
	since, said := time.Now(), ""
	return health.Waiter{StallTimeout: stall, Hopeless: hopeless, CPUTime: m.Host.CPUTime, Waiting: func(text string, problems problem.List) {
		m.Status.SetWaiting(problems, since)
		if text != said {
			said = text
			operation.Report(ctx, text)
		}
	}}, func() { m.Status.SetWaiting(nil, since) }
}

// Wait returns once all probes pass, one is hopeless, or they stop making progress.
func (m *Member) Wait(ctx context.Context, probes []health.Probe) (err error) {
	waiter, done := m.Waiter(ctx, m.StallTimeout)
	defer done()
	m.Report, err = waiter.For(ctx, probes)
	return err
}

// Until calls try until it succeeds, is refused, or stops making progress.
func (m *Member) Until(ctx context.Context, stall time.Duration, try func(context.Context) error) error {
	waiter, done := m.Waiter(ctx, stall)
	defer done()
	return waiter.Until(ctx, try)
}
