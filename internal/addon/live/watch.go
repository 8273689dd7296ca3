package live

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubewatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// FieldManager is the name under which add-ons' objects are applied.
const FieldManager = "kubetend-addons"

// Object is an object as the cluster has it, without its bulk. It must not be changed.
type Object struct {
	*manifest.Object
	// Fields is a digest of the fields that FieldManager owns, or "" if it has never
	// applied the object. The server takes away each that someone else changes or
	// removes, so this shows drift without any comparing of values.
	Fields string
	// OwnsWebhook says that a CRD's conversion webhook is among those fields.
	OwnsWebhook bool
	revision    uint64
}

// Addon names the add-on that the object belongs to.
func (o *Object) Addon() string {
	return manifest.Text(o.Object, "metadata", "labels", kube.AddonLabel)
}

func newObject(o *manifest.Object) *Object {
	// Only an aggregated API has other versions than numbers; its newest word then counts.
	revision, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64)
	kept := &Object{Object: o, revision: revision}
	for _, entry := range manifest.Maps(o.Object, "metadata", "managedFields") {
		if entry["manager"] == FieldManager && entry["operation"] == string(metav1.ManagedFieldsOperationApply) {
			kept.Fields = manifest.Digest(entry["fieldsV1"])
			kept.OwnsWebhook = manifest.IDOf(o).Is(manifest.CRD) && manifest.Map(entry, "fieldsV1", "f:spec", "f:conversion", "f:webhook") != nil
		}
	}
	remove := func(fields ...string) { unstructured.RemoveNestedField(o.Object, fields...) }
	switch id := manifest.IDOf(o); {
	case id.Is("Service"):
		// Its managers tell an address that was allotted from one that was asked for.
		return kept
	case id.Is("Secret"), id.Is("ConfigMap") && kept.Addon() != "":
		remove("data")
		remove("binaryData")
	case id.Is(manifest.CRD):
		remove("spec", "versions")
	case id.Is("Node"):
		remove("status")
	}
	remove("metadata", "managedFields")
	return kept
}

type watchKey struct {
	resource            Resource
	namespace, selector string
}

// watch implements [cache.ReflectorStore]. The cluster's mutex guards it.
type watch struct {
	watchKey
	cluster *Cluster
	matcher labels.Selector
	stop    context.CancelFunc
	// answered is closed after the first list, or its failure.
	answered chan struct{}

	sessions map[*Session]bool
	objects  map[types.NamespacedName]*Object
	synced   bool
	failure  error
	// seen is the revision up to which the watch itself has come.
	seen uint64
}

func (c *Cluster) startWatch(key watchKey, matcher labels.Selector) *watch {
	ctx, stop := context.WithCancel(context.Background())
	w := &watch{
		watchKey: key, cluster: c, matcher: matcher, stop: stop, answered: make(chan struct{}),
		sessions: map[*Session]bool{}, objects: map[types.NamespacedName]*Object{},
	}
	c.watches[key] = w
	c.running.Go(func() { kube.Follow(ctx, c.connect, w.source, &manifest.Object{}, w) })
	return w
}

func (w *watch) source(api *kube.Connection) *cache.ListWatch {
	client := api.ObjectStreams.Resource(w.resource.GroupVersionResource).Namespace(w.namespace)
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = w.selector
			list, err := client.List(ctx, options)
			if err != nil && ctx.Err() == nil {
				w.fail(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (kubewatch.Interface, error) {
			options.LabelSelector = w.selector
			return client.Watch(ctx, options)
		},
	}
}

func (w *watch) fail(err error) {
	if apierrors.IsNotFound(err) {
		w.cluster.forget(w.resource)
	}
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	w.answer(err)
}

func (w *watch) answer(failure error) {
	if !w.synced && w.failure == nil {
		close(w.answered)
	}
	w.synced, w.failure = w.synced || failure == nil, failure
}

func nameOf(o *Object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (w *watch) wakeAll() {
	for s := range w.sessions {
		s.Wake()
	}
}

// put stores an object, or with gone removes it, unless a newer one is there: what
// a session has written is stored before the watch tells of it.
func (w *watch) put(o *Object, gone bool) {
	old := w.objects[nameOf(o)]
	if old != nil && old.revision > o.revision {
		return
	}
	if w.objects[nameOf(o)] = o; gone {
		delete(w.objects, nameOf(o))
	}
	for s := range w.sessions {
		if w.selector != kube.AddonLabel || s.addon == o.Addon() || old != nil && s.addon == old.Addon() {
			s.Wake()
		}
	}
}

func (w *watch) hear(item any, gone bool) error {
	o := newObject(item.(*manifest.Object))
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	w.seen = o.revision
	w.put(o, gone)
	return nil
}

func (w *watch) Add(item any) error    { return w.hear(item, false) }
func (w *watch) Update(item any) error { return w.hear(item, false) }
func (w *watch) Delete(item any) error { return w.hear(item, true) }
func (w *watch) Resync() error         { return nil }

func (w *watch) Replace(items []any, version string) error {
	listed := make(map[types.NamespacedName]*Object, len(items))
	for _, item := range items {
		o := newObject(item.(*manifest.Object))
		listed[nameOf(o)] = o
	}
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	w.seen, _ = strconv.ParseUint(version, 10, 64)
	for name, written := range w.objects {
		if written.revision > w.seen {
			listed[name] = written
		}
	}
	w.objects = listed
	w.answer(nil)
	w.wakeAll()
	return nil
}

// offer shows the watches what a session has written, so that it reads its own writes.
func (c *Cluster) offer(r Resource, o *Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, w := range c.watches {
		covers := key.resource == r && (key.namespace == "" || key.namespace == o.GetNamespace()) && w.matcher.Matches(labels.Set(o.GetLabels()))
		// If the watch is past it and lacks the object, that has been deleted since.
		if covers && (o.revision > w.seen || w.objects[nameOf(o)] != nil) {
			w.put(o, false)
		}
	}
}
