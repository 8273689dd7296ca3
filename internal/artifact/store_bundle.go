package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeMismatch is the problem of a bundle that was made for another node.
const CodeMismatch problem.Code = "bundle-mismatch"

// bundleCopy is the store's copy of one version's bundle. It stays after its
// programs are installed, so that a damaged one heals in an air gap.
type bundleCopy struct {
	Manifest bundle.Manifest `json:"manifest"`
	// Origins are the paths from which a bundle of this version was copied.
	Origins []string `json:"origins"`
	// RuncVersion is what its runc has said, if the manifest does not tell.
	RuncVersion string `json:"runcVersion,omitempty"`

	dir string
	// fresh are the files that have just been copied in, and checked on their way.
	fresh []bundle.File
}

func (s *Store) bundleCopy(version string) *bundleCopy {
	dir := filepath.Join(s.dir, version, "bundle")
	b := readRecord[bundleCopy](dir + ".json")
	b.dir = dir
	return &b
}

// path goes by digest, so that the next bundle overwrites nothing of this one.
func (b *bundleCopy) path(f bundle.File) string {
	return filepath.Join(b.dir, f.SHA256+"-"+f.Name)
}

func (b *bundleCopy) has(f bundle.File) bool {
	info, err := os.Stat(b.path(f))
	return err == nil && info.Mode().IsRegular() && info.Size() == f.Size
}

// missing lists the files of the copy that are gone or cut short.
func (b *bundleCopy) missing() (paths []string) {
	for _, f := range b.Manifest.Files {
		if !b.has(f) {
			paths = append(paths, b.path(f))
		}
	}
	return paths
}

func (b *bundleCopy) holds(m bundle.Manifest) bool {
	return b.Manifest.Equal(m) && b.missing() == nil
}

// release describes one of its files as a part of the runtime.
func (b *bundleCopy) release(f bundle.File) state.Release {
	r := state.Release{Component: f.Component, Version: f.Version, SHA256: f.SHA256}
	if strings.HasPrefix(r.Component, stepPrefix) {
		r.Component = Containerd
	} else if r.Component == Runc {
		r.Version = cmp.Or(r.Version, b.RuncVersion)
	}
	return r
}

// images returns the path of the image archive and the names in it, if it is whole.
func (b *bundleCopy) images() (archive string, names []string, bridge string) {
	file, ok := b.Manifest.File(bundle.ImagesComponent)
	if !ok || !b.has(file) {
		return "", nil, ""
	}
	for _, image := range b.Manifest.Images {
		names = append(names, image.Name)
	}
	// The config may name that very release of etcd, and it is then the only one.
	bridge = etcdBridge(b.Manifest.Version, names)
	if rest := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == bridge }); len(rest) < len(names) && etcdBridge(b.Manifest.Version, rest) != "" {
		return b.path(file), rest, bridge
	}
	return b.path(file), names, ""
}

// refresh copies in the requested bundle, unless that has been done.
func (b *bundleCopy) refresh(ctx context.Context, req Request) error {
	if req.Bundle == "" {
		return nil
	}
	origin := filepath.Clean(req.Bundle)
	known := slices.Contains(b.Origins, origin)
	// A medium that was pulled out fails in more ways than "no such file".
	if _, err := os.Stat(origin); known && err != nil {
		return nil
	}
	r, err := bundle.Open(origin)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := checkFit(r.Manifest, req); err != nil {
		return err
	}
	if !b.holds(r.Manifest) {
		if err := b.copyFiles(ctx, r, req.Progress); err != nil {
			return err
		}
		if f, has := r.Manifest.File(Runc); has && f.Version == "" {
			b.RuncVersion = askRunc(ctx, b.path(f), b.dir)
		}
	}
	b.Manifest = r.Manifest
	if !known {
		b.Origins = append(b.Origins, origin)
	}
	if err := writeRecord(b.dir+".json", b); err != nil {
		return err
	}
	return b.keepOnly(b.Manifest.Files)
}

func checkFit(m bundle.Manifest, req Request) error {
	holds := fmt.Sprintf("%s %s for %s", m.Distribution, m.Version, m.Arch)
	needs := fmt.Sprintf("%s %s for %s", config.DistributionOf(req.Version), req.Version, runtime.GOARCH)
	p := &problem.Problem{Code: CodeMismatch, Severity: problem.Error}
	if holds != needs {
		p.Message = fmt.Sprintf("the bundle %s holds %s, but this node needs %s", req.Bundle, holds, needs)
		p.Remedy = fmt.Sprintf("Make one with 'kubetend bundle create FILE --version %s --arch %s'.", req.Version, runtime.GOARCH)
		return p
	}
	for _, f := range m.Files {
		if err := checkPin(req.Digests, f.Name, f.SHA256); err != nil {
			p.Message = fmt.Sprintf("in the bundle %s, %v", req.Bundle, err)
			p.Remedy = "Correct artifacts.digests, or use the bundle that it was written for."
			return p
		}
	}
	return nil
}

func (b *bundleCopy) copyFiles(ctx context.Context, r *bundle.Reader, progress func(string)) error {
	// What earlier tries left would otherwise fill the disk.
	if err := b.keepOnly(slices.Concat(b.Manifest.Files, r.Manifest.Files)); err != nil {
		return err
	}
	meter := &download.Meter{Name: "bundle", Report: progress}
	for _, f := range r.Manifest.Files {
		meter.Total += f.Size
	}
	return r.Each(ctx, func(f bundle.File, content io.Reader) error {
		content = io.TeeReader(content, meter)
		if b.has(f) {
			_, err := io.Copy(io.Discard, content)
			return err
		}
		b.fresh = append(b.fresh, f)
		return durable.WriteFrom(b.path(f), content, r.Manifest.Mode())
	})
}

func (b *bundleCopy) keepOnly(files []bundle.File) error {
	return sweep(b.dir, func(name string) bool {
		return !slices.ContainsFunc(files, func(f bundle.File) bool { return filepath.Base(b.path(f)) == name })
	})
}

var errDamagedCopy = errors.New("the copy of the bundle is damaged")

// verify removes every file of the copy that has rotted, if f has.
func (b *bundleCopy) verify(f bundle.File) error {
	if slices.Contains(b.fresh, f) || b.intact(f) {
		return nil
	}
	if err := b.keepOnly(slices.DeleteFunc(slices.Clone(b.Manifest.Files), func(f bundle.File) bool { return !b.intact(f) })); err != nil {
		return err
	}
	return fmt.Errorf("%s: %w", f.Name, errDamagedCopy)
}

func (b *bundleCopy) intact(f bundle.File) bool {
	sum, _, err := download.Measure(b.path(f))
	return err == nil && sum == f.SHA256
}
