package artifact

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	version   = release.NewestKubernetes
	arch      = runtime.GOARCH
	apiServer = "registry.k8s.io/kube-apiserver:" + version
	pause     = "registry.k8s.io/pause:3.10"
)

func put(path string, data []byte) { world.Must(0, os.WriteFile(path, data, 0o644)) }

// newFolder holds all that --from takes. As after a download, nothing is executable.
func newFolder(t *testing.T, target string) string {
	dir := t.TempDir()
	for _, name := range []string{kubeadm, kubelet, kubectl} {
		put(filepath.Join(dir, name), world.Program(target, name+" bundled"))
	}
	if target == arch {
		put(filepath.Join(dir, kubeadm), world.Kubeadm())
	} else {
		put(filepath.Join(dir, kubeadm+"."+arch), world.Kubeadm())
	}
	put(filepath.Join(dir, "containerd-1.7.9-linux-"+target+".tar.gz"), world.Containerd(target, "v1.7.9"))
	put(filepath.Join(dir, "runc."+target), world.Program(target, "runc bundled"))
	put(filepath.Join(dir, "cni-plugins-linux-"+target+"-v1.5.0.tgz"), world.CNIPlugins(target))
	world.Must(0, os.Mkdir(filepath.Join(dir, "images"), 0o755))
	world.Save(filepath.Join(dir, "images/k8s.tar"), map[string]v1.Image{apiServer: world.Image(target, "api"), pause: world.Image(target, "pause")})
	return dir
}

func create(t *testing.T, spec BundleSpec) (string, bundle.Manifest) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bundle.tar")
	m, err := CreateBundle(t.Context(), path, spec)
	if err != nil {
		t.Fatal(world.WantError(t, err))
	}
	if read, err := bundle.Verify(t.Context(), path); err != nil || !read.Equal(m) {
		t.Fatalf("read back %+v, error %v", read, err)
	}
	wantEntries(t, filepath.Dir(path), "bundle.tar")
	return path, m
}

func wantEntries(t *testing.T, dir string, want ...string) {
	t.Helper()
	var names []string
	for _, entry := range world.Must(os.ReadDir(dir)) {
		names = append(names, entry.Name())
	}
	if !slices.Equal(names, want) {
		t.Errorf("%s holds %q, want %q", dir, names, want)
	}
}

func wantContents(t *testing.T, m bundle.Manifest, components string, images ...string) {
	t.Helper()
	var got []string
	for _, f := range m.Files {
		got = append(got, f.Component)
	}
	for _, image := range m.Images {
		got = append(got, image.Name)
	}
	if want := append(strings.Fields(components), images...); !slices.Equal(got, want) {
		t.Errorf("the bundle holds %q, want %q", got, want)
	}
}

const (
	everything     = "kubeadm kubelet kubectl containerd runc cni-plugins images"
	kubernetesOnly = "kubeadm kubelet kubectl images"
)

func TestCreateFromFolder(t *testing.T) {
	wall := world.NewWall(t)
	for _, target := range []string{arch, world.OtherArch()} {
		spec := BundleSpec{Arch: target, From: newFolder(t, target), Config: wall.Config()}
		world.Save(filepath.Join(spec.From, "images/more.tar"), map[string]v1.Image{"busybox:1": world.Image(target, "shell"), pause: world.Image(target, "pause")})
		first, m := create(t, spec)
		wantContents(t, m, everything, "docker.io/library/busybox:1", apiServer, pause)
		if f, _ := m.File("containerd"); m.Version != version || m.Arch != target || f.Version != "v1.7.9" {
			t.Errorf("manifest = %+v", m)
		}
		second, _ := create(t, spec)
		if !bytes.Equal(world.Must(os.ReadFile(first)), world.Must(os.ReadFile(second))) {
			t.Error("the same inputs gave another bundle")
		}
		spec.WithoutRuntime = true
		_, m = create(t, spec)
		wantContents(t, m, kubernetesOnly, "docker.io/library/busybox:1", apiServer, pause)
	}
	if wall.Hits.Load() != 0 {
		t.Error("the network was used")
	}
}

func TestCreateFromFolderNamesEveryFault(t *testing.T) {
	dir, out := newFolder(t, arch), t.TempDir()
	world.Must(0, os.Remove(filepath.Join(dir, kubelet)))
	world.Must(0, os.Remove(filepath.Join(dir, "runc."+arch)))
	put(filepath.Join(dir, kubectl), world.Program(world.OtherArch(), ""))
	put(filepath.Join(dir, "cni-plugins-linux-"+arch+"-v1.6.0.tgz"), nil)
	put(filepath.Join(dir, "images/junk.tar"), []byte("junk"))
	world.Save(filepath.Join(dir, "images/k8s.tar"), map[string]v1.Image{pause: world.Image(arch, "pause")})
	world.Save(filepath.Join(dir, "images/rival.tar"), map[string]v1.Image{pause: world.Image(arch, "other")})
	spec := BundleSpec{Arch: arch, From: dir, Images: []string{"nginx"}}
	spec.Config.Artifacts.Digests = map[string]string{kubeadm: "1234"}

	_, err := CreateBundle(t.Context(), filepath.Join(out, "b.tar"), spec)
	world.WantError(t, err, string(CodeIncomplete), "kubelet is missing", "runc."+arch+" is missing",
		"kubectl is built for "+world.OtherArch(), "keep only one of cni-plugins", "images/junk.tar", "also named "+pause,
		apiServer+" is missing", "docker.io/library/nginx:latest is missing", "artifacts.digests says 1234")

	_, err = CreateBundle(t.Context(), filepath.Join(out, "b.tar"), BundleSpec{Version: release.OldestKubernetes, Arch: arch, From: dir})
	world.WantError(t, err, "kubeadm is "+version+", not "+release.OldestKubernetes)
	_, err = CreateBundle(t.Context(), filepath.Join(out, "b.tar"), BundleSpec{Arch: world.OtherArch(), From: dir})
	world.WantError(t, err, "without kubeadm."+arch)
	_, err = CreateBundle(t.Context(), out, spec)
	world.WantError(t, err, "not a regular file")
	wantEntries(t, out)
}

func TestCreateFromNetwork(t *testing.T) {
	wall, sites, images := world.NewWall(t), world.NewSites(t), world.NewRegistry(t)
	sites.PublishKubernetes(version, arch, kubeadm, world.Kubeadm())
	images.Push("k8s/kube-apiserver:"+version, world.Index("api"))
	spec := BundleSpec{Arch: world.OtherArch(), Config: wall.Config()}
	spec.Config.Artifacts.Mirror = sites.URL
	spec.Config.Registries["own.test"] = config.Registry{Mirrors: []config.Mirror{images.Mirror()}}
	spec.Config.Documents.Cluster = json.RawMessage(`{"imageRepository":"own.test/k8s"}`)

	path := filepath.Join(t.TempDir(), "b.tar")
	_, err := CreateBundle(t.Context(), path, spec)
	world.WantError(t, err, "cannot pull 1 of 2 images", "own.test/k8s/pause:3.10", "answered 404")
	if got := sites.Requests(); !slices.Equal(got, []string{"kubeadm.sha256", "kubeadm"}) {
		t.Errorf("downloaded %q before the images were found", got)
	}

	images.Push("k8s/pause:3.10", world.Index("pause"))
	wall.Hits.Store(0)
	m, err := CreateBundle(t.Context(), path, spec)
	if err != nil || wall.Hits.Load() != 0 {
		t.Fatalf("error %v, %d requests past the mirrors", err, wall.Hits.Load())
	}
	wantContents(t, m, strings.Replace(everything, " images", " containerd-v2.2.10 images", 1), "own.test/k8s/kube-apiserver:"+version, "own.test/k8s/pause:3.10")
	wantEntries(t, filepath.Dir(path), "b.tar")
	if got := sites.Requests(); got[1] == kubeadm {
		t.Errorf("the first try's kubeadm was downloaded again: %q", got)
	}
}

func TestOneCreateAtATime(t *testing.T) {
	dir := t.TempDir()
	defer world.Must(lockFolder(filepath.Join(dir, ".b.tar.kubetend"))).Close()
	_, err := CreateBundle(t.Context(), filepath.Join(dir, "b.tar"), BundleSpec{Arch: arch, From: dir})
	world.WantError(t, err, "another kubetend is making it")
}
