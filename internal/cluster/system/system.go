// Package system keeps copies of the objects that kubetend and the distribution have published, and
// puts back those that are deleted. An object that it has never seen is not missed.
package system

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// Key names an object.
type Key struct {
	schema.GroupVersionResource
	Namespace, Name string
}

func (k Key) String() string { return path.Join(k.Namespace, k.Resource, k.Name) }

// IsDNS reports whether the object is part of CoreDNS.
func (k Key) IsDNS() bool {
	return slices.Contains([]string{kube.CoreDNS, "system:" + kube.CoreDNS, kube.DNSService, "cluster-dns"}, k.Name)
}

// IsProxy reports whether the object is part of kube-proxy.
func (k Key) IsProxy() bool { return k.Name == kube.KubeProxy || k.Name == "kubeadm:node-proxier" }

// published reports whether kubetend or a distribution has made the object. The API server restores its own roles.
func (k Key) published() bool {
	return k.IsDNS() || k.IsProxy() || strings.HasPrefix(k.Name, "kubeadm:") || strings.HasPrefix(k.Name, "kubetend:") ||
		slices.Contains([]string{"kubeadm-config", "kubelet-config", "cluster-info", "kubetend-published", "system:k3s-controller", "kube-apiserver-kubelet-admin"}, k.Name)
}

// collections lists where those objects are, each before the ones that depend on it.
func collections() (list []Key) {
	add := func(group, resource string, namespaces ...string) {
		for _, namespace := range namespaces {
			list = append(list, Key{GroupVersionResource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, Namespace: namespace})
		}
	}
	const rbac, system = "rbac.authorization.k8s.io", metav1.NamespaceSystem
	add("", "serviceaccounts", system)
	add(rbac, "clusterroles", "")
	add(rbac, "clusterrolebindings", "")
	add(rbac, "roles", system, metav1.NamespacePublic, corev1.NamespaceNodeLease)
	add(rbac, "rolebindings", system, metav1.NamespacePublic, corev1.NamespaceNodeLease)
	add("", "configmaps", system, metav1.NamespacePublic)
	add("", "services", system)
	add("apps", "daemonsets", system)
	add("apps", "deployments", system)
	return list
}

// Copies is a control plane's copies of one cluster's objects. Only one goroutine may use it.
type Copies struct {
	disk durable.Disk
	file struct {
		Cluster string  `json:"cluster"`
		Objects []saved `json:"objects"`
	}
	// versions has the resource version of each object as it was copied.
	versions map[Key]string
}

type saved struct {
	Key    Key                        `json:"key"`
	Object *unstructured.Unstructured `json:"object"`
}

// Open reads the copies. It starts without any if the file is damaged, or is about another cluster.
func Open(disk durable.Disk, cluster string) *Copies {
	c := &Copies{disk: disk, versions: map[Key]string{}}
	if data, err := disk.ReadFile(layout.ObjectsFile); err != nil || json.Unmarshal(data, &c.file) != nil || c.file.Cluster != cluster {
		c.file.Cluster, c.file.Objects = cluster, nil
	}
	return c
}

// Cluster returns the ID of the cluster that the copies are from.
func (c *Copies) Cluster() string { return c.file.Cluster }

// HadDNS reports whether the cluster has been seen with CoreDNS.
func (c *Copies) HadDNS() bool {
	return slices.ContainsFunc(c.file.Objects, func(s saved) bool { return s.Key.Name == kube.DNSService })
}

// Update copies the objects that have changed, and lists those that are gone. It forgets those that are unwanted.
func (c *Copies) Update(ctx context.Context, api *kube.Connection, unwanted func(Key) bool) (missing []Key, err error) {
	var objects []saved
	for _, collection := range collections() {
		present, err := c.copy(ctx, api, collection)
		if err != nil {
			return nil, fmt.Errorf("copy the cluster's %s: %w", collection.Resource, err)
		}
		for _, s := range c.file.Objects {
			if s.Key.GroupVersionResource == collection.GroupVersionResource && s.Key.Namespace == collection.Namespace && present[s.Key.Name] == nil && !unwanted(s.Key) {
				missing, present[s.Key.Name] = append(missing, s.Key), s.Object
			}
		}
		for _, collection.Name = range slices.Sorted(maps.Keys(present)) {
			if !unwanted(collection) {
				objects = append(objects, saved{collection, present[collection.Name]})
			}
		}
	}
	c.file.Objects = objects
	data, err := json.Marshal(c.file)
	if err == nil && !c.disk.Holds(layout.ObjectsFile, data, 0o600) {
		// On a full disk, the copies in memory still serve.
		_ = c.disk.WriteFile(layout.ObjectsFile, data, 0o600)
	}
	return missing, err
}

func (c *Copies) find(key Key) *unstructured.Unstructured {
	if at := slices.IndexFunc(c.file.Objects, func(s saved) bool { return s.Key == key }); at >= 0 {
		return c.file.Objects[at].Object
	}
	return nil
}

// copy returns a collection's published objects by name. It reads only those that have changed.
func (c *Copies) copy(ctx context.Context, api *kube.Connection, key Key) (map[string]*unstructured.Unstructured, error) {
	list, err := api.Metadata.Resource(key.GroupVersionResource).Namespace(key.Namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	present := map[string]*unstructured.Unstructured{}
	for _, item := range list.Items {
		if key.Name = item.Name; !key.published() {
			continue
		}
		// An object with an owner goes with that, and an add-on's is the add-on's to keep.
		if item.OwnerReferences != nil || item.Labels[kube.AddonLabel] != "" {
			c.file.Objects = slices.DeleteFunc(c.file.Objects, func(s saved) bool { return s.Key == key })
			continue
		}
		if present[key.Name] = c.find(key); present[key.Name] != nil && c.versions[key] == item.ResourceVersion {
			continue
		}
		object, err := api.Objects.Resource(key.GroupVersionResource).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		present[key.Name] = asWritten(object)
		if at := slices.IndexFunc(c.file.Objects, func(s saved) bool { return s.Key == key }); at >= 0 {
			c.file.Objects[at].Object, c.versions[key] = present[key.Name], item.ResourceVersion
		}
	}
	return present, nil
}

// asWritten returns an object without what the cluster has added to it.
func asWritten(object *unstructured.Unstructured) *unstructured.Unstructured {
	name, namespace, labels, annotations := object.GetName(), object.GetNamespace(), object.GetLabels(), object.GetAnnotations()
	delete(object.Object, "status")
	delete(object.Object, "metadata")
	delete(annotations, "deployment.kubernetes.io/revision")
	object.SetName(name)
	object.SetNamespace(namespace)
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	return object
}

// Restore creates objects from their copies. Another control plane may have been faster.
func (c *Copies) Restore(ctx context.Context, api *kube.Connection, keys []Key) (err error) {
	for _, key := range keys {
		_, failure := api.Objects.Resource(key.GroupVersionResource).Namespace(key.Namespace).Create(ctx, c.find(key), metav1.CreateOptions{FieldManager: kube.FieldManager})
		// The tokens of the pods that run are bound to the account that was deleted.
		if failure == nil && key.Resource == "serviceaccounts" {
			failure = api.CoreV1().Pods(key.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{},
				metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.serviceAccountName", key.Name).String()})
		}
		if failure != nil && !apierrors.IsAlreadyExists(failure) {
			err = errors.Join(err, fmt.Errorf("create %s: %w", key, failure))
		}
	}
	return err
}
