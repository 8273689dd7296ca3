package sim

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// This file has the rules by which the API stores objects. One that is stored is never changed.

type objectKey struct{ resource, namespace, name string }

func (k objectKey) groupResource() schema.GroupResource {
	return schema.GroupResource{Resource: k.resource}
}

func nodeKey(name string) objectKey { return objectKey{"nodes", "", name} }

func metaOf(object kruntime.Object) metav1.Object { return object.(metav1.Object) }

// objectAt returns nil if there is none.
func objectAt[T kruntime.Object](c *contents, key objectKey) T {
	object, _ := c.objects[key].(T)
	return object
}

// store puts an object at a key, or deletes what is there.
func (c *contents) store(key objectKey, object kruntime.Object) {
	old := c.objects[key]
	c.revision, c.objects, c.changes = c.revision+1, maps.Clone(c.objects), maps.Clone(c.changes)
	c.changes[key.resource] = c.revision
	if delete(c.objects, key); object == nil {
		return
	}
	meta, version := metaOf(object), strconv.FormatInt(c.revision, 10)
	meta.SetName(key.name)
	meta.SetNamespace(key.namespace)
	meta.SetResourceVersion(version)
	if meta.SetUID(types.UID(version)); old != nil {
		meta.SetUID(metaOf(old).GetUID())
	}
	c.objects[key] = object
}

// selection is the objects that a list or a watch asks for.
type selection struct {
	resource, namespace string
	labels              labels.Selector
	fields              fields.Selector
}

func all(resource string) selection {
	return selection{resource, "", labels.Everything(), fields.Everything()}
}

func (s selection) of(c *contents) map[objectKey]kruntime.Object {
	found := map[objectKey]kruntime.Object{}
	for key, object := range c.objects {
		if key.resource != s.resource || s.namespace != "" && key.namespace != s.namespace {
			continue
		}
		values := fields.Set{"metadata.name": key.name}
		if pod, isPod := object.(*corev1.Pod); isPod {
			values["spec.nodeName"] = pod.Spec.NodeName
		}
		if s.fields.Matches(values) && s.labels.Matches(labels.Set(metaOf(object).GetLabels())) {
			found[key] = object
		}
	}
	return found
}

func sortedKeys(objects map[objectKey]kruntime.Object) []objectKey {
	return slices.SortedFunc(maps.Keys(objects), func(a, b objectKey) int { return strings.Compare(a.name, b.name) })
}

// written returns what a request would leave at its key: an object, or nil.
func (r apiRequest) written(old kruntime.Object) (kruntime.Object, error) {
	switch {
	case r.method == http.MethodPost && r.subresource == "":
		if old != nil {
			return nil, apierrors.NewAlreadyExists(r.groupResource(), r.name)
		}
		return r.object, nil
	case r.contentType == string(types.ApplyYAMLPatchType):
		return applied(r.object), nil
	case old == nil:
		return nil, apierrors.NewNotFound(r.groupResource(), r.name)
	case r.method == http.MethodDelete, r.subresource == "eviction":
		if options, _ := r.object.(*metav1.DeleteOptions); options != nil && options.Preconditions != nil && *options.Preconditions.UID != metaOf(old).GetUID() {
			return nil, apierrors.NewConflict(r.groupResource(), r.name, errors.New("it has another UID"))
		}
		return nil, nil
	}
	object := r.object
	if r.method == http.MethodPatch {
		object = reflect.New(reflect.TypeOf(old).Elem()).Interface().(kruntime.Object)
		if err := json.Unmarshal(must(strategicpatch.StrategicMergePatch(encode(old), r.body, old)), object); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	if version := metaOf(object).GetResourceVersion(); version != "" && version != metaOf(old).GetResourceVersion() {
		return nil, apierrors.NewConflict(r.groupResource(), r.name, errors.New("it has been modified"))
	}
	return object, nil
}

// applied takes a server-side apply for the whole object, as kubetend is the only manager of what it applies.
func applied(object kruntime.Object) kruntime.Object {
	if secret, isSecret := object.(*corev1.Secret); isSecret && secret.StringData != nil {
		secret.Data = map[string][]byte{}
		for key, text := range secret.StringData {
			secret.Data[key] = []byte(text)
		}
		secret.StringData = nil
	}
	return object
}

// editNode changes a Node if there is one and that makes a difference.
func (w *world) editNode(g group, name string, change func(*corev1.Node)) {
	old := objectAt[*corev1.Node](g.data, nodeKey(name))
	if old == nil {
		return
	}
	node := old.DeepCopy()
	if change(node); !equality.Semantic.DeepEqual(old, node) {
		w.put(g, nodeKey(name), node)
	}
}

// put is for Kubernetes's own components, which try again in the next tick if it fails.
func (w *world) put(g group, key objectKey, object kruntime.Object) {
	_ = w.update(w.groupOf(g.hosts[0]), func(c *contents) error { c.store(key, object); return nil })
}
