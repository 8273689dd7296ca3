package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/event"
	"github.com/kubetend/kubetend/internal/lifecycle"
	"github.com/kubetend/kubetend/internal/release"
	"github.com/kubetend/kubetend/internal/token"
)

const (
	maxRequestSize = 64 << 10
	// ioTimeout drops a client that does not send its request or read its reply.
	ioTimeout = 10 * time.Second
)

// Backend is the daemon as the server sees it.
type Backend interface {
	// Status runs the probes first if fresh is set.
	Status(ctx context.Context, fresh bool) Status
	Events() *event.Log
	// Submit queues a request. Its events are those after the returned number.
	Submit(context.Context, Request) (after uint64, result <-chan Result, err error)
}

// Listen opens the socket, replacing a dead daemon's. The caller must hold the
// daemon's lock.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return ownerOnly{listener}, nil
}

// ownerOnly hangs up on other users, whatever the socket's mode has become.
type ownerOnly struct{ net.Listener }

func (l ownerOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || isOwner(conn) {
			return conn, err
		}
		conn.Close()
	}
}

func isOwner(conn net.Conn) (owner bool) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return false
	}
	raw, err := unixConn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		owner = err == nil && int(peer.Uid) == os.Geteuid()
	}) == nil && owner
}

// NewServer returns a server for the backend. Its event streams end when
// closing is done.
func NewServer(closing context.Context, backend Backend) *http.Server {
	h := handler{backend, closing}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+statusPath, h.status)
	mux.HandleFunc("GET "+eventsPath, h.events)
	mux.HandleFunc("POST "+requestsPath, h.request)
	return &http.Server{
		ReadHeaderTimeout: ioTimeout,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    maxRequestSize,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(versionHeader, release.Version())
			mux.ServeHTTP(w, r)
		}),
	}
}

type handler struct {
	Backend
	closing context.Context
}

// send writes one line of JSON, and reports whether the client still listens.
func send[T Status | Update | event.Event](w http.ResponseWriter, value T) bool {
	w.Header().Set("Content-Type", "application/json")
	c := http.NewResponseController(w)
	return c.SetWriteDeadline(time.Now().Add(ioTimeout)) == nil && json.NewEncoder(w).Encode(value) == nil &&
		c.Flush() == nil && c.SetWriteDeadline(time.Time{}) == nil
}

func (h handler) status(w http.ResponseWriter, r *http.Request) {
	send(w, h.Status(r.Context(), r.URL.Query().Get("fresh") == "true"))
}

func (h handler) events(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(h.closing, cancel)()
	if r.URL.Query().Get("follow") != "true" {
		cancel()
	}
	for e := range h.Events().Follow(ctx, 0) {
		if !send(w, e) {
			return
		}
	}
}

func (h handler) request(w http.ResponseWriter, r *http.Request) {
	request, err := readRequest(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	after, pending, err := h.Submit(r.Context(), request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}

	// A client that goes away ends the following, not the work.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	ended := make(chan *Result, 1)
	go func() {
		defer cancel()
		select {
		case result := <-pending:
			ended <- &result
		case <-ctx.Done():
			close(ended)
		}
	}()
	if !send(w, Update{Accepted: true}) {
		return
	}
	for e := range h.Events().Follow(ctx, after) {
		if !send(w, Update{Event: &e}) {
			return
		}
	}
	if result := <-ended; result != nil {
		send(w, Update{Result: result})
	}
}

func readRequest(w http.ResponseWriter, r *http.Request) (Request, error) {
	var request Request
	c := http.NewResponseController(w)
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize))
	decoder.DisallowUnknownFields()
	if err := errors.Join(c.SetReadDeadline(time.Now().Add(ioTimeout)), decoder.Decode(&request), c.SetReadDeadline(time.Time{})); err != nil {
		return request, fmt.Errorf("read the request, of at most %d bytes: %w", maxRequestSize, err)
	}
	verbs := lifecycle.Verbs()
	switch {
	case !slices.Contains(verbs, request.Verb):
		return request, fmt.Errorf("the verb %q is none of %q", request.Verb, verbs)
	case request.Bundle != "" && (!slices.Contains([]lifecycle.Verb{lifecycle.Reconcile, lifecycle.Upgrade, lifecycle.Restore}, request.Verb) || !filepath.IsAbs(request.Bundle)):
		return request, errors.New("only a reconcile, an upgrade or a restore takes a bundle, by its absolute path")
	case (request.Version != "" || request.Stage) != (request.Verb == lifecycle.Upgrade):
		return request, errors.New("an upgrade needs a version, and nothing else takes one")
	case (request.Unpacked != "") != (request.Verb == lifecycle.Restore) || strings.ContainsAny(request.Unpacked, "/."):
		return request, errors.New("a restore needs the name of an unpacked backup, and nothing else takes one")
	case (request.Fresh || request.Force) && request.Verb != lifecycle.Leave:
		return request, errors.New("only a leave can be fresh or forced")
	case request.Token == "":
		return request, nil
	case request.Verb != lifecycle.Reconcile:
		return request, errors.New("only a reconcile takes a token")
	}
	_, err := token.Parse(string(request.Token))
	return request, err
}
