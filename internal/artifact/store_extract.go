package artifact

import (
	"context"
	"io"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/state"
)

// This file takes a newer runtime out of a bundle of any Kubernetes version, and nothing else of it.

// extractedFile holds the manifest of the last such bundle.
func (s *Store) extractedFile() string { return filepath.Join(s.dir, runtimeDir, "extracted.json") }

// Extracted reports whether [Store.ExtractRuntime] has last been given this very bundle.
func (s *Store) Extracted(m bundle.Manifest) bool {
	return readRecord[bundle.Manifest](s.extractedFile()).Equal(m)
}

// Renews reports whether a bundle has a newer release than one in use.
func (s *Store) Renews(m bundle.Manifest) bool {
	return slices.ContainsFunc(m.Files, func(f bundle.File) bool { return s.isNewer(m, f) })
}

func (s *Store) isNewer(m bundle.Manifest, f bundle.File) bool {
	r := new(bundleCopy).release(f)
	old, found := s.inUse(r.Component)
	if r.Component != Runc || r.Version != "" {
		return found && release.Older(old.Version, r.Version)
	}
	// A runc does not tell its version until it is here, and is as old as the containerd beside it.
	theirs, _ := m.File(Containerd)
	ours, _ := s.inUse(Containerd)
	return found && r.SHA256 != old.SHA256 && !release.Older(theirs.Version, ours.Version)
}

// ExtractRuntime copies in those releases of the request's bundle that are newer than the ones in use.
func (s *Store) ExtractRuntime(ctx context.Context, req Request) error {
	r, err := bundle.Open(req.Bundle)
	if err != nil {
		return err
	}
	defer r.Close()
	if !s.Renews(r.Manifest) {
		return nil
	}
	err = r.Each(ctx, func(f bundle.File, content io.Reader) error {
		if !s.isNewer(r.Manifest, f) {
			return nil
		}
		meter := &download.Meter{Name: f.Name, Total: f.Size, Report: oneAtATime(req.Progress)}
		return s.extract(ctx, new(bundleCopy).release(f), io.TeeReader(content, meter))
	})
	if err != nil {
		return err
	}
	return writeRecord(s.extractedFile(), r.Manifest)
}

func (s *Store) extract(ctx context.Context, r state.Release, content io.Reader) error {
	dir := filepath.Join(s.dir, runtimeDir)
	file := filepath.Join(dir, ".extracting")
	if err := durable.WriteFrom(file, content, 0o644); err != nil {
		return err
	}
	if r.Component == Runc && r.Version == "" {
		r.Version = askRunc(ctx, file, dir)
	}
	// Another build of that version may be one that has failed here.
	err := sweep(dir, func(name string) bool {
		other, _ := releaseIn(name)
		return other.Component == r.Component && other.Version == r.Version && !slices.Contains(s.Runtime(), other)
	})
	if err != nil {
		return err
	}
	return s.shelve(r, file)
}
