//go:build lab

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// writer is a client that writes without pause through one node's endpoint. It
// keeps its connection, as a controller would, so a dead one has to be closed.
type writer struct {
	host
	stop func()

	mu         sync.Mutex
	acked      []string
	last       time.Time
	longestGap time.Duration
}

// startWriter gives h the credentials of a control plane's administrator.
func (h host) startWriter(from host) *writer {
	h.t.Helper()
	h.WriteFile("/root/admin.conf", from.Must("kubetend", "kubeconfig", "--server", "https://127.0.0.1:6444"), 0o600)
	proxy := h.sh("setsid kubectl --kubeconfig /root/admin.conf proxy --port 8001 >/dev/null 2>&1 & echo $!")
	ctx, cancel := context.WithCancel(h.lab.Context())
	var wg sync.WaitGroup
	w := &writer{host: h, stop: sync.OnceFunc(func() {
		cancel()
		wg.Wait()
		h.Run("kill", proxy)
	})}
	h.t.Cleanup(w.stop)
	wg.Go(func() {
		for pace := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-pace {
			w.write(fmt.Sprint("written-", time.Now().UnixMilli()))
		}
	})
	w.awaitWrites()
	return w
}

func (w *writer) write(name string) {
	r := w.Run("timeout", "2", "busybox", "wget", "-qO-", "--header", "Content-Type: application/json",
		"--post-data", `{"metadata":{"name":"`+name+`"}}`, "http://127.0.0.1:8001/api/v1/namespaces/default/configmaps")
	if r.Code != 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.acked != nil {
		w.longestGap = max(w.longestGap, time.Since(w.last))
	}
	w.acked, w.last = append(w.acked, name), time.Now()
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acked)
}

// awaitWrites waits until some more writes have been acknowledged.
func (w *writer) awaitWrites() {
	w.t.Helper()
	want := w.count() + 5
	w.eventually("writes", func() error {
		if have := w.count(); have < want {
			return fmt.Errorf("%d of %d", have, want)
		}
		return nil
	})
}

// finish checks that no acknowledged write is lost, and returns the longest time without one.
func (w *writer) finish(at host) time.Duration {
	w.t.Helper()
	w.awaitWrites()
	w.stop()
	stored := strings.Fields(at.kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}"))
	w.empty("lost writes", strings.Join(slices.DeleteFunc(slices.Clone(w.acked), func(name string) bool { return slices.Contains(stored, name) }), " "))
	w.t.Logf("%d writes acknowledged, at most %s apart", len(w.acked), w.longestGap.Round(100*time.Millisecond))
	return w.longestGap
}
