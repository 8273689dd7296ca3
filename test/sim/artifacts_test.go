package sim

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/state"
)

// The releases of Kubernetes, with the etcd of each. The API server of the broken one exits.
const (
	oldVersion    = "v1.33.4"
	newVersion    = "v1.34.3"
	brokenVersion = "v1.34.9"
	k3sBuild      = "+k3s1"

	oldEtcd = "3.5.99"
	newEtcd = "3.6.0"
)

func etcdOf(version string) string {
	if strings.HasPrefix(version, oldVersion) {
		return oldEtcd
	}
	return newEtcd
}

const (
	releasesDir = layout.ArtifactDir + "/releases"
	runtimeFile = layout.ArtifactDir + "/runtime"
)

// artifacts implements [member.Artifacts]. Each release can be downloaded, and a bundle's path is its version.
type artifacts struct{ *process }

func (artifacts) Inspect(path string) (bundle.Manifest, error) {
	if path == "" {
		return bundle.Manifest{}, fs.ErrNotExist
	}
	return bundle.Manifest{Version: path}, nil
}

func (a artifacts) Holds(m bundle.Manifest) bool {
	return a.files().Exists(filepath.Join(releasesDir, m.Version))
}

func (a artifacts) Ensure(_ context.Context, r artifact.Request) (_ artifact.Set, err error) {
	if !a.Holds(bundle.Manifest{Version: r.Version}) {
		err = a.Take(r.Version, nil)
	}
	return a.Lookup(r.Version), err
}

func (a artifacts) Take(version string, _ map[string]string) error {
	return a.files().WriteFile(filepath.Join(releasesDir, version), nil, 0o600)
}

func (a artifacts) Lookup(version string) artifact.Set {
	if !a.Holds(bundle.Manifest{Version: version}) {
		return artifact.Set{}
	}
	return artifact.Set{Kubeadm: version, Kubelet: version, Images: version}
}

func (a artifacts) Staged() (versions []string) {
	entries, _ := a.files().ReadDir(releasesDir) // A new host has none.
	for _, entry := range entries {
		versions = append(versions, entry.Name())
	}
	return versions
}

func (a artifacts) DropOlder(needed ...string) (err error) {
	for _, version := range a.Staged() {
		if !slices.ContainsFunc(needed, func(other string) bool { return !release.Older(version, other) }) {
			err = errors.Join(err, a.files().Remove(filepath.Join(releasesDir, version)))
		}
	}
	return err
}

func runtimeRelease(version string) []state.Release {
	return []state.Release{{Component: runtimeName, Version: version, SHA256: version}}
}

func (a artifacts) Runtime() []state.Release {
	inUse, _ := a.files().ReadFile(runtimeFile) // It is the old one until another is used.
	return runtimeRelease(cmp.Or(string(inUse), oldRuntime))
}

func (a artifacts) NextRuntime(map[string]string) (next state.Replacement) {
	inUse := a.Runtime()
	a.locked(func() {
		if inUse[0].Version < a.host.runtimeAtHand {
			next = state.Replacement{From: inUse, To: runtimeRelease(a.host.runtimeAtHand)}
		}
	})
	return next
}

func (a artifacts) Use(releases ...state.Release) error {
	return a.files().WriteFile(runtimeFile, []byte(releases[0].Version), 0o600)
}

func (a artifacts) Unpack(context.Context, []state.Release, func(string)) error {
	return a.touch("unpack the runtime")
}

func (a artifacts) DropOutdated() error                                  { return a.touch("drop the old runtime") }
func (artifacts) AddonPacks() []string                                   { return nil }
func (artifacts) MissingRuntime(map[string]string) []state.Release       { return nil }
func (artifacts) Renews(bundle.Manifest) bool                            { return false }
func (artifacts) Extracted(bundle.Manifest) bool                         { return false }
func (artifacts) ExtractRuntime(context.Context, artifact.Request) error { return nil }
func (artifacts) FetchRuntime(context.Context, artifact.Request) error   { return nil }

func (artifacts) Damaged(string, bool, bool) []string { return nil }
