package download

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

const stallLimit = 30 * time.Second

var errStalled = fmt.Errorf("nothing arrived for %s", stallLimit)

// Guard returns a transport that ends each request whose server sends nothing
// for a while: a slow transfer may take as long as it needs. It also says when
// it is a proxy that refuses, where net/http says only "Forbidden".
func Guard(next http.RoundTripper) http.RoundTripper {
	if t, ok := next.(*http.Transport); ok {
		t = t.Clone()
		t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("the proxy %w", statusError(resp.StatusCode))
			}
			return nil
		}
		next = t
	}
	return stallGuard{next}
}

type stallGuard struct{ next http.RoundTripper }

func (g stallGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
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
	resp.Body = &guardedBody{body: resp.Body, timer: timer, explain: explain, cancel: cancel}
	return resp, nil
}

type guardedBody struct {
	body    io.ReadCloser
	timer   *time.Timer
	explain func(error) error
	cancel  context.CancelCauseFunc
}

// Read times only the wait for the server, so a slow disk is not a stall.
func (b *guardedBody) Read(p []byte) (int, error) {
	b.timer.Reset(stallLimit)
	defer b.timer.Stop()
	n, err := b.body.Read(p)
	return n, b.explain(err)
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
