package config

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/invopop/jsonschema"
)

func TestSchema(t *testing.T) {
	data, err := Schema()
	must(t, err)
	var schema struct {
		Required             []string
		AdditionalProperties *bool
		Properties           map[string]json.RawMessage
	}
	must(t, json.Unmarshal(data, &schema))
	if got := fmt.Sprint(schema.Required); got != "[apiVersion kind]" {
		t.Errorf("required: %s", got)
	}
	if schema.AdditionalProperties == nil || *schema.AdditionalProperties {
		t.Error("unknown keys are allowed")
	}
	for key, want := range map[string]string{
		"role":    `"enum":["control-plane","worker","tie-breaker"],"description":"What the node does in its cluster.`,
		"reload":  `"default":"auto"`,
		"network": `"podCIDRs":{"items":{"type":"string"},"type":"array"`,
		"hooks":   `"timeout":{"type":"string"`,
		"labels":  `{"type":"boolean"}`,
	} {
		if got := string(encode(schema.Properties[key])); !strings.Contains(got, want) {
			t.Errorf("%s is %s, want it to hold %s", key, got, want)
		}
	}
}

func TestManualListsEveryKey(t *testing.T) {
	const file, marker = "../../docs/configuration.md", "-update -->\n"
	manual, err := os.ReadFile(file)
	must(t, err)
	prose, _, found := strings.Cut(string(manual), marker)
	if !found {
		t.Fatalf("%s has no place for the table", file)
	}
	schema, err := nodeSchema()
	must(t, err)
	wantGolden(t, file, prose+marker+"\n| Key | Type | Default | Effect | |\n|---|---|---|---|---|\n"+keyRows(t, nil, schema))
}

func keyRows(t *testing.T, parent path, schema *jsonschema.Schema) string {
	t.Helper()
	var rows strings.Builder
	for key, s := range schema.Properties.FromOldest() {
		p := parent.key(key)
		if s.Description == "" {
			t.Errorf("%s has no comment to describe it", p)
		}
		switch {
		case key == "apiVersion" || key == "kind":
			continue
		case s.Properties != nil:
			rows.WriteString(keyRows(t, p, s))
			continue
		}
		var preset string
		if s.Default != nil {
			preset = "`" + show(s.Default) + "`"
		}
		effect, _ := effectOf(p)
		effect += marksOf(p)
		fmt.Fprintf(&rows, "| `%s` | %s | %s | %s | %s |\n", p, typeName(s), preset, effect, s.Description)
		if s.Items != nil {
			rows.WriteString(keyRows(t, p.key("[]"), s.Items))
		}
		if s.AdditionalProperties != nil {
			rows.WriteString(keyRows(t, p.key("*"), s.AdditionalProperties))
		}
	}
	return rows.String()
}

func typeName(s *jsonschema.Schema) string {
	if len(s.Enum) == 0 {
		return map[string]string{"string": "text", "integer": "number", "boolean": "boolean", "array": "list", "object": "map"}[s.Type]
	}
	choices := make([]string, len(s.Enum))
	for i, choice := range s.Enum {
		choices[i] = fmt.Sprintf("`%s`", choice)
	}
	return strings.Join(choices, ", ")
}

func marksOf(p path) Effect {
	for _, k := range taggedKeys() {
		switch {
		case !p.within(k.path) || p.String() == "backup.s3.allowUnencrypted":
		case k.cluster:
			return ", cluster-wide"
		case k.protects:
			return ", protects"
		}
	}
	return ""
}
