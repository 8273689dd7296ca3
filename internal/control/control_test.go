package control

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// backend ends each request when the test says so.
type backend struct {
	log     event.Log
	results chan Result
}

func (*backend) Status(_ context.Context, fresh bool) Status { return Status{Ready: fresh} }
func (b *backend) Events() *event.Log                        { return &b.log }

func (b *backend) Submit(context.Context, Request) (uint64, <-chan Result, error) {
	defer b.log.Publish(event.Event{Message: "begun"})
	return b.log.Last(), b.results, nil
}

func serve(t *testing.T) (*backend, *http.Server, *Client) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := Listen(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	b := &backend{results: make(chan Result, 1)}
	server := NewServer(t.Context(), b)
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { server.Close() })
	return b, server, NewClient(path)
}

func TestFollowGetsItsEventsAndThenItsResult(t *testing.T) {
	b, _, client := serve(t)
	b.log.Publish(event.Event{Message: "earlier"})
	var got []string
	result, err := client.Follow(t.Context(), Request{Verb: lifecycle.Restart}, func(e event.Event) {
		if got = append(got, e.Message); e.Message == "begun" {
			b.log.Publish(event.Event{Message: "ended"})
			b.results <- Result{Changed: true}
		}
	})
	if err != nil || !result.Changed || !slices.Equal(got, []string{"begun", "ended"}) {
		t.Errorf("got %q, %+v, %v", got, result, err)
	}
}

func TestALostDaemonIsNoSuccess(t *testing.T) {
	_, server, client := serve(t)
	if _, err := client.Follow(t.Context(), Request{Verb: lifecycle.Stop}, func(event.Event) { server.Close() }); !errors.Is(err, ErrLost) {
		t.Errorf("while following: %v", err)
	}
	if _, err := client.Status(t.Context(), false); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("afterwards: %v", err)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	b, _, client := serve(t)
	for want, request := range map[string]Request{
		"none of":       {Verb: "dance"},
		"absolute path": {Verb: lifecycle.Reconcile, Bundle: "here.tar"},
		"65536 bytes":   {Verb: lifecycle.Reconcile, Bundle: strings.Repeat("/", maxRequestSize)},
	} {
		if err := client.Submit(t.Context(), request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if b.log.Last() != 0 {
		t.Error("a bad request reached the daemon")
	}
}
