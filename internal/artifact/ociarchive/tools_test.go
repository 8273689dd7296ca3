package ociarchive

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
)

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			testenv.Skipf(t, "needs %s", program)
		}
	}
}

func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

func mixedArchive(t *testing.T) (path string, images []Image) {
	images, _ = mixedImages(t, runtime.GOARCH)
	path = filepath.Join(t.TempDir(), "images.tar")
	world.Must(0, os.WriteFile(path, write(images), 0o644))
	return path, images
}

func TestContainerdImportsByName(t *testing.T) {
	need(t, "containerd", "ctr")
	if os.Geteuid() != 0 {
		testenv.Skipf(t, "needs root to run containerd")
	}
	dir := t.TempDir()
	socket, config := filepath.Join(dir, "s"), filepath.Join(dir, "config.toml")
	world.Must(0, os.WriteFile(config, world.Must(toml.Marshal(map[string]any{
		"version": 2, "root": filepath.Join(dir, "root"), "state": filepath.Join(dir, "state"),
		"grpc":             map[string]string{"address": socket},
		"disabled_plugins": []string{"io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"},
	})), 0o644))
	daemon := exec.CommandContext(t.Context(), "containerd", "--config", config)
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	log := bufio.NewScanner(world.Must(daemon.StderrPipe()))
	world.Must(0, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the test's context kills it
	for !strings.Contains(log.Text(), "successfully booted") {
		if last := log.Text(); !log.Scan() {
			t.Fatalf("containerd ended with: %s", last)
		}
	}

	path, images := mixedArchive(t)
	run(t, "ctr", "--address", socket, "images", "import", "--snapshotter", "native", path)
	rows := strings.Split(strings.TrimSpace(run(t, "ctr", "--address", socket, "images", "check", "--snapshotter", "native")), "\n")[1:]
	if len(rows) != len(images) {
		t.Errorf("containerd has:\n%s", strings.Join(rows, "\n"))
	}
	for _, image := range images {
		if !slices.ContainsFunc(rows, func(row string) bool {
			f := strings.Fields(row)
			return f[0] == image.Name && f[2] == image.Digest() && f[3] == "complete" && f[len(f)-1] == "true"
		}) {
			t.Errorf("%s is not complete and unpacked:\n%s", image.Name, strings.Join(rows, "\n"))
		}
	}
}

func TestSkopeoFindsEachByName(t *testing.T) {
	need(t, "skopeo")
	path, images := mixedArchive(t)
	for _, image := range images {
		dir := t.TempDir()
		run(t, "skopeo", "--insecure-policy", "--tmpdir", t.TempDir(), "copy", "oci-archive:"+path+":"+image.Name, "dir:"+dir)
		if _, err := os.Stat(filepath.Join(dir, strings.TrimPrefix(image.ID(), "sha256:"))); err != nil {
			t.Errorf("skopeo copied another image for %s: %v", image.Name, err)
		}
	}
}
