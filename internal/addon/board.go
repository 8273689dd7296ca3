package addon

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/config"
)

// What add-ons keep in kube-system has boardLabel, and one of these prefixes.
const (
	boardLabel    = "kubetend.io/addons"
	listPrefix    = "kubetend-addons."
	recordPrefix  = "kubetend-addon."
	contentPrefix = "kubetend-addon-content."

	// format numbers the layout of lists and records. Adding a field does not change it.
	format = 1
)

// entry is what one control plane asks for of one add-on.
type entry struct {
	Name string `json:"name"`
	ref
	Version   string           `json:"version,omitempty"`
	Absent    bool             `json:"absent,omitempty"`
	Remove    []config.Removal `json:"remove,omitempty"`
	DependsOn []string         `json:"dependsOn,omitempty"`
	Stall     config.Duration  `json:"stall,omitempty"`
	// FromHost are the sources that the node has had as files of its own.
	FromHost []string       `json:"fromHost,omitempty"`
	Outline  source.Outline `json:"outline,omitzero"`
	// Attempt changes when the operator asks for another try.
	Attempt string `json:"attempt,omitempty"`
}

// token is how a record shows that it answers this very entry.
func (e entry) token() string {
	// Releases that know no outline have to come to the same.
	e.Outline = source.Outline{}
	return manifest.Digest(e)
}

// record is what is known of an add-on, apart from its inventory.
type record struct {
	Standing
	// Applied is the package in force. It is zero unless the add-on is installed.
	Applied ref  `json:"applied,omitzero"`
	Own     bool `json:"own,omitempty"`
	// Outline is that of its sources.
	Outline source.Outline `json:"outline,omitzero"`
	// Seen has the tokens of the entries that Standing answers.
	Seen    []string `json:"seen,omitempty"`
	Removal removal  `json:"removal,omitempty"`
	// Sweep means that objects have been deleted, and their leftovers not yet.
	Sweep bool `json:"sweep,omitempty"`
}

func (r record) installed() bool { return r.Applied != ref{} }

// board is all lists and records.
type board struct {
	lists   map[string][]entry // by node
	records map[string]record
	stored  map[string]*live.Object // by the ConfigMaps' names
}

// readBoard takes what is damaged for empty: its writer then replaces it.
func readBoard(ctx context.Context, s *live.Session) (board, error) {
	objects, err := s.List(ctx, live.Query{APIVersion: "v1", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Selector: boardLabel})
	b := board{map[string][]entry{}, map[string]record{}, map[string]*live.Object{}}
	for _, o := range objects {
		b.stored[o.GetName()] = o
		if theirs := decode[int](o, "format"); theirs > format {
			return b, fmt.Errorf("%s has format %d, and this kubetend reads up to %d; upgrade it", o.GetName(), theirs, format)
		}
		if node, isList := strings.CutPrefix(o.GetName(), listPrefix); isList {
			b.lists[node] = decode[[]entry](o, "value")
		} else if name, isRecord := strings.CutPrefix(o.GetName(), recordPrefix); isRecord {
			b.records[name] = decode[record](o, "value")
		}
	}
	return b, err
}

func decode[T any](o *live.Object, key string) T {
	var value, empty T
	if json.Unmarshal([]byte(manifest.Text(o.Object, "data", key)), &value) != nil {
		return empty
	}
	return value
}

func boardObject(kind, name string) *manifest.Object {
	o := &manifest.Object{Object: map[string]any{"apiVersion": "v1", "kind": kind}}
	o.SetNamespace(metav1.NamespaceSystem)
	o.SetName(name)
	o.SetLabels(map[string]string{boardLabel: ""})
	return o
}

// post writes a list or a record by compare-and-swap, unless it is there already.
func (b board) post(ctx context.Context, s *live.Session, name string, value any, inventory []byte) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	o, encoded := boardObject("ConfigMap", name), base64.StdEncoding.EncodeToString(inventory)
	if o.Object["data"] = (live.Fields{"format": fmt.Sprint(format), "value": string(text)}); encoded != "" {
		o.Object["binaryData"] = live.Fields{"inventory": encoded}
	}
	if old := b.stored[name]; old != nil {
		if manifest.Text(old.Object, "data", "value") == string(text) && manifest.Text(old.Object, "binaryData", "inventory") == encoded {
			return nil
		}
		o.SetResourceVersion(old.GetResourceVersion())
	}
	written, err := s.Put(ctx, o)
	if err != nil {
		return fmt.Errorf("write the ConfigMap %s: %w", name, err)
	}
	b.stored[name] = written
	return nil
}

func (b board) takeDown(ctx context.Context, s *live.Session, name string) error {
	if b.stored[name] == nil {
		return nil
	}
	return s.Delete(ctx, b.stored[name])
}

// names lists the add-ons that have an entry or a record.
func (b board) names() []string {
	names := slices.Collect(maps.Keys(b.records))
	for _, list := range b.lists {
		for _, e := range list {
			names = append(names, e.Name)
		}
	}
	return sorted(names)
}

func sorted[T cmp.Ordered](items []T) []T { return slices.Compact(slices.Sorted(slices.Values(items))) }

func (b board) entry(node, name string) (entry, bool) {
	i := slices.IndexFunc(b.lists[node], func(e entry) bool { return e.Name == name })
	if i < 0 {
		return entry{}, false
	}
	return b.lists[node][i], true
}

// want is the union of the entries for one add-on. Without tokens, nobody lists it.
type want struct {
	entry
	tokens   []string
	conflict string
}

// wants returns the union of the lists of the given control planes, by name.
func (b board) wants(servers []string) map[string]want {
	wants, edges := map[string]want{}, map[string][]string{}
	first := map[string]string{}
	for _, node := range servers {
		for _, e := range b.lists[node] {
			w, listed := wants[e.Name]
			if !listed {
				w.entry, first[e.Name] = e, node
			} else if how := differs(w.entry, e); how != "" && w.conflict == "" {
				w.conflict = fmt.Sprintf("%s and %s disagree on %s", first[e.Name], node, how)
			}
			w.tokens, w.DependsOn = sorted(append(w.tokens, e.token())), sorted(slices.Concat(w.DependsOn, e.DependsOn))
			w.Stall = max(w.Stall, e.Stall)
			wants[e.Name], edges[e.Name] = w, w.DependsOn
		}
	}
	for name, w := range wants {
		if cycle := config.Cycle(name, edges); cycle != nil {
			w.conflict = cmp.Or(w.conflict, "the control planes' lists together make the cycle "+strings.Join(cycle, " -> "))
			wants[name] = w
		}
	}
	return wants
}

func differs(a, b entry) string {
	switch {
	case a.Absent != b.Absent:
		return "whether it is to be there"
	case !slices.Equal(a.Remove, b.Remove):
		return "what may be removed"
	case a.Absent:
		return ""
	case a.Version != b.Version:
		return fmt.Sprintf("its version: %s and %s", cmp.Or(a.Version, "none"), cmp.Or(b.Version, "none"))
	case a.Revision != b.Revision:
		return "its manifests or options"
	}
	return ""
}
