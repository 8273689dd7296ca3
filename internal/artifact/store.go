package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

// Store keeps a node's programs and images:
//
//	VERSION/bin/            kubeadm, kubelet and kubectl, or k3s
//	VERSION/bundle/         the files of the bundle that was copied in
//	VERSION/bundle.json     its manifest, and the paths that it came from
//	runtime/RELEASE/bin/    one [Release] of containerd, runc or the CNI plugins
//	runtime/RELEASE/file    the file that it was published as
//	runtime/COMPONENT       a link to the release in use
//	*/COMPONENT.json        what was installed in the bin/ beside it
//
// Each JSON file is written after the files that it describes are on disk, so a
// power cut leaves only work that is seen to be unfinished.
type Store struct {
	dir        string
	installing sync.Mutex
}

// NewStore returns the store in dir, which need not exist yet.
func NewStore(dir string) *Store { return &Store{dir: dir} }

// Need says how much a node depends on the store for a part of its runtime.
type Need int

// The needs.
const (
	Unneeded Need = iota
	// Preferred is for a host that has the programs. It gets the store's if its bundle has
	// them, or if all comes from the official sites. A mirror may well lack them.
	Preferred
	Required
)

// Request says what a node needs and where it may come from.
type Request struct {
	Version string
	// Runtime asks for containerd and runc, CNI for the CNI plugins. Those that are in use
	// stay so, unless Fresh says that nothing has run on them.
	Runtime, CNI Need
	Fresh        bool
	// Bundle is the path of a bundle to copy in.
	Bundle string
	// Former is where a bundle was once copied from. It is used again if that copy is no longer whole.
	Former string
	Mirror string
	// Digests are the operator's SHA-256 digests by published file name.
	Digests   map[string]string
	Transport http.RoundTripper
	// Progress, if set, receives short lines such as "kubelet 12 of 57 MB".
	Progress func(string)
}

// Set is where the artifacts of one version are.
type Set struct {
	// Only the programs of the version's distribution are there.
	Kubeadm, Kubelet, Kubectl, K3s string
	// These folders are empty unless the store's programs are in use. Their paths outlast a change of release.
	ContainerdDir, RuncDir, CNIDir string
	// Images is the bundle's OCI-layout tar, or empty if there is none.
	Images     string
	ImageNames []string
	// Bridge names one more image in it, which only an upgrade to this version may need.
	Bridge string
	// Origin is the path that the bundle was copied from.
	Origin string
}

// RuntimeDirs lists the folders of containerd, its shim, ctr and runc, if those are the store's.
func (s Set) RuntimeDirs() []string {
	if s.ContainerdDir == "" {
		return nil
	}
	return []string{s.ContainerdDir, s.RuncDir}
}

// Ensure makes the store hold what req asks for, taking it from the bundle, the
// store itself, the mirror or the official sites, in that order. When all is
// there it reads a few small files and writes none.
func (s *Store) Ensure(ctx context.Context, req Request) (Set, error) {
	var err error
	if req.Version, err = ParseVersion(req.Version); err != nil {
		return Set{}, err
	}
	s.installing.Lock()
	defer s.installing.Unlock()
	req.Progress = oneAtATime(req.Progress)
	set, err := s.ensure(ctx, req)
	if errors.Is(err, errDamagedCopy) {
		// The damaged file is gone now, so another source is used.
		return s.ensure(ctx, req)
	}
	return set, err
}

func (s *Store) ensure(ctx context.Context, req Request) (Set, error) {
	copied := s.bundleCopy(req.Version)
	if req.Bundle == "" && req.Former != "" && (copied.Manifest.Files == nil || copied.missing() != nil) {
		if m, err := bundle.Inspect(req.Former); err == nil && checkFit(m, req) == nil {
			req.Bundle = req.Former
		}
	}
	if err := copied.refresh(ctx, req); err != nil {
		return Set{}, err
	}
	in := installer{Request: req, copied: copied}
	// Unpacking a runtime takes a processor, and the other programs wait on the disk.
	var set Set
	var errRuntime, errPlugins error
	var wg sync.WaitGroup
	wg.Go(func() {
		if set.ContainerdDir, errRuntime = s.ensureRuntime(ctx, in, Containerd, in.wants(Containerd, req.Runtime)); errRuntime == nil {
			set.RuncDir, errRuntime = s.ensureRuntime(ctx, in, Runc, set.ContainerdDir != "")
		}
	})
	wg.Go(func() { set.CNIDir, errPlugins = s.ensureRuntime(ctx, in, CNIPlugins, in.wants(CNIPlugins, req.CNI)) })
	bin, err := in.ensure(ctx, filepath.Join(s.dir, req.Version), kitOf(config.DistributionOf(req.Version)).programs(req.Version))
	wg.Wait()
	if err := cmp.Or(err, errRuntime, errPlugins); err != nil {
		return Set{}, err
	}
	set.Kubeadm, set.Kubelet, set.Kubectl, set.K3s = filepath.Join(bin, kubeadm), filepath.Join(bin, kubelet), filepath.Join(bin, kubectl), filepath.Join(bin, k3s)
	set.Images, set.ImageNames, set.Bridge = copied.images()
	if n := len(copied.Origins); n > 0 {
		set.Origin = copied.Origins[n-1]
	}
	if _, listed := copied.Manifest.File(bundle.ImagesComponent); listed && set.Images == "" {
		// The runtime most likely has them already, so this must not stop a boot.
		req.Progress("the copy of the bundle's images is damaged; supply the bundle again to restore it")
	}
	return set, nil
}

// oneAtATime makes a function, which may be nil, safe for concurrent use.
func oneAtATime(progress func(string)) func(string) {
	var mu sync.Mutex
	return func(line string) {
		mu.Lock()
		defer mu.Unlock()
		if progress != nil {
			progress(line)
		}
	}
}

// Versions lists the Kubernetes versions of which the store has something, the newest first.
func (s *Store) Versions() (versions []string) {
	entries, _ := os.ReadDir(s.dir) // A store that is not there has none.
	for _, entry := range entries {
		if fullVersion.MatchString(entry.Name()) {
			versions = append(versions, entry.Name())
		}
	}
	slices.SortFunc(versions, func(a, b string) int { return release.Compare(b, a) })
	return versions
}

// Staged lists those of [Store.Versions] whose programs have been installed, or whose bundle has been copied in.
func (s *Store) Staged() []string {
	return slices.DeleteFunc(s.Versions(), func(version string) bool {
		programs, _ := os.ReadDir(slot{dir: filepath.Join(s.dir, version)}.bin()) // A folder that is not there has none.
		return len(programs) == 0 && s.bundleCopy(version).Manifest.Files == nil
	})
}

// DropBefore removes the versions that are older than all of those given. Of each it
// spares a runtime that is among the searched folders, where a running process finds its programs.
func (s *Store) DropBefore(searched []string, versions ...string) (err error) {
	for _, version := range s.Versions() {
		dir := filepath.Join(s.dir, version)
		switch {
		case slices.ContainsFunc(versions, func(kept string) bool { return !release.Older(version, kept) }):
		case slices.Contains(searched, s.formerSlot(version, Runc).bin()):
			err = errors.Join(err, sweep(dir, func(name string) bool { return name != runtimeDir }))
		default:
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

// Holds reports whether this very bundle has been copied in, and is still whole.
func (s *Store) Holds(m bundle.Manifest) bool { return s.bundleCopy(m.Version).holds(m) }

// readRecord takes a record that is missing or damaged for an empty one: the
// work that it stood for is then done again.
func readRecord[T any](path string) T {
	var record, empty T
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &record) != nil {
		return empty
	}
	return record
}

func writeRecord[T any](path string, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o644)
}

// sweep removes the entries of dir that are unwanted.
func sweep(dir string, unwanted func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// isTemporary recognises what a power cut leaves of a durable write.
func isTemporary(name string) bool { return name[0] == '.' }
