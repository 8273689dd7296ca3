package config

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file records where the files set the keys that must not change by accident.

// Origin records how the files set each key. It distinguishes a key that is set to
// its default from one that is left out, and an edit from a missing drop-in or a
// truncated file. It is not part of the digest.
type Origin struct {
	// Statements holds each file's text for each add-on, protective key and cluster-wide
	// key, in merge order. It is nil if the text is not known.
	Statements map[string][]Statement `json:"statements,omitzero"`
	// Kept lists the keys that keep their value from an earlier config. See [Config.After].
	Kept []string `json:"kept,omitempty"`
}

// Statement is what one document says of one key.
type Statement struct {
	// DropIn is empty for the main file.
	DropIn string `json:"dropIn,omitempty"`
	// Text has the keys and values as they were typed, one on each line.
	Text Secret `json:"text"`
	// Open means that the statement runs to the end of its file, so it may be truncated.
	Open bool `json:"open,omitempty"`
}

// Equal reports whether both have the same statements, or either's are not known.
func (o Origin) Equal(other Origin) bool {
	return o.Statements == nil || other.Statements == nil || maps.EqualFunc(o.Statements, other.Statements, sameStatements)
}

func sameStatements(a, b []Statement) bool {
	return slices.EqualFunc(a, b, func(a, b Statement) bool { return a.DropIn == b.DropIn && a.Text == b.Text })
}

func addonKey(name string) string { return "addons." + name }

// source is one file while its documents are merged.
type source struct {
	name   string
	dropIn bool
	// open are the nodes that would still be valid if the file had been cut within them.
	open []*yaml.Node
}

func openNodes(lastDocument *yaml.Node, text string) (open []*yaml.Node) {
	for n := lastDocument; n.Style&yaml.FlowStyle == 0; n = n.Content[len(n.Content)-1] {
		if len(n.Content) > 0 || !strings.HasSuffix(text, "\n") {
			open = append(open, n)
		}
		if len(n.Content) == 0 {
			break
		}
	}
	return open
}

// noteStatements records the statements of a document whose keys lie below root.
func (d *draft) noteStatements(from source, doc *yaml.Node, root path) {
	note := func(name string, n *yaml.Node) {
		s := Statement{Text: Secret(strings.Join(scalarsOf(n), "\n")), Open: slices.Contains(from.open, n)}
		if from.dropIn {
			s.DropIn = filepath.Base(from.name)
		}
		d.statements[name] = append(d.statements[name], s)
	}
	for _, k := range keysWhere(func(k key) bool { return (k.protects || k.cluster) && k.path.within(root) }) {
		n := lookUp(doc, k.path[len(root):])
		switch {
		case n == nil:
		// null stands for the default, and Secrets are not in clear by default.
		case k.String() == KeyEncryptAtRest && isNull(n):
			delete(d.statements, KeyEncryptAtRest)
		default:
			note(k.String(), n)
		}
	}
	if endpoint := lookUp(doc, path{"controlPlaneEndpoint"}); endpoint != nil && slices.Equal(root, path{clusterKind}) {
		note("api.endpoint", endpoint)
	}
	if addons := lookUp(doc, path{"addons"}); addons != nil && root == nil {
		for _, item := range addons.Content {
			if name := lookUp(unalias(item), path{"name"}); name != nil {
				note(addonKey(strings.TrimSpace(name.Value)), item)
			}
		}
	}
}

// lookUp returns the value at p, or a null on the way to it, or nil.
func lookUp(n *yaml.Node, p path) *yaml.Node {
	for _, name := range p {
		if isNull(n) {
			break
		} else if n.Kind != yaml.MappingNode {
			return nil
		}
		// The faults have been reported when the document was decoded.
		entries := decoder{report: new(report)}.entries(n, nil)
		at := slices.IndexFunc(entries, func(e entry) bool { return e.key == name && !e.blank() })
		if at < 0 {
			return nil
		}
		n = entries[at].node
	}
	return n
}

func scalarsOf(n *yaml.Node) (texts []string) {
	if n = unalias(n); n.Kind == yaml.ScalarNode {
		return []string{n.Value}
	}
	for _, child := range n.Content {
		texts = append(texts, scalarsOf(child)...)
	}
	return texts
}
