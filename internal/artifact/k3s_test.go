package artifact

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/release"
)

func TestK3sComesFromItsRelease(t *testing.T) {
	const image = "docker.io/rancher/mirrored-pause:3.6"
	sites := world.NewSites(t)
	cfg := world.NewWall(t).Config()
	cfg.Artifacts.Mirror = sites.URL
	for target, name := range map[string]string{"amd64": "k3s", "arm64": "k3s-arm64"} {
		images := filepath.Join(t.TempDir(), "images.tar")
		world.Save(images, map[string]v1.Image{image: world.Image(target, "pause")})
		sites.PublishK3s(release.DefaultK3s, target, map[string][]byte{
			name: world.Program(target, "k3s"), "k3s-airgap-images-" + target + ".tar": world.Must(os.ReadFile(images)),
		})
		_, m := create(t, BundleSpec{Version: release.DefaultK3s, Arch: target, Config: cfg})
		if len(m.Files) != 2 || m.Files[0].Name != name || m.Distribution != "k3s" || m.Images[0].Name != image {
			t.Errorf("%s: %+v", target, m)
		}
	}

	set, err := NewStore(t.TempDir()).Ensure(t.Context(), Request{Version: release.DefaultK3s, Transport: sites})
	if got, _ := os.ReadFile(set.K3s); err != nil || string(got) != string(world.Program(arch, "k3s")) {
		t.Errorf("%s holds %q: %v", set.K3s, got, err)
	}
}
