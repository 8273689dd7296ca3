package cli

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

// runBundle runs a bundle command and checks its exit status.
func runBundle(t *testing.T, want int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	if got := Run(t.Context(), append([]string{"bundle"}, args...), nil, &out, &errOut); got != want {
		t.Fatalf("%q exits %d, want %d:\n%s%s", args, got, want, &out, &errOut)
	}
	return out.String(), errOut.String()
}

func wantBundleOutput(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestBundleFromNetworkThenInspect(t *testing.T) {
	const version = release.OldestKubernetes
	wall, sites, images := world.NewWall(t), world.NewSites(t), world.NewRegistry(t)
	sites.PublishKubernetes(version, runtime.GOARCH, "kubeadm", world.Kubeadm())
	for _, ref := range []string{"kube-apiserver:" + version, "pause:3.10", "library/nginx:1"} {
		images.Push(ref, world.Index(ref))
	}
	cfg := wall.Config()
	cfg.Version, cfg.Artifacts.Mirror = version, sites.URL
	mirrored := config.Registry{Mirrors: []config.Mirror{images.Mirror()}}
	cfg.Registries["registry.k8s.io"], cfg.Registries["docker.io"] = mirrored, mirrored
	configFile, file := filepath.Join(t.TempDir(), "node.yaml"), filepath.Join(t.TempDir(), "edge.tar")
	world.Must(0, os.WriteFile(configFile, world.Must(json.Marshal(cfg.Node)), 0o600))

	for _, changed := range []bool{true, false} {
		stdout, stderr := runBundle(t, exitOK, "create", file, "-f", configFile, "--image", "nginx:1", "-o", "json")
		var result createdBundle
		if err := json.Unmarshal([]byte(stdout), &result); err != nil || result.Changed != changed || result.Version != version {
			t.Errorf("error %v in %s", err, stdout)
		}
		wantBundleOutput(t, stderr, "kubelet 0 of 1 MB")
	}
	if hits := wall.Hits.Load(); hits != 0 {
		t.Errorf("%d requests went past the mirrors", hits)
	}

	stdout, _ := runBundle(t, exitOK, "inspect", "--verify", file)
	wantBundleOutput(t, stdout, "kubeadm "+version+" for "+runtime.GOARCH+", 3 images", "containerd-static-", "docker.io/library/nginx:1 ", "Every file matches")

	world.Must(0, os.WriteFile(file, bytes.Replace(world.Must(os.ReadFile(file)), []byte("kubelet v1"), []byte("kubelet v2"), 1), 0o644))
	stdout, _ = runBundle(t, exitOK, "inspect", "-o", "json", file)
	wantBundleOutput(t, stdout, `"format": 1`, `"verified": false`)
	_, stderr := runBundle(t, exitFailed, "inspect", "--verify", file)
	wantBundleOutput(t, stderr, "kubelet has SHA-256", "bundle-invalid")
}

func TestBundleUsage(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "b.tar")
	_, stderr := runBundle(t, exitUsage, "create", "--from", dir, file, "--arch", "x86", "--version", "latest", "--image", "Bad Name")
	wantBundleOutput(t, stderr, "amd64 or arm64", `"latest" is not a version`, `"Bad Name" is not an image name`)
	runBundle(t, exitUsage, "create", "--from", dir)
	runBundle(t, exitUsage, "create", "--from", dir, notABundle(t))
	runBundle(t, exitUsage, "create", "--from", dir, file, "-f", filepath.Join(dir, "none.yaml"))
	runBundle(t, exitUsage, "inspect")
	_, stderr = runBundle(t, exitFailed, "inspect", file)
	wantBundleOutput(t, stderr, "does not exist")
}

func notABundle(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node.yaml")
	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
