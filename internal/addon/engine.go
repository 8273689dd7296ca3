package addon

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// engine is the elected node's work. Each add-on has a goroutine that goes on as
// soon as its own dependencies allow, so none waits behind another.
type engine struct {
	live    *live.Cluster
	connect kube.Connect
	notice  func(string)
	running sync.WaitGroup
	// upgrading is held while an add-on sees whether it may begin an upgrade, and says so.
	upgrading sync.Mutex

	mu      sync.Mutex
	cluster Cluster
	runners map[string]*runner
}

// follow gives each add-on on the board a runner, while the node is elected.
func (e *engine) follow(ctx context.Context, b board, c Cluster) {
	if !c.Elected {
		e.stop()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	changed, names := !reflect.DeepEqual(e.cluster, c), b.names()
	e.cluster = c
	for name, r := range e.runners {
		if !slices.Contains(names, name) {
			r.cancel()
			delete(e.runners, name)
		} else if changed {
			r.session.Wake()
		}
	}
	for _, name := range names {
		if e.runners[name] == nil {
			ctx, cancel := context.WithCancel(ctx)
			r := &runner{engine: e, name: name, session: e.live.Session(name), cancel: cancel, tries: tries{}, repairs: map[manifest.ID]repairs{}}
			e.runners[name] = r
			e.running.Go(func() { r.run(ctx) })
		}
	}
}

func (e *engine) stop() {
	e.mu.Lock()
	for _, r := range e.runners {
		r.cancel()
	}
	clear(e.runners)
	e.mu.Unlock()
	e.running.Wait()
}

// claimed reports whether an add-on means to have the object, as far as is known.
func (e *engine) claimed(name string, id manifest.ID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.runners[name]
	return r != nil && (r.claims == nil || r.claims[id])
}

// claimedByOther reports whether an add-on other than the named one is known to want the object.
func (e *engine) claimedByOther(name string, id manifest.ID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(e.runners)), func(r *runner) bool { return r.name != name && r.claims[id] })
}

// unsaved says why add-ons' records could not be written.
func (e *engine) unsaved() map[string]error {
	e.mu.Lock()
	defer e.mu.Unlock()
	errs := map[string]error{}
	for name, r := range e.runners {
		errs[name] = r.saveErr
	}
	return errs
}

// runner keeps one add-on. All that it has to remember is in the record; the rest only saves work.
type runner struct {
	*engine
	name    string
	session *live.Session
	cancel  context.CancelFunc
	// The engine's mutex guards these two.
	claims  map[manifest.ID]bool
	saveErr error

	plans     map[string]*plan // by content
	inventory inventory
	tries     tries
	repairs   map[manifest.ID]repairs
	progress  progress
}

func (r *runner) run(ctx context.Context) {
	defer r.session.Close()
	for {
		start := time.Now()
		settled := r.pass(ctx)
		r.session.EndPass()
		// However much changes, it takes no more than half of a core.
		if delay.Sleep(ctx, min(max(time.Since(start), 20*time.Millisecond), time.Second)) != nil {
			return
		}
		var due <-chan time.Time
		if !settled {
			due = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.session.Changed:
		case <-due:
		}
	}
}

func (r *runner) claim(claims map[manifest.ID]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims = claims
}
