package cri

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/host"
)

// The loaders are scripts here: this checks only what they are given.
func TestLoadIntoCRIO(t *testing.T) {
	m := newMachine(t)
	hideProgram(t, "skopeo")
	hideProgram(t, "podman")
	archive, err := ociarchive.Open(standardArchive(t).Archive)
	must(t, err)
	defer archive.Close()
	wantProblem(t, loadIntoCRIO(m.ctx, archive, archive.Images[0]), CodeNoLoader)

	t.Setenv("PATH", "/opt")
	for _, loader := range []struct{ name, args string }{
		{"podman", "load --quiet --input " + crioStagedImage},
		{"skopeo", "copy --quiet oci-archive:" + crioStagedImage + " containers-storage:" + appImage},
	} {
		write(t, "/opt/"+loader.name, "#!/bin/sh\ntest -s "+crioStagedImage+" && echo \"$@\" >/opt/args\n")
		must(t, loadIntoCRIO(m.ctx, archive, archive.Images[0]))
		if got := strings.TrimSpace(read(t, "/opt/args")); got != loader.args || host.Exists(crioStagedImage) {
			t.Errorf("%s got %q; the staged file is left: %t", loader.name, got, host.Exists(crioStagedImage))
		}
	}
}

// hideProgram covers each copy of a program. Call it after newMachine, which makes sure that mounts are private.
func hideProgram(t *testing.T, name string) {
	t.Helper()
	path, found := host.Program(name)
	if !found {
		return
	}
	must(t, unix.Mount(os.DevNull, path, "", unix.MS_BIND, ""))
	t.Cleanup(func() { must(t, unix.Unmount(path, 0)) })
	if next, _ := host.Program(name); next != path {
		hideProgram(t, name)
	}
}
