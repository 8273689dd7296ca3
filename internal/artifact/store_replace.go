package artifact

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/state"
)

// This file finds and gets the releases that are to replace the runtime's.

// Restarts reports whether containerd has to. It asks runc for its features only when it starts.
func Restarts(r state.Replacement) bool {
	return slices.ContainsFunc(r.To, func(r state.Release) bool { return r.Component != CNIPlugins })
}

// Runtime lists the releases in use.
func (s *Store) Runtime() (releases []state.Release) {
	for _, c := range runtimeComponents() {
		if r, found := s.inUse(c.name); found {
			releases = append(releases, r)
		}
	}
	return releases
}

// NextRuntime returns the furthest move that the files at hand allow, and the operator's digests. It is empty if there is none.
func (s *Store) NextRuntime(digests map[string]string) (next state.Replacement) {
	offers := s.permitted(digests)
	for _, from := range s.Runtime() {
		if to, found := newestAfter(from, offers); found {
			next.From, next.To = append(next.From, from), append(next.To, to)
		}
	}
	return next
}

func (s *Store) permitted(digests map[string]string) []offer {
	return slices.DeleteFunc(s.atHand(), func(o offer) bool {
		pins := pinsOf(o.Component, digests)
		return len(pins) > 0 && !slices.ContainsFunc(pins, func(name string) bool { return checkPin(digests, name, o.SHA256) == nil })
	})
}

// pinsOf names the files of a component, of any version, for which the operator has given a digest.
func pinsOf(component string, digests map[string]string) []string {
	c := runtimeComponent(component, "")
	return slices.DeleteFunc(slices.Sorted(maps.Keys(digests)), func(name string) bool {
		matches, _ := path.Match(c.expand(c.local, runtime.GOARCH), name)
		return !matches
	})
}

func newestAfter(from state.Release, offers []offer) (_ state.Release, found bool) {
	for _, o := range slices.Backward(offers) {
		if follows(o.Release, from) {
			return o.Release, true
		}
	}
	return state.Release{}, false
}

// MissingRuntime lists the releases that it takes to reach the current ones, beyond those at hand.
func (s *Store) MissingRuntime(digests map[string]string) (missing []state.Release) {
	offers := s.permitted(digests)
	for _, r := range s.Runtime() {
		for release.Older(r.Version, currentVersion(r.Component)) {
			next, found := newestAfter(r, offers)
			if !found {
				steps := []string{currentVersion(r.Component)}
				if r.Component == Containerd {
					steps = append(release.ContainerdSteps(r.Version), release.Containerd)
				}
				next = state.Release{Component: r.Component, Version: steps[0]}
				missing = append(missing, next)
			}
			r = next
		}
	}
	return missing
}

// FetchRuntime downloads as much as it can of what [Store.MissingRuntime] lists. It may overlap with other calls.
func (s *Store) FetchRuntime(ctx context.Context, req Request) (err error) {
	req.Progress = oneAtATime(req.Progress)
	for _, r := range s.MissingRuntime(req.Digests) {
		failure := s.checkPinned(r, req.Digests)
		if failure == nil {
			_, failure = s.download(ctx, installer{req, &bundleCopy{}}, r)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// checkPinned does not let a file come on the mirror's word where the operator has vouched for its forerunner.
func (s *Store) checkPinned(r state.Release, digests map[string]string) error {
	name, pins := runtimeComponent(r.Component, r.Version).fileName(runtime.GOARCH), pinsOf(r.Component, digests)
	// Every release of runc has the same name.
	if old, _ := s.inUse(r.Component); len(pins) > 0 && (digests[name] == "" || checkPin(digests, name, old.SHA256) == nil) {
		return fmt.Errorf("artifacts.digests has the old %s, so it needs %s of %s too", pins[0], name, r.Version)
	}
	return nil
}

// Unpack makes the releases' programs whole, and runs containerd and runc once to see that they can.
func (s *Store) Unpack(ctx context.Context, releases []state.Release, progress func(string)) error {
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

// DropOutdated removes the releases that are neither in use nor newer. A bundle's copy keeps its file.
func (s *Store) DropOutdated() error {
	return sweep(filepath.Join(s.dir, runtimeDir), func(name string) bool {
		r, isRelease := releaseIn(name)
		current, _ := s.inUse(r.Component)
		return isRelease && r != current && !release.Older(current.Version, r.Version)
	})
}
