package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/state"
)

// This file keeps the runtime's programs, which do not move with Kubernetes's. They
// are reached through links, because a shim keeps the PATH that it was started with.

const runtimeDir = "runtime"

func folderOf(r state.Release) string { return r.Component + "@" + r.Version + "@" + r.SHA256 }

func releaseIn(folder string) (_ state.Release, ok bool) {
	if words := strings.Split(folder, "@"); len(words) == 3 {
		return state.Release{Component: words[0], Version: words[1], SHA256: words[2]}, true
	}
	return state.Release{}, false
}

// follows reports whether r is newer than another release, and may take its place.
func follows(r, old state.Release) bool {
	if r.Component == Containerd {
		return old.Component == Containerd && release.ContainerdFollows(old.Version, r.Version)
	}
	return r.Component == old.Component && release.Older(old.Version, r.Version)
}

func (s *Store) link(component string) string { return filepath.Join(s.dir, runtimeDir, component) }

func (s *Store) slotOf(r state.Release) slot {
	return slot{runtimeComponent(r.Component, r.Version), filepath.Join(s.dir, runtimeDir, folderOf(r))}
}

// file stays beside the programs, so that they heal in an air gap.
func (s slot) file() string { return filepath.Join(s.dir, "file") }

func (s *Store) inUse(component string) (_ state.Release, found bool) {
	folder, _ := os.Readlink(s.link(component)) // Without a link, none is.
	return releaseIn(folder)
}

func (in installer) wants(component string, need Need) bool {
	_, bundled := in.copied.Manifest.File(component)
	return need == Required || need == Preferred && (bundled || in.copied.Manifest.Files == nil && in.Mirror == "")
}

// ensureRuntime returns the folder of a component's programs, or "" if none are needed or in use.
func (s *Store) ensureRuntime(ctx context.Context, in installer, component string, needed bool) (string, error) {
	want, found := s.inUse(component)
	switch {
	case !needed && (in.Fresh || !found):
		return "", durable.Remove(s.link(component))
	case in.Fresh || !found:
		var err error
		if want, err = s.firstRelease(ctx, in, component); err != nil {
			return "", err
		}
	}
	err := s.unpack(want, in.Progress)
	if errors.Is(err, errNotAtHand) {
		if want, err = s.substitute(ctx, in, want); err == nil {
			err = s.unpack(want, in.Progress)
		}
	}
	if err != nil {
		return "", err
	}
	return filepath.Join(s.link(component), "bin"), s.Use(want)
}

// firstRelease chooses for a node that has none in use.
func (s *Store) firstRelease(ctx context.Context, in installer, component string) (state.Release, error) {
	if former, found, err := s.takeFormer(ctx, in.Version, component); found && !in.Fresh || err != nil {
		return former, err
	}
	if f, bundled := in.copied.Manifest.File(component); bundled {
		return in.copied.release(f), nil
	}
	return state.Release{Component: component, Version: currentVersion(component)}, nil
}

func currentVersion(component string) string {
	return map[string]string{Containerd: release.Containerd, Runc: release.Runc, CNIPlugins: release.CNIPlugins}[component]
}

// substitute finds another file for a release that is not at hand: of its version, or
// else of one that may follow it. Failing that, it downloads that version.
func (s *Store) substitute(ctx context.Context, in installer, lost state.Release) (state.Release, error) {
	lost.Version = cmp.Or(lost.Version, currentVersion(lost.Component))
	for _, r := range s.atHand() {
		if r.Component == lost.Component && r.Version == lost.Version || follows(r.Release, lost) {
			return r.Release, nil
		}
	}
	return s.download(ctx, in, lost)
}

func (s *Store) download(ctx context.Context, in installer, r state.Release) (_ state.Release, err error) {
	c := runtimeComponent(r.Component, r.Version)
	file := filepath.Join(s.dir, runtimeDir, c.name+"-"+c.version+downloadSuffix)
	if r.SHA256, err = in.download(ctx, c, file); err != nil {
		return r, err
	}
	return r, s.shelve(r, file)
}

// shelve moves a release's file to its place.
func (s *Store) shelve(r state.Release, file string) error {
	if err := durable.MkdirAll(s.slotOf(r).dir, 0o755); err != nil {
		return err
	}
	return durable.Rename(file, s.slotOf(r).file())
}

// offer is a release, and a place that has its file.
type offer struct {
	state.Release
	path string
}

// atHand lists the releases whose files the store has, the oldest first.
func (s *Store) atHand() (offers []offer) {
	entries, _ := os.ReadDir(filepath.Join(s.dir, runtimeDir)) // A folder that is not there has none.
	for _, entry := range entries {
		if r, ok := releaseIn(entry.Name()); ok {
			offers = append(offers, offer{r, s.slotOf(r).file()})
		}
	}
	for _, version := range s.Versions() {
		copied := s.bundleCopy(version)
		for _, f := range copied.Manifest.Files {
			if r := copied.release(f); currentVersion(r.Component) != "" {
				offers = append(offers, offer{r, copied.path(f)})
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return release.Compare(a.Version, b.Version) })
	return slices.DeleteFunc(offers, func(o offer) bool {
		_, err := os.Stat(o.path)
		return err != nil
	})
}

var errNotAtHand = errors.New("its file is missing or damaged")

// unpack makes a release's programs whole. It removes the damaged files that it meets.
func (s *Store) unpack(r state.Release, progress func(string)) error {
	slot := s.slotOf(r)
	if slot.damaged(false) == nil {
		return nil
	}
	for _, o := range s.atHand() {
		if o.SHA256 != r.SHA256 {
			continue
		}
		if sum, _, err := download.Measure(o.path); err != nil || sum != r.SHA256 {
			if err := durable.Remove(o.path); err != nil {
				return err
			}
			continue
		}
		progress("installing " + r.Component)
		if err := hardLink(o.path, slot.file()); err != nil {
			return err
		}
		return slot.unpack(slot.file(), receipt{Version: r.Version, Name: slot.fileName(runtime.GOARCH), SHA256: r.SHA256})
	}
	return fmt.Errorf("%s: %w", r, errNotAtHand)
}

// hardLink gives a file a second name, unless that is taken.
func hardLink(file, name string) error {
	if err := durable.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	if err := os.Link(file, name); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(name))
}

// Use points the links at releases that have been unpacked. What starts from then on gets their programs.
func (s *Store) Use(releases ...state.Release) error {
	for _, r := range releases {
		if err := durable.Symlink(folderOf(r), s.link(r.Component)); err != nil {
			return err
		}
	}
	return nil
}

// askRunc returns the version of a file, whose published name has none, or "" if it does not tell.
func askRunc(ctx context.Context, file, work string) string {
	program, err := newLocalProgram(file, filepath.Join(work, ".ask"))
	defer func() { _ = os.RemoveAll(filepath.Join(work, ".ask")) }() // at worst, the next sweep does
	if err != nil {
		return ""
	}
	out, _ := program.run(ctx, "--version")
	return versionIn(out)
}
