package artifact

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/state"
)

// installFormer leaves a runtime in the folder of the node's Kubernetes version, as state format 1 has it.
func (n *node) installFormer(containerd string) (bin string) {
	n.sites.PublishContainerd(containerd, arch)
	components := runtimeComponents()
	components[0].version = containerd
	n.Progress = func(string) {}
	in := installer{n.Request, &bundleCopy{}}
	world.Must(in.ensure(n.t.Context(), filepath.Join(n.dir, n.Version, "cni"), components[2:]))
	return world.Must(in.ensure(n.t.Context(), filepath.Join(n.dir, n.Version, runtimeDir), components[:2]))
}

// replace makes every move that the store offers, and lists them.
func (n *node) replace() (moves []string) {
	for next := n.NextRuntime(n.Digests); next.To != nil; next = n.NextRuntime(n.Digests) {
		for _, r := range next.To {
			world.Must(0, n.unpack(r, func(string) {}))
		}
		world.Must(0, n.Use(next.To...))
		world.Must(0, n.DropOutdated())
		moves = append(moves, next.String())
	}
	return moves
}

func TestAStartKeepsTheRuntimeAtItsVersion(t *testing.T) {
	n := newNode(t)
	n.installFormer("v2.1.5")
	set, _ := n.boot()
	containerd := filepath.Join(set.ContainerdDir, "containerd")
	wantProgram(t, containerd, "containerd v2.1.5")
	world.Must(0, os.Remove(containerd))
	n.boot()
	wantProgram(t, containerd, "containerd v2.1.5")

	// Nor does another Kubernetes version move it.
	n.Version = release.OldestKubernetes
	n.boot()
	wantProgram(t, containerd, "containerd v2.1.5")
}

func TestTheRuntimeMovesBySupportedSteps(t *testing.T) {
	n := newNode(t)
	n.installFormer("v2.1.5")
	set, _ := n.boot()
	if got := fmt.Sprint(n.MissingRuntime(n.Digests)); got != "[containerd v2.2.10 containerd "+release.Containerd+"]" {
		t.Fatalf("missing: %s", got)
	}

	n.Progress = func(string) {}
	world.Must(n.download(t.Context(), installer{n.Request, &bundleCopy{}}, state.Release{Component: Containerd, Version: release.Containerd}))
	if moves := n.replace(); moves != nil {
		t.Fatalf("without the release between: %q", moves)
	}
	world.Must(0, n.FetchRuntime(t.Context(), n.Request))
	if got := strings.Join(n.replace(), "; "); got != "containerd v2.1.5 by v2.2.10; containerd v2.2.10 by "+release.Containerd || n.MissingRuntime(n.Digests) != nil {
		t.Errorf("replaced %s, and %v are missing", got, n.MissingRuntime(n.Digests))
	}
	n.sites.Requests()
	wantProgram(t, filepath.Join(n.bootOffline().ContainerdDir, "containerd"), "containerd "+release.Containerd)
	wantProgram(t, filepath.Join(set.ContainerdDir, "containerd"), "containerd "+release.Containerd)
}

func TestAPinnedRuntimeIsNotFollowedByAnUnpinnedOne(t *testing.T) {
	n := newNode(t)
	n.installFormer("v2.1.5")
	n.boot()
	n.Digests = map[string]string{"containerd-static-2.1.5-linux-" + arch + ".tar.gz": strings.Repeat("0", 64)}
	world.WantError(t, n.FetchRuntime(t.Context(), n.Request), "needs containerd-static-2.2.10")

	world.Must(0, n.ExtractRuntime(t.Context(), Request{Bundle: newerBundle(t)}))
	if moves := n.replace(); moves != nil {
		t.Errorf("from a bundle: %q", moves)
	}
	n.Digests["containerd-static-2.2.10-linux-"+arch+".tar.gz"] = fmt.Sprintf("%x", sha256.Sum256(world.Containerd(arch, "v2.2.10")))
	if moves := n.replace(); fmt.Sprint(moves) != "[containerd v2.1.5 by v2.2.10]" {
		t.Errorf("with one more digest: %q", moves)
	}
}

// newerBundle has the steps of containerd from 2.1 on.
func newerBundle(t *testing.T) string {
	folder := newFolder(t, arch)
	for _, version := range release.BundledContainerds() {
		put(filepath.Join(folder, "containerd-static-"+version[1:]+"-linux-"+arch+".tar.gz"), world.Containerd(arch, version))
	}
	path, _ := create(t, BundleSpec{Arch: arch, From: folder})
	return path
}

func TestABundlesRuntimeOutlastsItsCopy(t *testing.T) {
	n := newNode(t)
	older, _ := create(t, BundleSpec{Arch: arch, From: newFolder(t, arch)})
	for _, n.Bundle = range []string{older, newerBundle(t), older} {
		n.bootOffline()
		world.Must(0, n.ExtractRuntime(t.Context(), n.Request))
	}
	if moves := n.replace(); fmt.Sprint(moves) != "[containerd v1.7.9 by "+release.Containerd+"]" {
		t.Errorf("got %q", moves)
	}
}

func TestOneDownloadThatFailsHoldsNoOtherBack(t *testing.T) {
	n := newNode(t)
	n.Bundle, _ = create(t, BundleSpec{Arch: arch, From: newFolder(t, arch)})
	n.Digests = map[string]string{"runc." + arch: fmt.Sprintf("%x", sha256.Sum256(world.Program(arch, "runc bundled")))}
	n.bootOffline()
	world.WantError(t, n.FetchRuntime(t.Context(), n.Request), "has the old runc."+arch)
	if moves := n.replace(); fmt.Sprint(moves) != "[containerd v1.7.9 by "+release.Containerd+", cni-plugins v1.5.0 by "+release.CNIPlugins+"]" {
		t.Errorf("got %q", moves)
	}
}

func TestARuntimeThatAShimSearchesIsNotDropped(t *testing.T) {
	n := newNode(t)
	n.Version = release.OldestKubernetes
	former := n.installFormer("v2.1.5")
	old, _ := n.boot()
	n.Version = version
	set, _ := n.boot()

	world.Must(0, n.DropBefore([]string{"/usr/bin", former}, version))
	wantProgram(t, filepath.Join(former, "runc"), "runc")
	if _, err := os.Stat(old.Kubelet); err == nil || fmt.Sprint(n.Staged()) != "["+version+"]" {
		t.Errorf("the old kubelet is kept, or counts: %v", n.Staged())
	}
	world.Must(0, n.DropBefore(nil, version))
	wantEntries(t, n.dir, runtimeDir, version)
	wantProgram(t, filepath.Join(set.RuncDir, "runc"), "runc")
}

func TestWhereAPreferredRuntimeComesFrom(t *testing.T) {
	folder := newFolder(t, arch)
	with, _ := create(t, BundleSpec{Arch: arch, From: folder})
	without, _ := create(t, BundleSpec{Arch: arch, From: folder, WithoutRuntime: true})
	for _, c := range []struct {
		name, bundle string
		mirror, own  bool
	}{{"the sites", "", false, true}, {"a mirror", "", true, false}, {"a bundle with it", with, true, true}, {"a bundle without", without, false, false}} {
		n := newNode(t)
		n.Request.Runtime, n.CNI, n.Fresh, n.Bundle = Preferred, Preferred, true, c.bundle
		if c.mirror {
			n.Mirror = n.sites.URL
		}
		if set, _ := n.boot(); (set.ContainerdDir != "") != c.own || (set.CNIDir != "") != c.own {
			t.Errorf("%s: %+v", c.name, set)
		}
	}
}
