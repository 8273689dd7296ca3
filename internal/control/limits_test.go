package control

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

const (
	crowd = 200
	// A timeout is short where a test waits for it, and never ends elsewhere.
	short = 50 * time.Millisecond
	never = time.Hour

	getStatus    = "GET /v1/status HTTP/1.1\r\nHost: k\r\n"
	followEvents = "GET /v1/events?follow=true HTTP/1.1\r\nHost: k\r\n"
	postRequest  = "POST /v1/requests HTTP/1.1\r\nHost: k\r\n"
	stopBody     = "Content-Length: 15\r\n\r\n" + `{"verb":"stop"}`
)

// rig is a server on a real socket, with other timeouts.
type rig struct {
	*Client
	t    *testing.T
	path string
	// closed gets a value for each connection whose goroutine has ended.
	closed chan struct{}
}

func newRig(t *testing.T, b Backend, read, write time.Duration, adjust ...func(*http.Server)) rig {
	path := filepath.Join(t.TempDir(), "s")
	r := rig{NewClient(path), t, path, make(chan struct{}, 10*crowd)}
	listener, err := Listen(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	s, server := listener.(socket), NewServer(t.Context(), b)
	if s.writeTimeout != ioTimeout || server.ReadTimeout != ioTimeout {
		t.Fatalf("the timeouts are %s to write and %s to read, want %s", s.writeTimeout, server.ReadTimeout, ioTimeout)
	}
	s.writeTimeout, server.ReadTimeout = write, read
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			r.closed <- struct{}{}
		}
	}
	for _, change := range adjust {
		change(server)
	}
	go server.Serve(s) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { server.Close() })
	return r
}

// connect returns a client that sends text and does nothing more.
func (r rig) connect(text string) net.Conn {
	r.t.Helper()
	conn, err := dial(r.t.Context(), r.path)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	go io.WriteString(conn, text) //nolint:errcheck // The server may hang up first.
	return conn
}

// await takes n values. Its timeout only turns a hang into a message.
func await(t *testing.T, n int, values <-chan struct{}, what string) {
	t.Helper()
	for i := range n {
		select {
		case <-values:
		case <-time.After(time.Minute):
			t.Fatalf("still waiting for %s, after %d of %d", what, i, n)
		}
	}
}

// withBacklog returns a backend with more events than a socket's buffer holds.
func withBacklog() *backend {
	b := new(backend)
	for range 64 {
		b.log.Publish(event.Event{Message: strings.Repeat("x", 32<<10)})
	}
	return b
}

func TestACrowdIsServedBesideStalledClients(t *testing.T) {
	r := newRig(t, withBacklog(), never, never)
	for i := range crowd {
		r.connect([]string{"", getStatus, postRequest + "Content-Length: 9\r\n\r\n{", followEvents + "\r\n"}[i%4])
	}
	var wg sync.WaitGroup
	for i := range crowd {
		wg.Go(func() {
			fresh := i%2 == 0
			status, err := r.Status(t.Context(), fresh)
			if err := errors.Join(err, r.Submit(t.Context(), Request{Verb: lifecycle.Stop})); err != nil || status.Ready != fresh {
				t.Errorf("client %d: %+v, %v", i, status, err)
			}
		})
	}
	wg.Wait()
	await(t, 2*crowd, r.closed, "the server to let go of those that hung up")
}

func TestOversizedRequestsAreRefused(t *testing.T) {
	padding := strings.Repeat(" ", 2*maxRequestSize)
	sized := func(body string) string { return fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body) }
	for name, c := range map[string]struct {
		text string
		want int
	}{
		"a header":        {getStatus + "A: a" + padding + "a\r\n\r\n", http.StatusRequestHeaderFieldsTooLarge},
		"many headers":    {getStatus + strings.Repeat("A: a\r\n", maxRequestSize) + "\r\n", http.StatusRequestHeaderFieldsTooLarge},
		"after the JSON":  {postRequest + sized(`{"verb":"stop"}`+padding), http.StatusBadRequest},
		"in chunks":       {postRequest + fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(padding), padding), http.StatusBadRequest},
		"a body to a GET": {followEvents + sized(padding), http.StatusBadRequest},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := new(backend)
			r := newRig(t, b, never, never)
			conn := r.connect(c.text)
			await(t, 1, r.closed, "the server to hang up")
			response, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if response.StatusCode != c.want || b.log.Last() != 0 {
				t.Errorf("got %s and %d requests for the daemon, want %d and none", response.Status, b.log.Last(), c.want)
			}
		})
	}
}

func TestSlowSendersAreDropped(t *testing.T) {
	const long = "Content-Length: 60000\r\n\r\n"
	for name, c := range map[string]struct{ text, dribble string }{
		"silent":            {},
		"idle":              {text: getStatus + "\r\n"},
		"headers":           {getStatus + "A: ", "a"},
		"body":              {postRequest + long, " "},
		"after the JSON":    {postRequest + long + `{"verb":"stop"}`, " "},
		"after bad JSON":    {postRequest + long + "}", " "},
		"a body to a GET":   {getStatus + long, " "},
		"a body to no path": {"PUT / HTTP/1.1\r\nHost: k\r\n" + long, " "},
	} {
		t.Run(name, func(t *testing.T) {
			b := new(backend)
			r := newRig(t, b, short, never)
			conn := r.connect("")
			go func() {
				for _, err := io.WriteString(conn, c.text); err == nil; _, err = io.WriteString(conn, c.dribble) {
					time.Sleep(short / 5)
				}
			}()
			await(t, 1, r.closed, "the server to hang up")
			if b.log.Last() != 0 {
				t.Error("an unfinished request reached the daemon")
			}
		})
	}
}

// replaying shows a request the whole log.
type replaying struct{ *backend }

func (replaying) Submit(context.Context, Request) (uint64, <-chan Result, error) { return 0, nil, nil }

func TestClientsThatNeverReadAreDropped(t *testing.T) {
	for name, text := range map[string]string{
		"a watcher":           followEvents + "\r\n",
		"a follower":          postRequest + stopBody,
		"pipelined statuses":  strings.Repeat(getStatus+"\r\n", 20_000),
		"pipelined refusals":  strings.Repeat(postRequest+"\r\n", 20_000),
		"pipelined bad paths": strings.Repeat("GET / HTTP/1.1\r\nHost: k\r\n\r\n", 20_000),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, replaying{withBacklog()}, never, short)
			r.connect(text)
			await(t, 1, r.closed, "the server to hang up")
		})
	}
}

func TestAQuietFollowerOutlastsTheTimeouts(t *testing.T) {
	// On a busy machine even a prompt client can miss a short timeout, so it is doubled until one is met.
	for timeout := short; timeout < ioTimeout; timeout *= 2 {
		b := &backend{results: make(chan Result, 1)}
		r := newRig(t, b, timeout, timeout)
		result, err := r.Follow(t.Context(), Request{Verb: lifecycle.Stop}, func(event.Event) {
			r.connect("")
			await(t, 1, r.closed, "the timeout of a later client")
			b.results <- Result{Changed: true}
		})
		if err == nil && result.Changed {
			return
		}
		t.Logf("with %s: %+v, %v", timeout, result, err)
	}
	t.Error("the follower was dropped every time")
}

// prober numbers its rounds, and holds each until the test lets it end.
type prober struct {
	backend
	rounds     atomic.Int32
	begun, end chan struct{}
}

func (p *prober) Status(ctx context.Context, fresh bool) Status {
	if !fresh {
		return Status{}
	}
	round := p.rounds.Add(1)
	p.begun <- struct{}{}
	select {
	case <-p.end:
	case <-ctx.Done():
	}
	return Status{Name: fmt.Sprint("round ", round), Ready: ctx.Err() == nil}
}

// watchedContext tells when a handler begins to wait.
type watchedContext struct {
	context.Context
	waiting chan<- struct{}
}

func (c watchedContext) Done() <-chan struct{} {
	c.waiting <- struct{}{}
	return c.Context.Done()
}

func TestFreshStatusesShareTheNextRound(t *testing.T) {
	p := &prober{begun: make(chan struct{}, 2*crowd), end: make(chan struct{})}
	waiting := make(chan struct{}, 2*crowd)
	r := newRig(t, p, never, never, func(server *http.Server) {
		inner := server.Handler
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inner.ServeHTTP(w, r.WithContext(watchedContext{r.Context(), waiting}))
		})
	})
	// The two clients that cause the rounds hang up, which must spoil neither.
	for i := range 2 {
		conn := r.connect("GET /v1/status?fresh=true HTTP/1.1\r\nHost: k\r\n\r\n")
		await(t, 1, waiting, "a client to wait")
		if conn.Close(); i == 0 {
			await(t, 1, p.begun, "the first round")
		}
		await(t, 1, r.closed, "the server to let go of a client that hung up")
	}

	var wg sync.WaitGroup
	for range crowd {
		wg.Go(func() {
			if status, err := r.Status(t.Context(), true); err != nil || status.Name != "round 2" || !status.Ready {
				t.Errorf("got %q, ready: %t, %v", status.Name, status.Ready, err)
			}
		})
	}
	await(t, crowd, waiting, "the clients to wait")
	if _, err := r.Status(t.Context(), false); err != nil {
		t.Errorf("a plain status during a round: %v", err)
	}
	close(p.end)
	wg.Wait()
	if n := p.rounds.Load(); n != 2 {
		t.Errorf("%d rounds ran, want 2", n)
	}
}

func TestAFullQueueIsNoLostDaemon(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	// A backlog of 0 leaves room for one.
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	rig{t: t, path: path}.connect("")

	ctx, cancel := context.WithTimeout(t.Context(), short)
	defer cancel()
	if _, err := NewClient(path).Status(ctx, false); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want it to wait for as long as it may", err)
	}
}
