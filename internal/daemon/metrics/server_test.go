package metrics

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// source is a fake daemon with a fixed status.
type source struct {
	status   control.Status
	holdings DiskState
	stuck    bool
	// gate, if set, is called by each call of DiskState.
	gate func()
}

func (s source) Status(_ context.Context, fresh bool) control.Status {
	if fresh {
		panic("a client has set off the probes")
	}
	return s.status
}

func (s source) Alive(context.Context) bool { return !s.stuck }

func (s source) DiskState() DiskState {
	if s.gate != nil {
		s.gate()
	}
	return s.holdings
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// occupy takes a port of the loopback until free is called.
func occupy(t *testing.T) (_ netip.AddrPort, free func()) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return netip.MustParseAddrPort(listener.Addr().String()), func() { listener.Close() }
}

func serve(t *testing.T, from source, tally *Tally) (*Server, netip.AddrPort) {
	t.Helper()
	address, free := occupy(t)
	free()
	s := NewServer(from, tally)
	t.Cleanup(s.Close)
	must(t, s.Listen(t.Context(), address))
	return s, address
}

// ask returns status 0 if there is no answer.
func ask(address netip.AddrPort, method, path string) (status int, body string) {
	request, _ := http.NewRequest(method, "http://"+address.String()+path, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

func want(t *testing.T, address netip.AddrPort, path string, status int, text string) string {
	t.Helper()
	got, body := ask(address, http.MethodGet, path)
	if got != status || !strings.Contains(body, text) {
		t.Errorf("%.40s: got %d %q, want %d and %q", path, got, body, status, text)
	}
	return body
}

func TestHealth(t *testing.T) {
	warning := problem.List{{Code: "maintenance", Severity: problem.Warning}}
	_, ready := serve(t, source{status: control.Status{State: lifecycle.Ready, Ready: true, Problems: warning}}, NewTally(nil))
	want(t, ready, "/readyz", 200, "ready")

	_, degraded := serve(t, source{status: control.Status{State: lifecycle.Degraded}}, NewTally(nil))
	want(t, degraded, "/readyz", 503, "degraded")
	want(t, degraded, "/livez", 200, "ok")

	_, stuck := serve(t, source{stuck: true}, NewTally(nil))
	want(t, stuck, "/livez", 503, "does not respond")
}

func TestTheServerFollowsItsAddress(t *testing.T) {
	s, first := serve(t, source{}, NewTally(nil))
	second, free := occupy(t)

	err := s.Listen(t.Context(), second)
	if found := s.Problems(); err == nil || len(found) != 1 || found.Blocking() || found[0].Code != CodeUnavailable || !strings.Contains(found[0].Message, second.String()) {
		t.Fatalf("at a port that is taken: %v, %+v", err, found)
	}
	want(t, first, "/livez", 0, "refused")
	if err := s.Listen(t.Context(), second); err != nil || s.Problems() == nil {
		t.Errorf("the second try: %v, %+v", err, s.Problems())
	}

	free()
	if must(t, s.Listen(t.Context(), second)); s.Problems() != nil {
		t.Errorf("at a free port: %+v", s.Problems())
	}
	want(t, second, "/livez", 200, "ok")

	if must(t, s.Listen(t.Context(), netip.AddrPort{})); s.Problems() != nil {
		t.Errorf("switched off: %+v", s.Problems())
	}
	want(t, second, "/livez", 0, "refused")
}

func TestLimits(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	_, address := serve(t, source{gate: func() { entered <- struct{}{}; <-release }}, NewTally(nil))
	want(t, address, "/debug/pprof/", 404, "")
	want(t, address, "/livez?"+strings.Repeat("x", 2*maxHeaderBytes), 431, "")
	if status, _ := ask(address, http.MethodPost, "/metrics"); status != 405 {
		t.Errorf("a POST gets %d", status)
	}

	var wg sync.WaitGroup
	for range maxScrapes {
		wg.Go(func() { ask(address, http.MethodGet, "/metrics") })
		<-entered
	}
	want(t, address, "/metrics", 503, "concurrent")
	want(t, address, "/livez", 200, "ok")
	close(release)
	wg.Wait()
}

func TestASilentClientIsDropped(t *testing.T) {
	_, address := serve(t, source{}, NewTally(nil))
	conn, err := net.Dial("tcp", address.String())
	must(t, err)
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the connection closed", err)
	}
}
