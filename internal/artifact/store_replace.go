package artifact

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/bundle"
	"github.com/kubetend/kubetend/internal/release"
)

// This file finds and gets the releases that are to replace the runtime's.

// Replacement is one move of some of the runtime's components. The lists are in the same order.
type Replacement struct {
	From []Release `json:"from"`
	To   []Release `json:"to"`
}

func (r Replacement) String() string {
	var moves []string
	for i, to := range r.To {
		moves = append(moves, fmt.Sprintf("%s by %s", r.From[i], to.Version))
	}
	return strings.Join(moves, ", ")
}

// Digest identifies the files that it moves to.
func (r Replacement) Digest() (digest string) {
	for _, to := range r.To {
		digest += to.SHA256
	}
	return digest
}

// Restarts reports whether containerd has to. It asks runc for its features only when it starts.
func (r Replacement) Restarts() bool {
	return slices.ContainsFunc(r.To, func(r Release) bool { return r.Component != CNIPlugins })
}

// Runtime lists the releases in use.
func (s *Store) Runtime() (releases []Release) {
	for _, c := range runtimeComponents() {
		if r, found := s.inUse(c.name); found {
			releases = append(releases, r)
		}
	}
	return releases
}

// NextRuntime returns the furthest move that the files at hand allow. It is empty if there is none.
func (s *Store) NextRuntime() (next Replacement) {
	offers := s.atHand()
	for _, from := range s.Runtime() {
		if to, found := newestAfter(from, offers); found {
			next.From, next.To = append(next.From, from), append(next.To, to)
		}
	}
	return next
}

func newestAfter(from Release, offers []offer) (_ Release, found bool) {
	for _, o := range slices.Backward(offers) {
		if o.follows(from) {
			return o.Release, true
		}
	}
	return Release{}, false
}

// MissingRuntime lists the releases that it takes to reach the current ones, beyond those at hand.
func (s *Store) MissingRuntime() (missing []Release) {
	offers := s.atHand()
	for _, r := range s.Runtime() {
		for release.Older(r.Version, currentVersion(r.Component)) {
			next, found := newestAfter(r, offers)
			if !found {
				steps := []string{currentVersion(r.Component)}
				if r.Component == Containerd {
					steps = append(release.ContainerdSteps(r.Version), release.Containerd)
				}
				next = Release{Component: r.Component, Version: steps[0]}
				missing = append(missing, next)
			}
			r = next
		}
	}
	return missing
}

// Renews reports whether a bundle, of any Kubernetes version, has a newer release than one in use, or has brought one.
func (s *Store) Renews(m bundle.Manifest) bool {
	return slices.ContainsFunc(s.Runtime(), func(old Release) bool {
		f, has := m.File(old.Component)
		// A runc does not tell its version until it is here.
		untold := old.Component == Runc && f.Version == "" && f.SHA256 != old.SHA256 && !s.olderContainerd(m)
		return has && (untold || release.Older(old.Version, f.Version) || f.SHA256 == old.SHA256 && s.Holds(m))
	})
}

func (s *Store) olderContainerd(m bundle.Manifest) bool {
	f, _ := m.File(Containerd)
	inUse, _ := s.inUse(Containerd)
	return release.Older(f.Version, inUse.Version)
}

// TakeRuntime copies in the request's bundle, if that [Store.Renews] the runtime.
func (s *Store) TakeRuntime(ctx context.Context, req Request) error {
	m, err := bundle.Inspect(req.Bundle)
	if err != nil || s.Holds(m) || !s.Renews(m) || !fullVersion.MatchString(m.Version) {
		return err
	}
	req.Version, req.Progress = m.Version, oneAtATime(req.Progress)
	return s.bundleCopy(m.Version).refresh(ctx, req)
}

// FetchRuntime downloads what [Store.MissingRuntime] lists. It may overlap with other calls.
func (s *Store) FetchRuntime(ctx context.Context, req Request) error {
	req.Progress = oneAtATime(req.Progress)
	for _, r := range s.MissingRuntime() {
		if err := checkPinned(runtimeComponent(r.Component, r.Version), req.Digests); err != nil {
			return err
		}
		if _, err := s.download(ctx, installer{req, &bundleCopy{}}, r); err != nil {
			return err
		}
	}
	return nil
}

// checkPinned does not let a file come on the mirror's word where the operator has vouched for its forerunner.
func checkPinned(c component, digests map[string]string) error {
	name := c.fileName(runtime.GOARCH)
	for _, pinned := range slices.Sorted(maps.Keys(digests)) {
		if same, _ := path.Match(c.expand(c.local, runtime.GOARCH), pinned); same && digests[name] == "" {
			return fmt.Errorf("artifacts.digests has %s, so it needs %s too", pinned, name)
		}
	}
	return nil
}

// Unpack makes the releases' programs whole, and runs containerd and runc once to see that they can.
func (s *Store) Unpack(ctx context.Context, releases []Release, progress func(string)) error {
	for _, r := range releases {
		if err := s.unpack(r, progress); err != nil {
			return err
		}
		if r.Component != CNIPlugins {
			if _, err := (localProgram{path: filepath.Join(s.slotOf(r).bin(), r.Component)}).run(ctx, "--version"); err != nil {
				return fmt.Errorf("%s does not run here: %w", r, err)
			}
		}
	}
	return nil
}

// Drop removes releases that are not in use. A bundle's copy keeps its file.
func (s *Store) Drop(releases []Release) (err error) {
	for _, r := range releases {
		if !slices.Contains(s.Runtime(), r) {
			err = errors.Join(err, os.RemoveAll(s.slotOf(r).dir))
		}
	}
	return err
}
