package config

import (
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"
)

// Text returns a config file with the settings that differ from the defaults, secrets included.
func (c Config) Text() ([]byte, error) {
	text := fmt.Appendf(nil, "apiVersion: %s\nkind: %s\n", APIVersion, Kind)
	defaults := c.Distribution.Default().Node
	defaults.Distribution = Kubeadm
	for i, doc := range []json.RawMessage{Beyond(encode(c.Node), encode(defaults)), c.Documents.Cluster, c.Documents.Kubelet, c.Documents.KubeProxy} {
		if doc == nil {
			continue
		}
		if t := documentTypes()[i]; i > 0 {
			header := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q}`, t.apiVersion, t.kind)
			if doc = Beyond(doc, header); doc == nil {
				continue
			}
			text = fmt.Appendf(text, "---\napiVersion: %s\nkind: %s\n", t.apiVersion, t.kind)
		}
		body, err := yaml.JSONToYAML(doc)
		if err != nil {
			return nil, fmt.Errorf("write the config: %w", err)
		}
		text = append(text, body...)
	}
	return text, nil
}

// Beyond returns the parts of a JSON value that differ from base, or nil if nothing is left.
func Beyond(doc, base json.RawMessage) json.RawMessage {
	if same(doc, base) || same(doc, nil) {
		return nil
	}
	var fields, given map[string]json.RawMessage
	if json.Unmarshal(doc, &fields) != nil || json.Unmarshal(base, &given) != nil || given == nil {
		return doc
	}
	for key, value := range fields {
		if fields[key] = Beyond(value, given[key]); fields[key] == nil {
			delete(fields, key)
		}
	}
	if len(fields) == 0 {
		return nil
	}
	return encode(fields)
}
