package addon

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
)

// This file finds the objects with which Kubernetes would delete a claim or a volume.

// lookUp returns an object, or nil if there is none, and the name of its kind's CRD.
type lookUp func(ref *manifest.Object) (o *manifest.Object, crd string, err error)

// holdersOf returns all that the data depends on, however far up: each owner, namespace and CRD.
func holdersOf(data []*manifest.Object, get lookUp) (map[manifest.ID]bool, error) {
	holders := map[manifest.ID]bool{}
	asked := map[manifest.ID]bool{}
	var queue []*manifest.Object
	for _, o := range data {
		// A pod's own claim is scratch space.
		if owner := metav1.GetControllerOf(o); owner == nil || owner.Kind != "Pod" {
			queue = append(queue, parentsOf(o)...)
		}
		// The CRD of a custom kind of data is found by way of the object.
		if manifest.IDOf(o).Custom() {
			queue = append(queue, o)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		id := manifest.IDOf(queue[0])
		if asked[id] {
			continue
		}
		asked[id] = true
		o, crd, err := get(queue[0])
		if err != nil {
			return nil, err
		} else if o == nil {
			continue
		}
		holders[manifest.IDOf(o)] = true
		if queue = append(queue, parentsOf(o)...); id.Custom() {
			queue = append(queue, reference("apiextensions.k8s.io/v1", manifest.CRD, "", crd))
		}
	}
	return holders, nil
}

func parentsOf(o *manifest.Object) (parents []*manifest.Object) {
	if o.GetNamespace() != "" {
		parents = append(parents, reference("v1", "Namespace", "", o.GetNamespace()))
	}
	for _, owner := range o.GetOwnerReferences() {
		parents = append(parents, reference(owner.APIVersion, owner.Kind, o.GetNamespace(), owner.Name))
	}
	return parents
}

func reference(apiVersion, kind, namespace, name string) *manifest.Object {
	o := &manifest.Object{}
	o.SetAPIVersion(apiVersion)
	o.SetKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

func (p *pass) findHolders(ctx context.Context) (map[manifest.ID]bool, error) {
	var data []*manifest.Object
	for _, kind := range manifest.DataKinds() {
		resource, err := p.session.ResolveAny(ctx, kind)
		if errors.Is(err, live.ErrNotServed) {
			continue
		} else if err != nil {
			return nil, err
		}
		objects, err := p.session.List(ctx, live.Query{APIVersion: resource.GroupVersion().String(), Kind: kind.Kind})
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			data = append(data, o.Object)
		}
	}
	return holdersOf(data, func(ref *manifest.Object) (*manifest.Object, string, error) {
		resource, err := p.session.ResolveAny(ctx, ref.GroupVersionKind())
		if errors.Is(err, live.ErrNotServed) {
			return nil, "", nil
		} else if err != nil {
			return nil, "", err
		}
		if ref = reference(resource.GroupVersion().String(), ref.GetKind(), ref.GetNamespace(), ref.GetName()); !resource.Namespaced {
			ref.SetNamespace("")
		}
		o, err := p.session.Get(ctx, ref)
		if o == nil {
			return nil, "", err
		}
		return o.Object, resource.GroupResource().String(), nil
	})
}
