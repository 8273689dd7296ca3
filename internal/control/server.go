package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

const (
	// maxRequestSize bounds the headers of a request, and its body.
	maxRequestSize = 64 << 10
	// ioTimeout drops a client that does not send its request or read its reply.
	ioTimeout = 10 * time.Second
)

// Backend is the daemon as the server sees it.
type Backend interface {
	// Status runs the probes first if fresh is set. The server makes one such
	// call at a time, and may give its result to many clients.
	Status(ctx context.Context, fresh bool) Status
	Events() *event.Log
	// Submit queues a request. The request's events have numbers greater than after.
	Submit(context.Context, Request) (after uint64, result <-chan Result, err error)
}

// NewServer returns a server for the backend. Its event streams end when
// closing is done.
func NewServer(closing context.Context, backend Backend) *http.Server {
	// A round serves many clients, so it does not end with any one of them.
	fresh := &rounds{run: func() Status { return backend.Status(closing, true) }}
	h := handler{backend, closing, fresh}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+statusPath, h.status)
	mux.HandleFunc("GET "+eventsPath, h.events)
	mux.HandleFunc("POST "+eventsPath, h.report)
	mux.HandleFunc("POST "+requestsPath, h.request)
	return &http.Server{
		// This covers headers and body, and the pause before another request.
		ReadTimeout:    ioTimeout,
		MaxHeaderBytes: maxRequestSize,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(versionHeader, release.Version())
			// Only at the end of the body does net/http lift the read deadline
			// and begin to watch for a client that hangs up.
			body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestSize))
			if err != nil {
				w.Header().Set("Connection", "close")
				http.Error(w, fmt.Sprintf("read the request, of at most %d bytes: %v", maxRequestSize, err), http.StatusBadRequest)
				return
			}
			r = r.Clone(r.Context())
			r.Body = io.NopCloser(bytes.NewReader(body))
			mux.ServeHTTP(w, r)
		}),
	}
}

type handler struct {
	Backend
	closing context.Context
	fresh   *rounds
}

// send writes one line of JSON, and reports whether the client still listens.
func send[T Status | Update | event.Event](w http.ResponseWriter, value T) bool {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value) == nil && http.NewResponseController(w).Flush() == nil
}

func (h handler) status(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("fresh") != "true" {
		send(w, h.Status(r.Context(), false))
		return
	}
	round := h.fresh.join()
	select {
	case <-round.done:
		send(w, round.status)
	case <-r.Context().Done():
	}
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

// report accepts an event from a command that has deleted an object without the daemon.
func (h handler) report(w http.ResponseWriter, r *http.Request) {
	var e event.Event
	if err := json.NewDecoder(r.Body).Decode(&e); err != nil || e.Type != event.Deleted {
		http.Error(w, "the body is not an event of the type "+string(event.Deleted), http.StatusBadRequest)
		return
	}
	h.Events().Publish(event.Event{Type: e.Type, Message: e.Message})
}

func (h handler) request(w http.ResponseWriter, r *http.Request) {
	request, err := readRequest(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	after, pending, err := h.Submit(r.Context(), request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}

	// If the client disconnects, the stream ends but the work continues.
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

func readRequest(body io.Reader) (Request, error) {
	var request Request
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, fmt.Errorf("read the request: %w", err)
	}
	verbs := lifecycle.Verbs()
	switch {
	case !slices.Contains(verbs, request.Verb):
		return request, fmt.Errorf("the verb %q is none of %q", request.Verb, verbs)
	case request.Bundle != "" && (!slices.Contains([]lifecycle.Verb{lifecycle.Reconcile, lifecycle.Upgrade, lifecycle.Restore, lifecycle.Adopt}, request.Verb) || !filepath.IsAbs(request.Bundle)):
		return request, errors.New("only a reconcile, an upgrade, a restore or an adoption takes a bundle, by its absolute path")
	case request.Bundles != nil && (request.Verb != lifecycle.Upgrade || slices.ContainsFunc(request.Bundles, func(path string) bool { return !filepath.IsAbs(path) })):
		return request, errors.New("only an upgrade takes several bundles, by their absolute paths")
	case (request.Version != "" || request.Stage) != (request.Verb == lifecycle.Upgrade):
		return request, errors.New("an upgrade needs a version, and nothing else takes one")
	case (request.Unpacked != "") != (request.Verb == lifecycle.Restore) || strings.ContainsAny(request.Unpacked, "/."):
		return request, errors.New("a restore needs the name of an unpacked backup, and nothing else takes one")
	case (request.Fresh || request.Force) && request.Verb != lifecycle.Leave:
		return request, errors.New("only a leave can be fresh or forced")
	case request.Reapply && request.Verb != lifecycle.Reconcile, request.ChangeRole && request.Token == "":
		return request, errors.New("only a reconcile can reapply, and only one with a token can change the role")
	case request.Token == "":
		return request, nil
	case request.Verb != lifecycle.Reconcile:
		return request, errors.New("only a reconcile takes a token")
	}
	_, err := token.Parse(string(request.Token))
	return request, err
}
