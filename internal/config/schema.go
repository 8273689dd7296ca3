package config

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"
)

// The types' source is embedded for its comments, so that the schema cannot fall
// behind them.
var (
	//go:embed types.go
	typesSource string
	//go:embed types_addon.go
	addonTypesSource string
	//go:embed types_eve.go
	eveTypesSource string
)

// Schema returns the JSON Schema of the NodeConfig document.
func Schema() ([]byte, error) {
	schema, err := nodeSchema()
	if err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encode the schema: %w", err)
	}
	return append(data, '\n'), nil
}

func nodeSchema() (*jsonschema.Schema, error) {
	comments, err := fieldComments()
	if err != nil {
		return nil, err
	}
	reflector := jsonschema.Reflector{Anonymous: true, DoNotReference: true, Mapper: notationSchema}
	schema := reflector.Reflect(Node{})
	schema.Title = APIVersion + " " + Kind
	annotate(schema, reflect.TypeFor[Node](), decodeObject(encode(Default().Node)), comments)
	return schema, nil
}

// notationSchema describes the types that are not written the way Go holds them.
func notationSchema(t reflect.Type) *jsonschema.Schema {
	switch {
	case parsesItself(t):
		return &jsonschema.Schema{Type: "string"}
	case t == reflect.TypeFor[map[string]string]():
		text := &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}, {Type: "boolean"}, {Type: "null"}}}
		return &jsonschema.Schema{Type: "object", AdditionalProperties: text}
	}
	return nil
}

// annotate adds descriptions, choices and defaults to the schema of t.
func annotate(schema *jsonschema.Schema, t reflect.Type, defaults map[string]any, comments map[string]string) {
	switch {
	case parsesItself(t):
	case t.Kind() == reflect.Slice:
		annotate(schema.Items, t.Elem(), nil, comments)
	case t.Kind() == reflect.Map:
		annotate(schema.AdditionalProperties, t.Elem(), nil, comments)
	case t.Kind() == reflect.Struct:
		for _, f := range fieldsOf(t) {
			property := schema.Properties.Value(f.key)
			property.Description = comments[f.goName]
			for _, choice := range f.choices {
				property.Enum = append(property.Enum, choice)
			}
			section, isSection := defaults[f.key].(map[string]any)
			if !isSection {
				property.Default = defaults[f.key]
			}
			annotate(property, f.typ, section, comments)
		}
	}
}

// fieldComments returns the comment of each struct field by Type.Field.
func fieldComments() (map[string]string, error) {
	comments := map[string]string{}
	for _, source := range []string{typesSource, addonTypesSource, eveTypesSource} {
		file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, fmt.Errorf("read the keys' descriptions: %w", err)
		}
		addComments(comments, file)
	}
	return comments, nil
}

func addComments(comments map[string]string, file *ast.File) {
	var typeName string
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.TypeSpec:
			typeName = node.Name.Name
		case *ast.Field:
			if node.Doc != nil && len(node.Names) > 0 {
				comments[typeName+"."+node.Names[0].Name] = strings.Join(strings.Fields(node.Doc.Text()), " ")
			}
		}
	}
}
