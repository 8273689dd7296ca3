package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decoder checks one document against a Go type, and reports every fault.
// The type, not YAML's guess, decides what a scalar means, so 1.10 and false
// stay as typed where text is meant. The document must be within the budget.
type decoder struct {
	*report
	file string
	trim bool // drop the white space around text, other than the values of a map
}

func (d decoder) position(n *yaml.Node) position { return position{d.file, n.Line, n.Column} }

func (d decoder) reject(at position, p path, message, fix string) *value {
	d.add(at, p, message, fix)
	return &value{at: at, shape: broken}
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

func (d decoder) decode(n *yaml.Node, at position, p path, t reflect.Type) *value {
	n = unalias(n)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	want, advice := yaml.ScalarNode, "write one value, in quotes if it starts with a bracket"
	switch {
	case parsesItself(t):
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		want, advice = yaml.MappingNode, `write "key: value" lines below it, with a space after each colon`
	case t.Kind() == reflect.Slice:
		want, advice = yaml.SequenceNode, `write [a, b], or one "- item" on each line below it`
	}

	switch {
	case !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq"}, n.Tag):
		return d.reject(at, p, "YAML tags are not supported", "quote a value that starts with !")
	case isNull(n):
		return &value{at: at, shape: removed}
	case n.Kind != want:
		return d.reject(at, p, fmt.Sprintf("expected %s, found %s", kindName(want), kindName(n.Kind)), advice)
	case want == yaml.ScalarNode:
		return d.scalar(n.Value, at, p, t)
	case want == yaml.SequenceNode:
		return d.list(n, at, p, t.Elem())
	case t.Kind() == reflect.Map:
		return d.mapping(n, at, p, t.Elem())
	}
	return d.object(d.entries(n, p), at, p, t)
}

func kindName(kind yaml.Kind) string {
	switch kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}

func (d decoder) list(n *yaml.Node, at position, p path, elem reflect.Type) *value {
	list := &value{at: at, shape: listShape}
	for i, child := range n.Content {
		item := d.decode(child, d.position(child), p.index(i), elem)
		if item.shape == removed {
			item = d.reject(item.at, p.index(i), "the item is empty", "fill it in or remove it")
		}
		list.items = append(list.items, item)
	}
	return list
}

func (d decoder) mapping(n *yaml.Node, at position, p path, elem reflect.Type) *value {
	text := elem.Kind() == reflect.String
	d.trim = d.trim && !text
	result := newMap(at)
	for _, e := range d.entries(n, p) {
		switch {
		case !e.blank():
			result.fields[e.key] = d.decode(e.node, e.at, p.key(e.key), elem)
		case text:
			// A blank value is ambiguous: it could mean an empty label or a removal.
			result.fields[e.key] = d.reject(e.at, p.key(keyOnly(e.key)), "has no value",
				`write "key: value", with "" for empty text or null to remove the key`)
		}
	}
	return result
}

func (d decoder) object(entries []entry, at position, p path, t reflect.Type) *value {
	fields := fieldsOf(t)
	result := newMap(at)
	for _, e := range entries {
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.key })
		switch {
		case i < 0:
			if meant := d.unknownKey(e, p, fields); meant != "" && result.fields[meant] == nil {
				result.fields[meant] = &value{at: e.at, shape: broken}
			}
		case e.blank():
			// A section whose lines are all commented out must not remove anything.
		default:
			v := d.decode(e.node, e.at, p.key(e.key), fields[i].typ)
			result.fields[e.key] = d.choice(v, p.key(e.key), fields[i].choices)
		}
	}
	return result
}

// unknownKey reports a key that is not among fields, and returns the one that
// was probably meant.
func (d decoder) unknownKey(e entry, p path, fields []field) string {
	if d.full() {
		return ""
	}
	known := make([]string, len(fields))
	for i, f := range fields {
		known[i] = f.key
	}
	key := keyOnly(e.key)
	meant := Closest(key, known)
	message, fix := "unknown key "+quote(key), suggest(key, known)
	besideSecret := slices.ContainsFunc(fields, func(f field) bool { return f.typ == reflect.TypeFor[Secret]() })
	switch {
	case key != e.key && key == meant:
		message, fix = "the key "+quote(key)+" runs into its value", `write "key: value", with a colon and a space`
	case besideSecret && e.blank():
		// In {password: a,b} the secret's second half is a key.
		message, fix = "unknown key without a value", "quote a value that holds a comma"
	}
	if len(p) > 0 {
		message = p.String() + ": " + message
	}
	d.keep(e.at.fault(message, fix), p.key(cmp.Or(meant, key)))
	return meant
}

// keyOnly cuts off a value that was run into its key, since it may be a secret.
func keyOnly(key string) string {
	if i := strings.IndexAny(key, ":= "); i >= 0 {
		return key[:i]
	}
	return key
}

func (d decoder) choice(v *value, p path, choices []string) *value {
	text, ok := v.scalar.(string)
	if !ok || len(choices) == 0 || slices.Contains(choices, text) {
		return v
	}
	return d.reject(v.at, p, "unknown value "+quote(text), suggest(text, choices))
}

// entry is a key of a YAML mapping with its value.
type entry struct {
	key  string
	at   position
	node *yaml.Node
}

// blank reports whether nothing follows the key, not even null.
func (e entry) blank() bool { return isNull(e.node) && e.node.Value == "" }

// entries lists a mapping's own keys, then those that << brings in.
func (d decoder) entries(n *yaml.Node, p path) []entry {
	var own, inherited []entry
	seen := map[string]position{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := unalias(pair[0])
		e := entry{key.Value, d.position(pair[0]), unalias(pair[1])}
		first, duplicate := seen[e.key]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.add(e.at, p, "a key must be text", "quote it, or fill in the template that it came from")
		case key.Tag == "!!merge":
			inherited = append(inherited, d.inherit(e, p)...)
		case duplicate:
			d.add(e.at, p.key(keyOnly(e.key)), fmt.Sprintf("duplicate key, first given on line %d", first.line), "keep one of them")
		default:
			seen[e.key] = e.at
			own = append(own, e)
		}
	}
	for _, e := range inherited {
		if _, overridden := seen[e.key]; !overridden {
			seen[e.key] = e.at
			own = append(own, e)
		}
	}
	return own
}

func (d decoder) inherit(merge entry, p path) []entry {
	sources := []*yaml.Node{merge.node}
	if merge.node.Kind == yaml.SequenceNode {
		sources = merge.node.Content
	}
	var entries []entry
	for _, source := range sources {
		if source = unalias(source); source.Kind != yaml.MappingNode {
			d.add(merge.at, p, "<< can only merge keys and values", "point it at the anchor of a mapping")
			continue
		}
		entries = append(entries, d.entries(source, p)...)
	}
	return entries
}
