// Package metrics serves the node's status to Prometheus and to health checks.
// It does nothing between requests.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
)

// CodeUnavailable is the problem of an address at which the server cannot listen.
const CodeUnavailable problem.Code = "monitoring-unavailable"

// Clients are not authenticated, so the resources that they can use are limited.
const (
	maxConnections = 32
	maxScrapes     = 4
	maxHeaderBytes = 8 << 10
	// timeout applies separately to reading a request, computing the response, and writing it.
	timeout = 5 * time.Second
)

// Source is the daemon as the server sees it.
type Source interface {
	// Status is never called with fresh set: an unauthenticated client must not trigger probes.
	Status(ctx context.Context, fresh bool) control.Status
	DiskState() DiskState
	// Alive reports whether the daemon's loop responds before ctx is done.
	Alive(ctx context.Context) bool
}

// Server serves the endpoints at one address at a time. Listen and Close must be called from a single goroutine.
type Server struct {
	handler http.Handler
	address netip.AddrPort
	stop    func() // nil unless it listens
	ended   chan struct{}

	mu       sync.Mutex
	problems problem.List
}

// NewServer returns a server that does not listen yet.
func NewServer(source Source, tally *Tally) *Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{source, tally}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// A compressor would take more memory than all the rest, to save a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, Timeout: timeout, DisableCompression: true}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		if !source.Alive(ctx) {
			http.Error(w, "the daemon's loop does not respond", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		status := source.Status(r.Context(), false)
		if !status.Ready {
			http.Error(w, string(status.State), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, status.State)
	})
	return &Server{handler: mux}
}

// Listen moves the server to the address, or stops it if the address is invalid. It is meant
// to be called repeatedly, and returns an error only if it differs from the previous one.
func (s *Server) Listen(ctx context.Context, address netip.AddrPort) error {
	if address == s.address && s.serving() {
		return nil
	}
	// The two addresses may overlap, so close the old listener first.
	s.Close()
	var found problem.List
	if address.IsValid() {
		if err := s.start(ctx, address); err != nil {
			found = problem.List{{
				Code: CodeUnavailable, Severity: problem.Warning,
				Message: "metrics and health endpoints are not served: " + err.Error(),
				Remedy:  fmt.Sprintf("change monitoring.listen, or stop what 'ss -ltnp sport = :%d' shows; kubetend keeps trying", address.Port()),
			}}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known := slices.Equal(found, s.problems)
	if s.problems = found; known || found == nil {
		return nil
	}
	return found
}

func (s *Server) serving() bool {
	select {
	case <-s.ended:
		return false
	default:
		return s.stop != nil
	}
}

func (s *Server) start(ctx context.Context, address netip.AddrPort) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: s.handler, ReadTimeout: timeout, WriteTimeout: 2 * timeout, MaxHeaderBytes: maxHeaderBytes,
		// A client must not be able to write to the log.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	// Idle connections would use up maxConnections.
	server.SetKeepAlivesEnabled(false)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		// If Serve ends unexpectedly, the next Listen restarts it and reports any failure.
		_ = server.Serve(netutil.LimitListener(listener, maxConnections))
	}()
	s.address, s.ended, s.stop = address, ended, func() { server.Close(); <-ended }
	return nil
}

// Close frees the port, and cuts off the clients.
func (s *Server) Close() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Problems says why the server does not listen where it should.
func (s *Server) Problems() problem.List {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problems
}
