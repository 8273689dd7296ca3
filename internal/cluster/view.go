package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// View is the cluster at one time.
type View struct {
	Record
	// Nodes are in the order of their names.
	Nodes []Node
}

// Node finds a Node by its name.
func (v View) Node(name string) (Node, bool) {
	if i, ok := slices.BinarySearchFunc(v.Nodes, name, func(n Node, name string) int { return strings.Compare(n.Name, name) }); ok {
		return v.Nodes[i], true
	}
	return Node{}, false
}

// HasOthers reports whether the cluster has any node besides the named one.
func (v View) HasOthers(name string) bool {
	return v.Servers.Except(name) != nil || slices.ContainsFunc(v.Nodes, func(n Node) bool { return n.Name != name })
}

// Look returns the cluster as it is now.
func Look(ctx context.Context, api kube.API) (View, error) {
	record, err := Read(ctx, api)
	if err != nil {
		return View{}, err
	}
	list, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return View{}, fmt.Errorf("list the Nodes: %w", err)
	}
	v := View{Record: record}
	for i := range list.Items {
		v.Nodes = append(v.Nodes, slim(&list.Items[i]))
	}
	slices.SortFunc(v.Nodes, byName)
	return v, nil
}

func byName(a, b Node) int { return strings.Compare(a.Name, b.Name) }

// Mirror keeps a view up to date through two watches, however large the cluster is.
type Mirror struct {
	// Changed has a value waiting after each change that shows in the view.
	Changed chan struct{}
	nodes   *copies[*corev1.Node, Node]
	records *copies[*corev1.ConfigMap, *corev1.ConfigMap]
	// sound is the last copy of the record that could be read.
	sound atomic.Pointer[corev1.ConfigMap]
}

// NewMirror returns a mirror that is empty until it runs.
func NewMirror() *Mirror {
	changed := make(chan struct{}, 1)
	return &Mirror{
		Changed: changed,
		nodes:   &copies[*corev1.Node, Node]{changed: changed, keep: slim},
		records: &copies[*corev1.ConfigMap, *corev1.ConfigMap]{changed: changed, keep: (*corev1.ConfigMap).DeepCopy},
	}
}

// Run follows the cluster until ctx is done.
func (m *Mirror) Run(ctx context.Context, connect kube.Connect) {
	var wg sync.WaitGroup
	wg.Go(func() { follow(ctx, connect, "nodes", "", fields.Everything(), &corev1.Node{}, m.nodes) })
	follow(ctx, connect, "configmaps", metav1.NamespaceSystem, fields.OneTermEqualSelector("metadata.name", recordName), &corev1.ConfigMap{}, m.records)
	wg.Wait()
}

// ErrNoView means that the mirror has not heard from the cluster yet.
var ErrNoView = errors.New("the cluster has not been seen yet")

// View returns the cluster as it was last seen.
func (m *Mirror) View() (View, error) {
	nodes, synced := m.nodes.all()
	records, _ := m.records.all()
	if !synced || len(records) == 0 {
		return View{}, ErrNoView
	}
	slices.SortFunc(nodes, byName)
	record, err := decodeRecord(records[0])
	if err == nil {
		m.sound.Store(records[0])
	}
	return View{record, nodes}, err
}

// LostRecord reports whether the record has been seen, and is gone now.
func (m *Mirror) LostRecord() bool {
	records, _ := m.records.all()
	return len(records) == 0 && m.sound.Load() != nil
}

// RestoreRecord creates the record as it was last seen. Another control plane may have been faster.
func (m *Mirror) RestoreRecord(ctx context.Context, api kube.API) error {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: recordName}, Data: m.sound.Load().Data}
	if _, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(ctx, record, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("store the cluster's record again: %w", err)
	}
	return nil
}

// Size returns how many Nodes there are.
func (m *Mirror) Size() int {
	m.nodes.mu.Lock()
	defer m.nodes.mu.Unlock()
	return len(m.nodes.items)
}

func follow(ctx context.Context, connect kube.Connect, resource, namespace string, selector fields.Selector, kind runtime.Object, into cache.ReflectorStore) {
	kube.Follow(ctx, connect, func(api *kube.Connection) *cache.ListWatch {
		return cache.NewListWatchFromClient(api.Streams, resource, namespace, selector)
	}, kind, into)
}

// copies implements [cache.ReflectorStore], and keeps only a part of each object.
type copies[Object metav1.Object, Kept any] struct {
	changed chan<- struct{}
	keep    func(Object) Kept

	mu    sync.Mutex
	items map[string]Kept // nil until the first list
}

func (c *copies[Object, Kept]) all() ([]Kept, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.items)), c.items != nil
}

func (c *copies[Object, Kept]) edit(change func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change() {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
	return nil
}

func (c *copies[Object, Kept]) Add(item any) error { return c.Update(item) }
func (c *copies[Object, Kept]) Resync() error      { return nil }

func (c *copies[Object, Kept]) Update(item any) error {
	return c.edit(func() bool {
		object := item.(Object)
		old, kept := c.items[object.GetName()], c.keep(object)
		c.items[object.GetName()] = kept
		return !reflect.DeepEqual(old, kept)
	})
}

func (c *copies[Object, Kept]) Delete(item any) error {
	return c.edit(func() bool {
		delete(c.items, item.(Object).GetName())
		return true
	})
}

func (c *copies[Object, Kept]) Replace(items []any, _ string) error {
	return c.edit(func() bool {
		c.items = make(map[string]Kept, len(items))
		for _, item := range items {
			c.items[item.(Object).GetName()] = c.keep(item.(Object))
		}
		return true
	})
}
