package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Change is one value that differs between two configs.
type Change struct {
	// Path is the dotted key. Those of kubeadm's documents start with the kind.
	Path string `json:"path"`
	// From and To are empty where the key is not set, and hide secrets.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Effect Effect `json:"effect"`
	// Reason says why the change is refused.
	Reason string `json:"reason,omitempty"`
}

// Diff lists what differs between two configs, sorted by path. Where a file
// leaves out Name, Version or Role, the caller first fills in the node's.
func Diff(from, to Config) []Change {
	before, after := leavesOf(from), leavesOf(to)
	all := maps.Clone(before)
	maps.Copy(all, after)

	var changes []Change
	for _, id := range slices.Sorted(maps.Keys(all)) {
		old, current := before[id], after[id]
		if old.json == current.json {
			continue
		}
		change := Change{Path: all[id].path.String(), From: old.shown(), To: current.shown()}
		change.Effect, change.Reason = effectOf(all[id].path)
		if change.Path == "role" && from.Role.Votes() == to.Role.Votes() {
			change.Effect, change.Reason = Live, ""
		}
		changes = append(changes, change)
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}

// leaf is a scalar or a list of scalars.
type leaf struct {
	path  path
	json  string
	value any
	// secretFlag means that it is the value of a flag or an environment variable whose name suggests a secret.
	secretFlag bool
}

// shown returns it as a plan prints it, or "" for the zero leaf.
func (l leaf) shown() string {
	if l.path == nil {
		return ""
	}
	text := show(l.value)
	secret := l.secretFlag || userinfo.MatchString(text)
	for i := range l.path {
		secret = secret || isSecretKey(l.path[:i+1])
	}
	if secret {
		return Secret(text).String()
	}
	return text
}

// leaves are indexed by their path, joined with NUL because a key may contain dots.
type leaves map[string]leaf

func leavesOf(c Config) leaves {
	l := leaves{}
	// Spelling out one of kubeadm's defaults must not count as a refused change.
	for key, text := range map[string]string{"clusterName": "kubernetes", "encryptionAlgorithm": "RSA-2048", "etcd.local.dataDir": "/var/lib/etcd"} {
		l.add(keys(clusterKind+"."+key), text, false)
	}
	for _, doc := range []struct {
		root path
		data []byte
	}{
		{nil, encode(c.Node)},
		{path{clusterKind}, c.Documents.Cluster},
		{path{kubeletKind}, c.Documents.Kubelet},
		{path{kubeProxyKind}, c.Documents.KubeProxy},
	} {
		for key, field := range decodeObject(doc.data) {
			if key != "apiVersion" && key != "kind" {
				l.add(doc.root.key(key), field, false)
			}
		}
	}
	return l
}

// decodeObject reads a JSON object that this package wrote. Empty data gives an empty object.
func decodeObject(data []byte) map[string]any {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&object); err != nil {
		return nil
	}
	return object
}

func (l leaves) add(p path, v any, secret bool) {
	if object, ok := v.(map[string]any); ok && len(object) > 0 {
		name, _ := object["name"].(string) // of a flag or an environment variable
		for key, field := range object {
			l.add(p.key(key), field, secret || key == "value" && suggestsSecret(name))
		}
		return
	}
	if list, ok := v.([]any); ok && len(list) > 0 {
		if _, nested := list[0].(map[string]any); nested {
			for i, item := range list {
				at := p.index(i)
				if fields, _ := item.(map[string]any); p.String() == "addons" {
					at = p.key(fmt.Sprint(fields["name"]))
				}
				l.add(at, item, secret)
			}
			return
		}
	}
	if v == "" {
		if effect, _ := effectOf(p); effect == Refused {
			return // kubeadm treats an empty value as unset
		}
	}
	l[strings.Join(p, "\x00")] = leaf{p, string(encode(v)), v, secret}
}

func show(v any) string {
	switch v := v.(type) {
	case string:
		return cmp.Or(v, `""`)
	case []any:
		items := make([]string, len(v))
		for i, item := range v {
			items[i] = show(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	case map[string]any:
		return string(encode(v))
	}
	return fmt.Sprint(v)
}
