package artifact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/release"
)

// node is a store, the sites around it, and a request for everything.
type node struct {
	*Store
	Request

	t     *testing.T
	sites *world.Sites
}

func newNode(t *testing.T) *node {
	sites := world.NewSites(t)
	return &node{NewStore(filepath.Join(t.TempDir(), "store")), Request{Version: version, Runtime: Required, CNI: Required, Transport: sites}, t, sites}
}

func (n *node) try() error {
	_, err := n.Ensure(n.t.Context(), n.Request)
	return err
}

// boot also checks that the next boot is free: the same set, no request, no write.
func (n *node) boot() (Set, []string) {
	n.t.Helper()
	set, err := n.Ensure(n.t.Context(), n.Request)
	if err != nil {
		n.t.Fatal(world.WantError(n.t, err))
	}
	requests, before := n.sites.Requests(), n.stamps()
	again, err := n.Ensure(n.t.Context(), n.Request)
	if err != nil || !reflect.DeepEqual(again, set) || len(n.sites.Requests()) > 0 || !maps.Equal(before, n.stamps()) {
		n.t.Errorf("the second Ensure did some work, error %v", err)
	}
	return set, requests
}

func (n *node) bootOffline() Set {
	n.t.Helper()
	set, requests := n.boot()
	if len(requests) > 0 {
		n.t.Errorf("downloaded %q", requests)
	}
	return set
}

func (n *node) stamps() map[string]string {
	stamps := map[string]string{}
	world.Must(0, filepath.Walk(n.dir, func(path string, info fs.FileInfo, err error) error {
		stamps[path] = fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, info.ModTime())
		return err
	}))
	return stamps
}

func (n *node) files() map[string]string {
	files := map[string]string{}
	for path := range n.stamps() {
		if data, err := os.ReadFile(path); err == nil {
			// A receipt also notes when its programs were written.
			files[path], _, _ = strings.Cut(string(data), `,"changed":`)
		}
	}
	return files
}

func wantProgram(t *testing.T, path, text string) {
	t.Helper()
	if got := world.Must(os.ReadFile(path)); !bytes.Equal(got, world.Program(arch, text)) || world.Must(os.Stat(path)).Mode() != 0o755 {
		t.Errorf("%s holds %.60q, want the program %q", path, got, text)
	}
}

func TestEnsureDownloads(t *testing.T) {
	n := newNode(t)
	n.Request.Runtime, n.CNI = Unneeded, Unneeded
	set, requests := n.boot()
	wantProgram(t, set.Kubeadm, "kubeadm "+version)
	wantProgram(t, set.Kubelet, "kubelet "+version)
	wantProgram(t, set.Kubectl, "kubectl "+version)
	if set.ContainerdDir != "" || set.CNIDir != "" || set.Images != "" || len(requests) != 6 {
		t.Errorf("got %+v through %q", set, requests)
	}

	n.Request.Runtime, n.CNI = Required, Required
	set, _ = n.boot()
	wantEntries(t, set.ContainerdDir, "containerd", "containerd-shim-runc-v2", "ctr")
	wantEntries(t, set.RuncDir, "runc")
	wantEntries(t, set.CNIDir, "bridge", "host-local", "loopback", "portmap", "vlan")

	n.Version = release.OldestKubernetes
	older, _ := n.boot()
	wantProgram(t, older.Kubelet, "kubelet "+release.OldestKubernetes)
	n.Version = version
	wantProgram(t, n.bootOffline().Kubelet, "kubelet "+version)

	n.Version = "v1.99.0"
	world.WantError(t, n.try(), "https://dl.k8s.io/release/v1.99.0/bin/linux/"+arch+"/kubeadm.sha256: answered 404")
	n.Version = "../v1.34.3"
	world.WantError(t, n.try(), "is not a version")
}

func TestEnsureHonoursALaterDigest(t *testing.T) {
	n := newNode(t)
	n.boot()
	n.Digests = map[string]string{kubelet: strings.Repeat("0", 64)}
	world.WantError(t, n.try(), "cannot download kubelet", n.Digests[kubelet]+" is expected")
}

func TestEnsureFromBundle(t *testing.T) {
	n, folder := newNode(t), newFolder(t, arch)
	n.boot() // a bundle outranks what is cached
	path, first := create(t, BundleSpec{Arch: arch, From: folder})
	if n.Holds(first) {
		t.Error("Holds a bundle that it has never seen")
	}
	n.Bundle, n.Fresh = path, true
	set := n.bootOffline()
	wantProgram(t, set.Kubelet, "kubelet bundled")
	wantProgram(t, filepath.Join(set.ContainerdDir, "containerd"), "containerd v1.7.9")
	if !n.Holds(first) || !slices.Equal(set.ImageNames, []string{apiServer, pause}) {
		t.Errorf("got %+v", set)
	}

	world.Save(filepath.Join(folder, "images/more.tar"), map[string]v1.Image{"z.test/more:1": world.Image(arch, "more")})
	second := world.Must(CreateBundle(t.Context(), path, BundleSpec{Arch: arch, From: folder}))
	installed := n.stamps()[set.Kubelet]
	more := n.bootOffline()
	if _, err := os.Stat(set.Images); err == nil || len(more.ImageNames) != 3 || n.Holds(first) || !n.Holds(second) {
		t.Errorf("the images were not replaced: %+v", more)
	}
	if n.stamps()[set.Kubelet] != installed {
		t.Error("an unchanged kubelet was installed again")
	}

	world.Must(0, os.Remove(path))
	for _, n.Bundle = range []string{path, ""} {
		if got := n.bootOffline(); !reflect.DeepEqual(got, more) {
			t.Errorf("with bundle %q gone: %+v", n.Bundle, got)
		}
	}
	n.Bundle = path + ".other"
	world.WantError(t, n.try(), string(bundle.CodeMissing), n.Bundle)
	n.Bundle, n.Version = path, release.OldestKubernetes
	world.WantError(t, n.try(), string(bundle.CodeMissing))
}

func TestEnsureRefusesWrongBundles(t *testing.T) {
	n, folder := newNode(t), newFolder(t, arch)
	good, m := create(t, BundleSpec{Arch: arch, From: folder})
	n.Bundle = good
	set := n.bootOffline()

	n.Bundle, _ = create(t, BundleSpec{Arch: world.OtherArch(), From: newFolder(t, world.OtherArch())})
	world.WantError(t, n.try(), string(CodeMismatch), "for "+world.OtherArch(), "for "+arch)
	n.Bundle, n.Version = good, release.OldestKubernetes
	world.WantError(t, n.try(), string(CodeMismatch), version, release.OldestKubernetes)
	n.Version, n.Digests = version, map[string]string{kubelet: "1234"}
	world.WantError(t, n.try(), string(CodeMismatch), "artifacts.digests says 1234")

	n.Digests = nil
	put(filepath.Join(folder, kubelet), world.Program(arch, "kubelet rebuilt"))
	n.Bundle, _ = create(t, BundleSpec{Arch: arch, From: folder})
	put(n.Bundle, bytes.Replace(world.Must(os.ReadFile(n.Bundle)), []byte("runc bundled"), []byte("runc damaged"), 1))
	world.WantError(t, n.try(), string(bundle.CodeInvalid), "runc."+arch+" has SHA-256")
	wantProgram(t, set.Kubelet, "kubelet bundled")
	if !n.Holds(m) {
		t.Error("a damaged bundle cost the good one")
	}
}

func TestEveryDamagedFileHeals(t *testing.T) {
	path, _ := create(t, BundleSpec{Arch: arch, From: newFolder(t, arch)})
	for name, source := range map[string]string{"sites": "", "bundle": path} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.Bundle = source
			n.boot()
			// A runtime's published file is looked at only when its programs need it.
			needed := func() map[string]string {
				files := n.files()
				maps.DeleteFunc(files, func(path, _ string) bool { return filepath.Base(path) == "file" })
				return files
			}
			whole := needed()
			for file := range n.files() {
				for _, damage := range []func(string) error{func(f string) error { return os.Truncate(f, 7) }, os.RemoveAll} {
					world.Must(0, damage(file))
					if err := n.try(); err != nil || !maps.Equal(needed(), whole) {
						t.Fatalf("%s did not heal, error %v", file, err)
					}
				}
			}
		})
	}
}

func TestHealingInAnAirGap(t *testing.T) {
	n := newNode(t)
	n.Bundle, _ = create(t, BundleSpec{Arch: arch, From: newFolder(t, arch)})
	set := n.bootOffline()
	world.Must(0, os.Rename(n.Bundle, n.Bundle+".away"))
	n.Transport = world.NewWall(t).Config().Transport()

	world.Must(0, os.Truncate(set.Kubelet, 0))
	world.Must(0, os.RemoveAll(set.CNIDir))
	n.bootOffline()
	wantProgram(t, set.Kubelet, "kubelet bundled")
	wantProgram(t, filepath.Join(set.CNIDir, "bridge"), "bridge")

	world.Must(0, os.Truncate(set.Images, 0))
	if got := n.bootOffline(); got.Images != "" || got.ImageNames != nil {
		t.Errorf("damaged images are offered: %+v", got)
	}

	// The copy rots without a change of size.
	copied := n.bundleCopy(version)
	f, _ := copied.Manifest.File(kubelet)
	put(copied.path(f), world.Program(arch, "kubelet rotting"))
	world.Must(0, os.Remove(set.Kubelet))
	world.WantError(t, n.try(), "Supply the bundle again")

	world.Must(0, os.Rename(n.Bundle+".away", n.Bundle))
	if got := n.bootOffline(); !reflect.DeepEqual(got, set) {
		t.Errorf("with the medium back: %+v", got)
	}
	wantProgram(t, set.Kubelet, "kubelet bundled")
}

func TestBundleWithoutRuntimeSaysSo(t *testing.T) {
	n := newNode(t)
	n.Bundle, _ = create(t, BundleSpec{Arch: arch, From: newFolder(t, arch), WithoutRuntime: true})
	n.Transport = world.NewWall(t).Config().Transport()
	world.WantError(t, n.try(), "The bundle has no containerd", "the proxy answered 403")
	n.Mirror = n.sites.URL
	set, _ := n.boot()
	wantProgram(t, filepath.Join(set.ContainerdDir, "containerd"), "containerd "+release.Containerd)
}

// cutAfter is a context that is cancelled from its nth look on.
type cutAfter struct {
	context.Context

	looks *int
}

func (c cutAfter) Err() error {
	if *c.looks--; *c.looks < 0 {
		return context.Canceled
	}
	return nil
}

func TestInterruptedCopyIsCompleted(t *testing.T) {
	n := newNode(t)
	n.Bundle, _ = create(t, BundleSpec{Arch: arch, From: newFolder(t, arch)})
	n.bootOffline()
	whole := n.files()
	for looks := 0; ; looks += 7 {
		world.Must(0, os.RemoveAll(n.dir))
		_, err := n.Ensure(cutAfter{t.Context(), new(looks)}, n.Request)
		if err == nil && looks > 0 {
			return
		}
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("cut after %d looks: %v", looks, err)
		}
		// Unlike a cancellation, a power cut leaves temporary and partial files.
		for _, litter := range []string{"bundle/.images.tar123", "bin/.kubelet123", ".bundle.json123", "kubelet.download.partial"} {
			litter = filepath.Join(n.dir, version, litter)
			world.Must(0, os.MkdirAll(filepath.Dir(litter), 0o755))
			put(litter, []byte("torn"))
		}
		if n.bootOffline(); !maps.Equal(n.files(), whole) {
			t.Fatalf("cut after %d looks: the store holds %q", looks, slices.Sorted(maps.Keys(n.files())))
		}
	}
}
