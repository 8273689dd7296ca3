package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/base/token"
)

const (
	maxAddons = 100
	// maxAddonName leaves room in a Helm release's name, which may have 53 characters.
	maxAddonName = 50
)

// WorkerAddonsFix is the remedy for add-ons in a worker's config.
const WorkerAddonsFix = "list them in a control plane's config"

func (d *draft) checkAddons(n *Node, catalog []CatalogEntry) {
	p := path{"addons"}
	if len(n.Addons) > maxAddons {
		d.fault(p, fmt.Sprint("has more than ", maxAddons, " items"), "join some into one")
		return
	}
	if t, err := token.Parse(string(n.Join.Token)); len(n.Addons) > 0 && (n.Role == Worker || err == nil && t.Kind == token.Worker) {
		d.fault(p, "a worker has no right to install add-ons", WorkerAddonsFix)
	}
	for i := range n.Addons {
		if a := &n.Addons[i]; !d.reported(p.index(i)) {
			d.checkAddon(p.index(i), a)
			d.checkOrigin(p.index(i), a, n, catalog)
		}
	}
	d.checkGraph(n.Addons)
}

func (d *draft) checkAddon(p path, a *Addon) {
	if len(validation.IsDNS1123Label(a.Name)) > 0 || len(a.Name) > maxAddonName {
		d.fault(p.key("name"), quote(a.Name)+" is not a valid name", fmt.Sprint("use up to ", maxAddonName, " lower-case letters, digits and -"))
	}
	if a.State != Absent {
		a.State = ""
	}
	if a.Version = withV(a.Version); a.Version != "" {
		if _, err := version.ParseSemantic(a.Version); err != nil {
			d.fault(p.key("version"), quote(a.Version)+" is not a version", "write all three numbers, such as v1.2.0")
		}
	}
	if a.Stall < 0 {
		d.fault(p.key("stall"), "must be longer than zero", "write a duration such as 10m")
	}
	if a.Namespace != "" && len(validation.IsDNS1123Label(a.Namespace)) > 0 {
		d.fault(p.key("namespace"), quote(a.Namespace)+" is not a valid namespace", "use lower-case letters, digits and -")
	}
	removals := []string{string(RemoveCRDs), string(RemoveNamespaces), string(RemoveVolumes), string(RemoveAdopted), string(RemoveSources)}
	for i, removal := range a.Remove {
		if !slices.Contains(removals, string(removal)) {
			d.fault(p.key("remove").index(i), "unknown value "+quote(string(removal)), suggest(string(removal), removals))
		}
	}
	d.checkAddonSources(p, *a)
	d.checkAddonChanges(p, *a)
}

func (d *draft) checkAddonSources(p path, a Addon) {
	for i, source := range a.Manifests {
		d.checkSource(p.key("manifests").index(i), source)
	}
	for name, source := range a.Upstream {
		d.checkSource(p.key("upstream", name), source)
	}
	if a.Kustomize != "" {
		d.checkPath(p.key("kustomize"), a.Kustomize)
	}
	if a.Helm.Chart != "" || len(a.Helm.Values) > 0 {
		d.checkSource(p.key("helm", "chart"), a.Helm.Chart)
	}
	for i, file := range a.Helm.Values {
		d.checkPath(p.key("helm", "values").index(i), file)
	}
}

func (d *draft) checkSource(p path, source string) {
	url, digest, isURL := CutDigest(source)
	switch {
	case !isURL:
		d.checkPath(p, source)
	case !sha256Hex.MatchString(digest):
		d.fault(p, "the URL has no digest", "end it with #sha256= and the 64 hex digits that sha256sum prints")
	default:
		d.checkServerURL(p, url, "download the file, and give its path")
	}
}

func (d *draft) checkAddonChanges(p path, a Addon) {
	needKind := func(p path, t Target) {
		if t.Kind == "" {
			d.fault(p.key("kind"), "is missing", "add the objects' kind, such as Deployment")
		}
	}
	for i, patch := range a.Patches {
		p := p.key("patches").index(i)
		needKind(p, patch.Target)
		if kind := yamlKind(patch.Patch); kind != yaml.MappingNode && kind != yaml.SequenceNode {
			d.fault(p.key("patch"), "not a patch", `write "patch: |", and below it keys and values, or a list of operations`)
		}
	}
	for i, rule := range a.Ready {
		p := p.key("ready").index(i)
		if needKind(p, rule.Target); (rule.Field == "") != (rule.Equals == "") {
			d.fault(p, "has only one of field and equals", "give both, such as field: status.phase and equals: Deployed")
		}
	}
	for from, to := range a.Images {
		if old, err := reference.ParseNormalizedNamed(from); err != nil || !reference.IsNameOnly(old) {
			d.fault(p.key("images", from), "the key is not a repository", "write an image's name without a tag")
		} else if _, err := reference.ParseNormalizedNamed(to); err != nil {
			d.fault(p.key("images", from), quote(to)+" is not an image", "write one such as registry.example.com/app:1.2")
		}
	}
}

// yamlKind returns 0 for text that is not YAML. It expands no aliases.
func yamlKind(text string) yaml.Kind {
	var doc yaml.Node
	if yaml.Unmarshal([]byte(text), &doc) != nil || len(doc.Content) == 0 {
		return 0
	}
	return doc.Content[0].Kind
}

// checkOrigin checks the keys that are valid only for the operator's own add-ons, or only for some catalogue entries.
func (d *draft) checkOrigin(p path, a *Addon, n *Node, catalog []CatalogEntry) {
	var entry CatalogEntry
	names := catalogNames(catalog)
	if i := slices.Index(names, a.Name); i >= 0 && !a.Own() {
		entry = catalog[i]
	}
	unread := slices.ContainsFunc([]string{"name", "manifests", "kustomize", "helm"}, func(key string) bool { return d.reported(p.key(key)) })
	switch {
	case unread:
		return
	// The cluster records what is installed, so an uninstall needs no sources.
	case entry.Name == "" && !a.Own() && a.State != Absent:
		d.fault(p.key("name"), quote(a.Name)+" is not in the catalogue", "give it manifests, kustomize or helm; or "+suggest(a.Name, names))
		return
	case entry.Name != "" && a.Namespace != "":
		d.fault(p.key("namespace"), "a catalogue entry has its own", "remove it")
	case entry.Name != "" && len(entry.Files) == 0 && a.Version != "":
		d.fault(p.key("version"), a.Name+" has no versions", "remove it")
	}

	takesOnly := func(key string, given, known []string) {
		for _, name := range given {
			if !slices.Contains(known, name) {
				d.fault(p.key(key, name), a.Name+" does not take it", suggest(name, known))
			}
		}
	}
	options := slices.Sorted(maps.Keys(decodeObject(encode(a.Options))))
	takesOnly("options", options, entry.Options)
	takesOnly("upstream", slices.Sorted(maps.Keys(a.Upstream)), entry.Files)
	for _, other := range n.Addons {
		if slices.Contains(entry.After, other.Name) && (other.State != Absent || a.State == Absent) && !slices.Contains(a.DependsOn, other.Name) {
			a.DependsOn = append(a.DependsOn, other.Name)
		}
	}
	if a.State == Absent || entry.Name == "" {
		return
	}
	if len(entry.Needs) > 0 && !slices.ContainsFunc(entry.Needs, func(key string) bool { return slices.Contains(options, key) }) {
		d.fault(p.key("options"), a.Name+" has nothing to do", "set "+strings.Join(entry.Needs, " or "))
	}
	// A joiner takes the pod network setting from its cluster.
	if entry.CNI != "" && n.Network.CNI != entry.CNI && n.Join.Token == "" {
		d.fault(p.key("name"), a.Name+" is a pod network, and so is the built-in one", "set network.cni: "+string(entry.CNI))
	}
	d.checkOptions(p.key("options"), a.Options, n)
	if u := n.Proxy.ForPods(); u != nil && u.User != nil && slices.Contains(entry.Options, "importProxy") && a.Options.ImportProxy == "" {
		d.fault(p, "would show the password of proxy.https to whoever reads its objects", "set options.importProxy")
	}
}

func (d *draft) checkGraph(addons []Addon) {
	edges, states := map[string][]string{}, map[string]AddonState{}
	for _, a := range addons {
		edges[a.Name], states[a.Name] = a.DependsOn, a.State
	}
	names := slices.Sorted(maps.Keys(edges))
	var inCycles []string
	for i, a := range addons {
		p := path{"addons"}.index(i).key("dependsOn")
		for j, name := range a.DependsOn {
			if state, listed := states[name]; !listed {
				d.fault(p.index(j), quote(name)+" is not among the add-ons", suggest(name, names))
			} else if state == Absent && a.State != Absent {
				d.fault(p.index(j), quote(name)+" is to be uninstalled", "uninstall "+a.Name+" too, or drop the dependency")
			}
		}
		if cycle := Cycle(a.Name, edges); cycle != nil && !slices.Contains(inCycles, a.Name) {
			inCycles = append(inCycles, cycle...)
			d.fault(p, "makes a cycle: "+quote(strings.Join(cycle, " -> ")), "drop one of these dependencies")
		}
	}
}
