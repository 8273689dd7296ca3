package config

import (
	"slices"
	"strconv"
	"strings"
)

// path leads to a value by keys and by list indexes, which are written [0].
// The keys of kubeadm's documents lie below the document's kind.
type path []string

// keys splits a dotted path whose keys hold no dots.
func keys(dotted string) path { return strings.Split(dotted, ".") }

func (p path) key(names ...string) path { return slices.Concat(p, names) }

func (p path) index(i int) path { return p.key("[" + strconv.Itoa(i) + "]") }

// within reports whether p is parent or lies below it.
func (p path) within(parent path) bool {
	return len(p) >= len(parent) && slices.Equal(p[:len(parent)], parent)
}

func (p path) String() string {
	var b strings.Builder
	for i, step := range p {
		if i > 0 && !strings.HasPrefix(step, "[") {
			b.WriteByte('.')
		}
		if quoted := quote(step); step == "" || quoted != `"`+step+`"` {
			step = quoted
		}
		b.WriteString(step)
	}
	return b.String()
}

// value is a part of a document whose type has been checked. It remembers where
// it was written, so that a fault found after merging still has a position.
type value struct {
	at     position
	shape  shape
	scalar any // its JSON form
	fields map[string]*value
	items  []*value
}

type shape int

const (
	scalarShape shape = iota
	mapShape
	listShape
	removed // an explicit null
	broken  // already reported; stands in so that it is not also reported as missing
)

func newMap(at position) *value {
	return &value{at: at, shape: mapShape, fields: map[string]*value{}}
}

// merge merges the value over into v: maps merge, null removes, and all else replaces.
func (v *value) merge(over *value) {
	v.at = over.at
	for key, field := range over.fields {
		switch field.shape {
		case removed:
			delete(v.fields, key)
		case mapShape:
			if old := v.fields[key]; old == nil || old.shape != mapShape {
				v.fields[key] = newMap(field.at)
			}
			v.fields[key].merge(field)
		case broken:
			if old := v.fields[key]; old == nil || old.shape != mapShape {
				v.fields[key] = field // an earlier section stays, for its own faults
			}
		default:
			v.fields[key] = field
		}
	}
}

// nearest follows p as far as it exists, and reports whether that is all the way.
func (v *value) nearest(p path) (*value, bool) {
	for _, step := range p {
		next := v.fields[step]
		if i, err := strconv.Atoi(strings.Trim(step, "[]")); err == nil && i >= 0 && i < len(v.items) {
			next = v.items[i]
		}
		if next == nil {
			return v, false
		}
		v = next
	}
	return v, true
}

// set merges field into v at p.
func (v *value) set(p path, field *value) {
	for _, key := range slices.Backward(p) {
		parent := newMap(field.at)
		parent.fields[key] = field
		field = parent
	}
	v.merge(field)
}

// take removes the value at p and returns it, or nil if there is none.
func (v *value) take(p path) *value {
	field, ok := v.nearest(p)
	if !ok {
		return nil
	}
	parent, _ := v.nearest(p[:len(p)-1])
	delete(parent.fields, p[len(p)-1])
	return field
}

// prune removes the maps that hold nothing.
func (v *value) prune() {
	for key, field := range v.fields {
		if field.prune(); field.shape == mapShape && len(field.fields) == 0 {
			delete(v.fields, key)
		}
	}
}

// plain returns v as maps, slices and scalars, for encoding.
func (v *value) plain() any {
	switch v.shape {
	case mapShape:
		fields := map[string]any{}
		for key, field := range v.fields {
			if field.shape != removed && field.shape != broken {
				fields[key] = field.plain()
			}
		}
		return fields
	case listShape:
		items := make([]any, len(v.items))
		for i, item := range v.items {
			items[i] = item.plain()
		}
		return items
	default:
		return v.scalar
	}
}
