package download

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// StallLimit is how long a server may send nothing.
const StallLimit = 30 * time.Second

// FailStalled ends each request of next whose server sends nothing for limit.
// A slow transfer may take as long as it needs.
func FailStalled(next http.RoundTripper, limit time.Duration) http.RoundTripper {
	return stallGuard{next, limit}
}

type stallError time.Duration

func (e stallError) Error() string { return fmt.Sprintf("nothing arrived for %s", time.Duration(e)) }

type stallGuard struct {
	next  http.RoundTripper
	limit time.Duration
}

func (g stallGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(g.limit, func() { cancel(stallError(g.limit)) })
	defer timer.Stop()
	// HTTP/2 reports a plain cancellation, whatever its cause.
	explain := func(err error) error {
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}
	resp, err := g.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		defer cancel(nil)
		return nil, explain(err)
	}
	resp.Body = &guardedBody{body: resp.Body, timer: timer, limit: g.limit, explain: explain, cancel: cancel}
	return resp, nil
}

type guardedBody struct {
	body    io.ReadCloser
	timer   *time.Timer
	limit   time.Duration
	explain func(error) error
	cancel  context.CancelCauseFunc
}

// Read times only the wait for the server, so a slow disk is not a stall.
func (b *guardedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	defer b.timer.Stop()
	n, err := b.body.Read(p)
	return n, b.explain(err)
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
