package config

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// key is a field of [Config] that has a "key" tag. The tag also applies to all
// fields below it. It names the [Effect] of a change, followed by any of these:
//
//   - cluster: the setting is cluster-wide.
//   - workers: workers need the cluster-wide setting too.
//   - protects: leaving the key out of the files keeps its last value.
//
// The "why" tag gives the reason why a change is refused.
//
// Plans and support bundles hide every value of the type [Secret]. For other types,
// hide:"always" hides the value, and hide:"by-name" hides those entries of a map
// whose names suggest a secret.
//
// To add a key, add a field with a comment and tags to [Node] or a type below it, and put
// any default in [addedDefaults]. Any validation goes in one of the check_*.go files.
type key struct {
	path                       path
	index                      []int
	effect                     Effect
	why                        string
	cluster, workers, protects bool
}

// taggedKeys lists them in the order of the fields.
var taggedKeys = sync.OnceValue(func() []key { return keysBelow(reflect.TypeFor[Config](), nil, nil) }) //nolint:gochecknoglobals // Computed once from the types.

// keysWithEffects puts the tagged keys of a ClusterConfiguration before [taggedKeys],
// so that their tags win over the tag of the whole document.
var keysWithEffects = sync.OnceValue(func() []key { //nolint:gochecknoglobals // Computed once from the types.
	return append(keysBelow(reflect.TypeFor[clusterConfiguration](), path{clusterKind}, nil), taggedKeys()...)
})

func keysBelow(t reflect.Type, parent path, index []int) (list []key) {
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		k := key{path: parent, index: slices.Concat(index, f.Index), why: f.Tag.Get("why")}
		if !f.Anonymous && f.Type != reflect.TypeFor[Documents]() {
			k.path = parent.key(cmp.Or(f.Tag.Get("kind"), name))
		}
		words := strings.Split(f.Tag.Get("key"), ",")
		k.effect = Effect(words[0])
		k.cluster, k.workers, k.protects = slices.Contains(words, "cluster"), slices.Contains(words, "workers"), slices.Contains(words, "protects")
		switch {
		case k.effect == "" && f.Type.Kind() == reflect.Struct:
			list = append(list, keysBelow(f.Type, k.path, k.index)...)
		// Clusters store a component's flags, and not the component.
		case f.Type == reflect.TypeFor[Component]():
			k.path, k.index = k.path.key("args"), append(k.index, 0)
			fallthrough
		case k.effect != "":
			list = append(list, k)
		}
	}
	return list
}

func keysWhere(fits func(key) bool) []key {
	return slices.DeleteFunc(slices.Clone(taggedKeys()), func(k key) bool { return !fits(k) })
}

func (k key) String() string { return k.path.String() }

func (k key) field(c *Config) reflect.Value { return reflect.ValueOf(c).Elem().FieldByIndex(k.index) }

func (k key) get(c Config) json.RawMessage { return encode(k.field(&c).Interface()) }

func (k key) set(c *Config, data json.RawMessage) error {
	// Decoding in place would write through maps that another config has too.
	field := k.field(c)
	field.SetZero()
	if data = encode(data); string(data) == "null" {
		return nil
	}
	return json.Unmarshal(data, field.Addr().Interface())
}

func (k key) atDefault(c Config) bool { return same(k.get(c), k.get(c.Distribution.Default())) }
