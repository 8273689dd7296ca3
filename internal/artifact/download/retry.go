package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/delay"
)

const (
	maxAttempts       = 5
	defaultFirstDelay = 500 * time.Millisecond
	maxRedirects      = 10
)

// transientError marks a failure that another attempt may not meet.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// retry repeats attempt, which returns how many bytes it holds, after transient
// failures. Getting further than ever starts the count anew, so that a link that
// keeps dropping still delivers a large file.
func (c Client) retry(ctx context.Context, name string, attempt func() (int64, error)) error {
	var furthest int64
	initial := wait.Backoff{Duration: cmp.Or(c.firstDelay, defaultFirstDelay), Factor: 2, Steps: maxAttempts}
	backoff := initial
	for failures := 1; ; failures++ {
		reached, err := attempt()
		if !errors.As(err, new(transientError)) || ctx.Err() != nil {
			return err
		}
		if reached > furthest {
			furthest, failures, backoff = reached, 1, initial
		}
		if failures == maxAttempts {
			return fmt.Errorf("%w (%d attempts)", err, maxAttempts)
		}
		pause := backoff.Step()
		if c.Progress != nil {
			c.Progress(fmt.Sprintf("%s: %v; trying again in %s", name, err, pause))
		}
		if delay.Sleep(ctx, pause) != nil {
			return context.Cause(ctx)
		}
	}
}

// get asks for u from offset on. Its errors hold no URL, since the mirror's may
// have a password and a redirect's a signature.
func (c Client) get(ctx context.Context, u *url.URL, offset int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, withoutURL(err)
	}
	// Offsets and digests refer to the file itself, not to an encoding of it.
	req.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	// A file takes few requests, so no connection is left idle in a daemon.
	req.Close = true
	transport := c.Transport
	if transport == nil {
		transport = http.DefaultTransport
	}
	client := http.Client{Transport: Guard(transport), CheckRedirect: checkRedirect}
	resp, err := client.Do(req)
	if err == nil {
		return resp, nil
	}
	err = withoutURL(err)
	if errors.As(err, new(net.Error)) || errors.Is(err, errStalled) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, transientError{err}
	}
	return nil, err
}

func checkRedirect(req *http.Request, via []*http.Request) error {
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("more redirects than the limit of %d", maxRedirects)
	case via[0].URL.Scheme == "https" && req.URL.Scheme != "https":
		return errors.New("refused a redirect from HTTPS to plain HTTP")
	}
	return nil
}

func withoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func statusError(code int) error {
	err := fmt.Errorf("answered %d %s", code, http.StatusText(code))
	if code >= http.StatusInternalServerError || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests {
		return transientError{err}
	}
	return err
}
