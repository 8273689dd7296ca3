package config

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
)

// The kinds of kubeadm's documents.
const (
	clusterKind   = "ClusterConfiguration"
	kubeletKind   = "KubeletConfiguration"
	kubeProxyKind = "KubeProxyConfiguration"
)

const headerFix = `start it with the lines "apiVersion: ` + APIVersion + `" and "kind: ` + Kind + `"`

type documentType struct {
	kind, apiVersion string
	typ              reflect.Type
}

func documentTypes() []documentType {
	return []documentType{
		{Kind, APIVersion, reflect.TypeFor[Node]()},
		{clusterKind, "kubeadm.k8s.io/v1beta4", reflect.TypeFor[clusterConfiguration]()},
		{kubeletKind, kubelet.SchemeGroupVersion.String(), reflect.TypeFor[kubelet.KubeletConfiguration]()},
		{kubeProxyKind, kubeproxy.SchemeGroupVersion.String(), reflect.TypeFor[kubeproxy.KubeProxyConfiguration]()},
	}
}

// mergeDocument checks a document and merges it into the draft. It returns the
// document's kind, or "" if kubetend does not read that kind.
func (d *draft) mergeDocument(from source, doc *yaml.Node) string {
	dec := decoder{report: &d.report, file: from.name}
	at := dec.position(doc)
	if doc.Kind != yaml.MappingNode {
		d.add(at, nil, "expected keys and values, found "+kindName(doc.Kind), `write "key: value" lines, with a space after each colon`)
		return ""
	}
	entries := dec.entries(doc, nil)
	t, ok := d.identify(at, header(entries, "apiVersion"), header(entries, "kind"), from.dropIn)
	if !ok {
		return ""
	}
	var p path
	if dec.trim = t.kind == Kind; !dec.trim {
		p = path{t.kind}
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.key == "apiVersion" || e.key == "kind" })
	object := dec.object(entries, at, p, t.typ)
	if t.kind == Kind {
		d.mergeAddons(object)
	}
	// A key that disappears from EVE's overlay was removed on purpose, so it is not kept.
	if len(object.fields) > 0 && from.name != overlayName {
		d.noteStatements(from, doc, p)
	}
	d.root.set(p, object)
	return t.kind
}

// headerLine is a document's apiVersion or kind. Its text is "" if it is missing.
type headerLine struct {
	at   position
	text string
}

// header finds a key whatever its case: a wrong case is reported as an unknown
// key later, together with the document's other faults.
func header(entries []entry, key string) headerLine {
	for _, e := range entries {
		if strings.EqualFold(e.key, key) && !isNull(e.node) {
			return headerLine{e.at, strings.TrimSpace(e.node.Value)}
		}
	}
	return headerLine{}
}

// identify works out a document's type. Where a faulty header leaves no doubt
// about it, the fault is reported and the document can still be checked.
func (d *draft) identify(at position, apiVersion, kind headerLine, dropIn bool) (documentType, bool) {
	types := documentTypes()
	var kinds []string
	for _, t := range types {
		kinds = append(kinds, t.kind)
	}
	i := slices.Index(kinds, kind.text)
	switch {
	case kind.text == "InitConfiguration", kind.text == "JoinConfiguration":
		d.add(kind.at, nil, "kubetend writes the "+kind.text+" itself",
			"use the "+Kind+" keys name, labels, taints, network.address, api.port, runtime.endpoint, components.kubelet.args and preflight.waive")
		return documentType{}, false
	case kind.text == "" && (apiVersion.text == "" || apiVersion.text == APIVersion):
		if !dropIn {
			d.add(at, nil, "the document has no kind", headerFix)
		}
		return types[0], true
	case kind.text == "":
		d.add(at, nil, "the document has no kind", suggest("", kinds))
		return documentType{}, false
	case i < 0:
		d.add(kind.at, nil, "unknown kind "+quote(kind.text), suggest(kind.text, kinds))
		return types[0], apiVersion.text == APIVersion
	}

	t := types[i]
	line := `"apiVersion: ` + t.apiVersion + `"`
	switch {
	case apiVersion.text == t.apiVersion, apiVersion.text == "" && dropIn:
	case apiVersion.text == "":
		d.add(at, nil, "the document has no apiVersion", "add "+line)
	case t.kind == Kind:
		d.add(apiVersion.at, nil, "unknown apiVersion "+quote(apiVersion.text), "write "+line)
	default:
		d.add(apiVersion.at, nil, t.kind+" is not read as "+quote(apiVersion.text),
			"convert it to "+t.apiVersion+` with "kubeadm config migrate"`)
		return t, false
	}
	return t, true
}

// document returns the merged document of a kind as canonical JSON, or nil if it
// sets nothing.
func (d *draft) document(kind string) json.RawMessage {
	doc := d.root.fields[kind]
	if doc == nil {
		return nil
	}
	if kind == clusterKind {
		doc.prune() // not the others: evictionHard: {} turns the kubelet's defaults off
	}
	if len(doc.fields) == 0 {
		return nil
	}
	for _, t := range documentTypes() {
		if t.kind == kind {
			doc.fields["apiVersion"], doc.fields["kind"] = &value{scalar: t.apiVersion}, &value{scalar: kind}
		}
	}
	return encode(doc.plain())
}
