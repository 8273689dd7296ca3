// Package catalog holds the add-ons that need only a name, and works out the
// objects of any add-on. Each entry is one file of entries/: a header, and then a
// template that says what to do with upstream's manifests.
package catalog

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

//go:embed entries/*.yaml
var entries embed.FS

// Entry is the header of an entry.
type Entry struct {
	Name string `json:"-"`
	// Version is the one that a new cluster gets, unless Until has another.
	Version string `json:"version"`
	// Until has the versions for older Kubernetes, by the last minor version that gets each.
	Until map[string]string `json:"until"`
	// Stall, if set, allows for large images: a pull shows no progress.
	Stall metav1.Duration `json:"stall"`
	// OneMinorAtATime is upstream's rule for upgrades.
	OneMinorAtATime bool            `json:"oneMinorAtATime"`
	After           []string        `json:"after"`
	Options         []string        `json:"options"`
	Needs           []string        `json:"needs"`
	CNI             config.CNI      `json:"cni"`
	Files           map[string]File `json:"files"`
	Host            Host            `json:"host"`

	template string
}

// File is one of upstream's manifests.
type File struct {
	// URL has VERSION in the version's place.
	URL string `json:"url"`
	// SHA256 has the digests that are known, by version. A file without VERSION has one, under "any".
	SHA256 map[string]string `json:"sha256"`
	// Teardown marks a file that only an uninstall needs.
	Teardown bool `json:"teardown"`
}

// Host is what an entry needs of each host that takes workloads.
type Host struct {
	Programs  []Need     `json:"programs"`
	Modules   []Need     `json:"modules"`
	Paths     []Need     `json:"paths"`
	Conflicts []Conflict `json:"conflicts"`
	Ports     []Port     `json:"ports"`
	// MemoryGiB is the least that upstream advises.
	MemoryGiB uint64 `json:"memoryGiB"`
}

// Need is a program, a module or a path.
type Need struct {
	Name   string `json:"name"`
	For    string `json:"for"`
	Remedy string `json:"remedy"`
	// Optional means that only a part of the add-on needs it.
	Optional bool `json:"optional"`
}

// Conflict is a daemon that harms the add-on, unless a file that matches Config has the word Exemption.
type Conflict struct {
	Process   string   `json:"process"`
	Harm      string   `json:"harm"`
	Config    []string `json:"config"`
	Exemption string   `json:"exemption"`
	Remedy    string   `json:"remedy"`
}

// Port is one that the other nodes have to reach, such as 8472/udp.
type Port struct {
	Port string `json:"port"`
	// Backends are the values of that option with which it is used. "" is the default.
	Backends []string `json:"backends"`
	// Link shows that it is in use to a worker, whose config lists no add-ons.
	Link string `json:"link"`
}

// Ports lists those of the add-ons that are listed, or whose links the host has.
func Ports(addons []config.Addon, hasLink func(name string) bool) (ports []string) {
	for _, e := range All() {
		for _, p := range e.Host.Ports {
			uses := func(a config.Addon) bool {
				return a.Name == e.Name && !a.Own() && a.State != config.Absent && slices.Contains(p.Backends, a.Options.Backend)
			}
			if slices.ContainsFunc(addons, uses) || hasLink(p.Link) {
				ports = append(ports, p.Port)
			}
		}
	}
	return ports
}

// VersionFor returns the version that a new cluster gets on a release of Kubernetes.
func (e Entry) VersionFor(kubernetes string) string {
	for _, last := range slices.SortedFunc(maps.Keys(e.Until), release.Compare) {
		if kubernetes != "" && release.MinorsAhead(kubernetes, last) <= 0 {
			return e.Until[last]
		}
	}
	return e.Version
}

// Find returns the entry of a name.
func Find(name string) (Entry, bool) {
	data, err := entries.ReadFile("entries/" + name + ".yaml")
	if err != nil {
		return Entry{}, false
	}
	e := Entry{Name: name}
	header, template, _ := strings.Cut(string(data), "\n---\n")
	if err := yaml.UnmarshalStrict([]byte(header), &e); err != nil {
		panic(fmt.Sprintf("catalog: the header of %s: %v", name, err))
	}
	e.template = template
	return e, true
}

// Of returns the entry that an add-on asks for, if it is not the operator's own.
func Of(a config.Addon) (Entry, bool) {
	if a.Own() {
		return Entry{}, false
	}
	return Find(a.Name)
}

// All returns the entries in the order of their names.
func All() []Entry {
	files, _ := fs.Glob(entries, "entries/*.yaml") // The pattern is sound.
	all := make([]Entry, len(files))
	for i, file := range files {
		all[i], _ = Find(strings.TrimSuffix(path.Base(file), ".yaml"))
	}
	return all
}

// ForConfig returns what it takes to check a config's add-ons.
func ForConfig() []config.CatalogEntry {
	var list []config.CatalogEntry
	for _, e := range All() {
		list = append(list, config.CatalogEntry{
			Name: e.Name, After: e.After, Options: e.Options, Needs: e.Needs, CNI: e.CNI, Files: slices.Sorted(maps.Keys(e.Files)),
		})
	}
	return list
}

var releaseAsset = regexp.MustCompile(`^https://github\.com/([^/]+/[^/]+)/releases/download/([^/]+)/`)

// At returns the file's URL for a version, and its digest if that is known. If
// not, it may return the URL at which its publisher lists it.
func (f File) At(version string) (url, sha256, checksumURL string) {
	url = strings.ReplaceAll(f.URL, "VERSION", version)
	if url == f.URL {
		version = "any"
	}
	if asset := releaseAsset.FindStringSubmatch(url); asset != nil {
		checksumURL = "https://api.github.com/repos/" + asset[1] + "/releases/tags/" + asset[2]
	}
	return url, f.SHA256[version], checksumURL
}
