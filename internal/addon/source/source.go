// Package source turns what a config says of an add-on into a package: it reads
// files, downloads, and runs Kustomize and Helm.
package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// Loader loads add-ons. Several goroutines may use it at once.
type Loader struct {
	// CacheDir keeps downloads.
	CacheDir string
	// Packs lists the packs of the bundles at hand, the newest first. It may be nil.
	Packs func() []string
	// Pack, if set, is one that comes before those.
	Pack []byte

	kustomizing sync.Mutex // Kustomize keeps state of its own
	downloading sync.Map   // a mutex for each file
}

// Request asks for one add-on of a config.
type Request struct {
	Config config.Config
	// Addon has its version filled in, if it is the catalogue's.
	Addon config.Addon
	// Everything also asks for what only an uninstall needs.
	Everything bool
	// Own keeps an add-on that has no sources from being taken for the catalogue's.
	Own bool
	// Local are the paths that this host has had. A bundle's copy of one may be long outdated.
	Local []string
}

// Loaded is an add-on as it was found.
type Loaded struct {
	catalog.Package
	// Revision is the same wherever and whenever the same inputs are loaded.
	Revision string
	// Stamps are those of what was read, or looked for. They are set after a failure too.
	Stamps Stamps
	// Parts are what a bundle has to carry.
	Parts Pack
	// FromHost are the sources that were read from this host's own files.
	FromHost []string
	// Downloads are the files of the cache that it needs.
	Downloads []string
	Outline   Outline
	// Generated is what its chart has made up.
	Generated Generated
}

// load is one call of Load.
type load struct {
	*Loader
	Request
	Loaded
	digests map[string][]string
	// root is the source that is being read, and layout what has been found in it.
	root   string
	layout Layout
	// files counts those that walks have read.
	files int
	// checking passes over downloads, and runs no helm.
	checking bool
}

// Load gathers an add-on. Of one that is absent it gathers only what the uninstall needs.
func (l *Loader) Load(ctx context.Context, r Request) (Loaded, error) {
	return l.load(ctx, r, false)
}

// Check reads those of an add-on's own sources that are files, or finds them in a pack. It uses no network.
func (l *Loader) Check(ctx context.Context, cfg config.Config, a config.Addon) error {
	if a.State != config.Absent {
		a.Manifests = slices.Concat(a.Manifests, slices.Sorted(maps.Values(a.Upstream)))
	}
	_, err := l.load(ctx, Request{Config: cfg, Addon: a, Own: true}, true)
	return err
}

func (l *Loader) load(ctx context.Context, r Request, checking bool) (_ Loaded, err error) {
	defer problem.Recover(&err)
	a := r.Addon
	entry, fromCatalog := catalog.Of(a)
	if r.Own {
		entry, fromCatalog = catalog.Entry{}, false
	}
	ld := &load{Loader: l, Request: r, checking: checking, digests: map[string][]string{}, Loaded: Loaded{Stamps: Stamps{}, Parts: Pack{}, Package: catalog.Package{
		Own: !fromCatalog, Files: map[string][]byte{},
		Spec: config.Addon{
			Name: a.Name, State: a.State, Version: a.Version, Namespace: a.Namespace,
			Patches: a.Patches, Images: a.Images, Ready: a.Ready, Options: a.Options,
		},
	}}}
	if options := &ld.Spec.Options; slices.Contains(entry.Options, "importProxy") {
		if u := r.Config.Proxy.ForPods(); u != nil {
			options.ImportProxy = cmp.Or(options.ImportProxy, u.String())
		}
		if options.ImportProxy != "" {
			ld.NoProxy = r.Config.NoProxy()
		}
	}
	// Where a file lies may differ from node to node.
	ld.Spec.Options.Manifest = ""

	err = ld.upstream(ctx, entry)
	if err == nil && a.State != config.Absent {
		err = ld.own(ctx)
	}
	inputs := ld.Package
	inputs.Files = nil
	ld.Revision = manifest.Digest([]any{inputs, ld.digests})
	return ld.Loaded, err
}

func (l *load) own(ctx context.Context) error {
	a := l.Addon
	if chart := a.Helm.Chart; chart != "" {
		key := fmt.Sprintf("helm %s %s %s %q", a.Name, a.Namespace, chart, a.Helm.Values)
		if err := l.add(catalog.ChartFile, key, chart, func() (Part, error) { return l.helm(ctx) }); err != nil {
			return err
		}
		l.Outline.Values = a.Helm.Values
		l.Chart = manifest.Digest([]string{a.Namespace, l.Parts[key].Digest})
		l.Generated = l.Parts[key].Generated
	}
	if dir := a.Kustomize; dir != "" {
		if err := l.add(catalog.OwnFile, "kustomize "+dir, dir, func() (Part, error) { return l.kustomize(dir) }); err != nil {
			return err
		}
	}
	for _, source := range slices.Concat(a.Manifests, []string{a.Options.Manifest}) {
		if source != "" {
			if err := l.addManifests(ctx, catalog.OwnFile, source, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *load) upstream(ctx context.Context, entry catalog.Entry) error {
	for _, name := range slices.Sorted(maps.Keys(entry.Files)) {
		file := entry.Files[name]
		if file.Teardown != (l.Addon.State == config.Absent) && !l.Everything {
			continue
		}
		url, sha256, checksumURL := file.At(l.Addon.Version)
		source := l.Addon.Upstream[name]
		switch {
		case source != "":
		case sha256 != "":
			source = url + "#sha256=" + sha256
		case checksumURL != "":
			source = url
		default:
			return fmt.Errorf("this kubetend knows no digest for %s of %s; check that file, and set upstream: {%s: \"%s#sha256=DIGEST\"}", name, l.Addon.Version, name, url)
		}
		if err := l.addManifests(ctx, name, source, checksumURL); err != nil {
			return fmt.Errorf("%w\nupstream: {%s: FILE} takes it from elsewhere", err, name)
		}
	}
	return nil
}

func (l *load) addManifests(ctx context.Context, file, source, checksumURL string) error {
	return l.add(file, source, source, func() (Part, error) {
		path, err := l.locate(ctx, source, checksumURL)
		if err != nil {
			return Part{}, err
		}
		objects, err := l.readManifests(path)
		if err != nil {
			return Part{}, err
		}
		return partOf(objects)
	})
}

// add appends a part to a file. A bundle's copy comes before the network, and after this host's own files.
func (l *load) add(file, key, source string, read func() (Part, error)) (err error) {
	_, _, isURL := config.CutDigest(source)
	if isURL && l.checking {
		return nil
	}
	var part Part
	var packed bool
	var unfit error
	if isURL || errors.Is(l.touch(source), fs.ErrNotExist) && !slices.Contains(l.Local, source) {
		if part, packed, unfit = l.unpack(key, isURL); packed && file == catalog.ChartFile {
			unfit = cmp.Or(unfit, l.checkValues(part))
		}
	}
	if !packed || unfit != nil {
		l.root, l.layout = source, Layout{}
		if part, err = read(); err != nil {
			return cmp.Or(unfit, err)
		}
		part.Layout = l.layout
		if !isURL {
			l.FromHost = append(l.FromHost, source)
		}
	}
	// Another version of a catalogue entry may have other files.
	if file == catalog.OwnFile || file == catalog.ChartFile {
		l.Outline.Sources, l.Outline.Layouts = append(l.Outline.Sources, source), append(l.Outline.Layouts, part.Layout)
	}
	l.Parts[key], l.digests[file] = part, append(l.digests[file], part.Digest)
	if l.Files[file] = append(l.Files[file], part.Objects...); len(l.Files[file]) > manifest.MaxSize {
		return fmt.Errorf("its manifests are over the limit of %d MiB", manifest.MaxSize>>20)
	}
	return nil
}

// Part is what one source yields.
type Part struct {
	// Objects is a stream of JSON objects.
	Objects []byte `json:"objects"`
	Digest  string `json:"digest"`
	// Values has the digest of each file of values that a chart was rendered with.
	Values    map[string]string `json:"values,omitempty"`
	Generated Generated         `json:"generated,omitempty"`
	Layout    Layout            `json:"layout,omitzero"`
}

func partOf(objects []*manifest.Object) (Part, error) {
	var stream bytes.Buffer
	encoder := json.NewEncoder(&stream)
	for _, o := range objects {
		if err := encoder.Encode(o.Object); err != nil {
			return Part{}, err
		}
	}
	return Part{Objects: stream.Bytes(), Digest: manifest.Digest(stream.Bytes())}, nil
}
