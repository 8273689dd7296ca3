package live

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// firstAnswer is how long a read waits for a new watch.
const firstAnswer = 30 * time.Second

// Session is one goroutine's use of a cluster. It works in passes, and is woken
// by a change of anything that its last pass has read.
type Session struct {
	*Cluster
	// Changed has a value waiting after such a change.
	Changed chan struct{}
	// Frozen makes Patch and Delete do nothing.
	Frozen bool

	addon string
	used  map[*watch]bool // true for those of this pass
}

// Session returns a session for the named add-on, or for none.
func (c *Cluster) Session(addon string) *Session {
	return &Session{Cluster: c, Changed: make(chan struct{}, 1), addon: addon, used: map[*watch]bool{}}
}

// Wake calls for a pass. Any goroutine may call it.
func (s *Session) Wake() {
	select {
	case s.Changed <- struct{}{}:
	default:
	}
}

// EndPass lets go of the watches that the pass has not read.
func (s *Session) EndPass() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w, read := range s.used {
		if s.used[w] = false; read {
			continue
		}
		delete(s.used, w)
		if delete(w.sessions, s); len(w.sessions) == 0 && s.watches[w.watchKey] == w {
			w.stop()
			delete(s.watches, w.watchKey)
		}
	}
}

// Close lets go of all watches.
func (s *Session) Close() {
	s.EndPass()
	s.EndPass()
}

// read calls look, under the cluster's mutex, once the watch has its objects.
func (s *Session) read(ctx context.Context, key watchKey, look func(*watch)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.watches[key]
	if w == nil {
		matcher, err := labels.Parse(key.selector)
		if err != nil {
			return err
		}
		w = s.startWatch(key, matcher)
	}
	if w.sessions[s], s.used[w] = true, true; !w.synced {
		s.mu.Unlock()
		select {
		case <-w.answered:
		case <-time.After(firstAnswer):
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	if !w.synced {
		return fmt.Errorf("list %s: %w", key.resource.Resource, cmp.Or(w.failure, ctx.Err(), context.DeadlineExceeded))
	}
	look(w)
	return nil
}

// Labelled returns an object if it is there and belongs to any add-on, else nil.
func (s *Session) Labelled(ctx context.Context, r Resource, id manifest.ID) (o *Object, err error) {
	err = s.read(ctx, watchKey{resource: r, selector: kube.AddonLabel}, func(w *watch) {
		o = w.objects[types.NamespacedName{Namespace: id.Namespace, Name: id.Name}]
	})
	return o, err
}

// Query picks objects. An empty namespace or selector stands for all.
type Query struct{ APIVersion, Kind, Namespace, Selector string }

// List returns the objects in the order of their names.
func (s *Session) List(ctx context.Context, q Query) (objects []*Object, err error) {
	r, err := s.Resolve(ctx, schema.FromAPIVersionAndKind(q.APIVersion, q.Kind))
	if err != nil {
		return nil, err
	}
	err = s.read(ctx, watchKey{r, q.Namespace, q.Selector}, func(w *watch) { objects = slices.Collect(maps.Values(w.objects)) })
	slices.SortFunc(objects, func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, err
}

// Named returns the object of that name among those of a list, or nil.
func Named(objects []*Object, name string) *Object {
	if i := slices.IndexFunc(objects, func(o *Object) bool { return o.GetName() == name }); i >= 0 {
		return objects[i]
	}
	return nil
}
