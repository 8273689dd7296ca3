// Package live reads objects of any kind through shared watches, and changes them.
package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// Cluster holds the watches that its sessions share.
type Cluster struct {
	connect kube.Connect
	running sync.WaitGroup

	mu        sync.Mutex
	resources map[schema.GroupVersionKind]Resource
	watches   map[watchKey]*watch
}

// New returns a cluster that has no watches yet.
func New(connect kube.Connect) *Cluster {
	return &Cluster{connect: connect, resources: map[schema.GroupVersionKind]Resource{}, watches: map[watchKey]*watch{}}
}

// Wait returns once the watches have ended. All sessions must be closed.
func (c *Cluster) Wait() { c.running.Wait() }

// Resource is how the API serves a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced, HasStatus bool
}

// ErrNotServed is the error of a kind that the API does not know.
var ErrNotServed = errors.New("is not served; no CRD defines it in that version")

// Resolve finds the resource of a kind. It asks the API only until it is known.
func (c *Cluster) Resolve(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	c.mu.Lock()
	r, known := c.resources[kind]
	c.mu.Unlock()
	if known {
		return r, nil
	}
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	list, err := discover[metav1.APIResourceList](ctx, c, path.Join(root, kind.Group, kind.Version))
	if err != nil {
		return r, err
	}
	all := list.APIResources
	i := slices.IndexFunc(all, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return r, fmt.Errorf("the kind %s of %s %w", kind.Kind, kind.GroupVersion(), ErrNotServed)
	}
	r = Resource{
		GroupVersionResource: kind.GroupVersion().WithResource(all[i].Name), Namespaced: all[i].Namespaced,
		HasStatus: slices.ContainsFunc(all, func(sub metav1.APIResource) bool { return sub.Name == all[i].Name+"/status" }),
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resources[kind] = r
	return r, nil
}

// ResolveAny is Resolve for a kind whose version may have gone since it was used.
func (c *Cluster) ResolveAny(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	r, missing := c.Resolve(ctx, kind)
	if !errors.Is(missing, ErrNotServed) || kind.Group == "" {
		return r, missing
	}
	group, err := discover[metav1.APIGroup](ctx, c, "/apis/"+kind.Group)
	if err != nil {
		return r, err
	}
	for _, v := range group.Versions {
		if r, err = c.Resolve(ctx, kind.GroupKind().WithVersion(v.Version)); !errors.Is(err, ErrNotServed) {
			return r, err
		}
	}
	return r, missing
}

// discover returns the zero value for a path that the API does not have.
func discover[T any](ctx context.Context, c *Cluster, path string) (value T, err error) {
	api, err := c.connect()
	if err != nil {
		return value, err
	}
	data, err := api.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return value, nil
	} else if err != nil {
		return value, fmt.Errorf("look up %s: %w", path, err)
	}
	err = json.Unmarshal(data, &value)
	return value, err
}

// forget drops what is known of a resource that has gone, and ends its watches.
func (c *Cluster) forget(gone Resource) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for kind, r := range c.resources {
		if r == gone {
			delete(c.resources, kind)
		}
	}
	for key, w := range c.watches {
		if key.resource == gone {
			w.wakeAll()
			w.stop()
			delete(c.watches, key)
		}
	}
}
