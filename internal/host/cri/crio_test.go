package cri

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/ocitar"
)

// The loaders are scripts here: this checks only what they are given.
func TestLoadIntoCRIO(t *testing.T) {
	m := newMachine(t)
	if !notInstalled("skopeo") || !notInstalled("podman") {
		t.Skip("needs a host without skopeo and podman")
	}
	archive, err := ocitar.Open(standardArchive(t).Archive)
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
		if got := strings.TrimSpace(read(t, "/opt/args")); got != loader.args || exists(crioStagedImage) {
			t.Errorf("%s got %q; the staged file is left: %t", loader.name, got, exists(crioStagedImage))
		}
	}
}
