package config

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
)

// field is a key that a struct accepts.
type field struct {
	key     string
	goName  string // as Type.Field
	typ     reflect.Type
	choices []string // empty if any value of the type will do
	hide    string   // the "hide" tag; see [key]
}

// fieldsOf lists the keys of a struct as encoding/json sees them.
func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case key == "" && f.Anonymous:
			fields = append(fields, fieldsOf(f.Type)...)
		case key != "" && key != "-":
			choices := strings.FieldsFunc(f.Tag.Get("enum"), func(r rune) bool { return r == ',' })
			fields = append(fields, field{key, t.Name() + "." + f.Name, f.Type, choices, f.Tag.Get("hide")})
		}
	}
	return fields
}

// parsesItself reports whether t has its own notation, as a CIDR or a duration has.
func parsesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[json.Unmarshaler]())
}
