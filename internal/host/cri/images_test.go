package cri

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const appImage = "registry.test/app:1"

func base() file  { return file{"base", "shared by all"} }
func app() file   { return file{"app", "the application"} }
func pause() file { return file{"pause", "the sandbox"} }

func standardArchive(tb testing.TB) Images {
	tb.Helper()
	return archiveOf(tb, map[string]v1.Image{pauseImage: newImage(tb, base(), pause()), appImage: newImage(tb, base(), app())})
}

// pullAsUser pulls as kubelet does for a pod.
func (m *machine) pullAsUser(name string) {
	m.tb.Helper()
	_, err := m.images.PullImage(m.ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	must(m.tb, err)
}

func TestImport(t *testing.T) {
	m := newMachine(t)
	m.start()
	want := standardArchive(t)
	var work []string
	want.Progress = func(message string) { work = append(work, message) }
	ensure := func(expected ...string) {
		t.Helper()
		work = nil
		must(t, m.EnsureImages(m.ctx, want))
		if slices.Sort(work); !slices.Equal(work, expected) {
			t.Fatalf("work = %q, want %q", work, expected)
		}
	}

	ensure("importing "+appImage, "importing "+pauseImage)
	missing, err := m.Missing(m.ctx, []string{appImage, "registry.test/other:1", pauseImage})
	must(t, err)
	if !slices.Equal(missing, []string{"registry.test/other:1"}) {
		t.Errorf("missing = %q", missing)
	}
	if pins := m.pins(); !pins[appImage] || !pins[pauseImage] {
		t.Errorf("pins = %v", pins)
	}

	// Removing an image collects garbage, which must spare the other one.
	_, err = m.images.RemoveImage(m.ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: appImage}})
	must(t, err)
	must(t, m.holds(pauseImage, base(), pause()))
	ensure("importing " + appImage)
	must(t, m.holds(appImage, base(), app()))

	rebuilt := file{"app", "built again"}
	want.Archive = archiveOf(t, map[string]v1.Image{pauseImage: newImage(t, base(), pause()), appImage: newImage(t, rebuilt)}).Archive
	ensure("importing " + appImage)
	must(t, m.holds(appImage, rebuilt))
}

func TestEnsureImagesOnlyReadsWhenAllIsThere(t *testing.T) {
	m := newMachine(t)
	m.start()
	want := standardArchive(t)
	want.Required = []string{serve(t, registryOf(t, map[string]v1.Image{"pulled:1": newImage(t, app())})) + "/pulled:1"}
	must(t, m.EnsureImages(m.ctx, want))

	must(t, m.watched(func(method string) { t.Errorf("called %s", method) }).EnsureImages(m.ctx, want))
}

func TestHostsOwnSandboxImage(t *testing.T) {
	m := newMachine(t)
	const own = "registry.test/pause:3.6"
	m.startAsHost(`plugins."io.containerd.grpc.v1.cri".sandbox_image = "` + own + `"`)
	must(t, await(m.ctx, time.Minute, m.Healthy))

	must(t, m.EnsureImages(m.ctx, standardArchive(t)))
	must(t, m.holds(own, pause()))

	must(t, m.Unpin(m.ctx))
	if left := m.pins(); len(left) > 0 {
		t.Errorf("Unpin left %v", left)
	}
}

func TestUnpinLeavesWhatWasThere(t *testing.T) {
	m := newMachine(t)
	m.start()
	mine := file{"mine", "the user's"}
	server := serve(t, registryOf(t, map[string]v1.Image{
		"required:1": newImage(t, base(), mine),
		"same:1":     newImage(t, base(), app()),
		"pulled:1":   newImage(t, mine),
	}))
	m.pullAsUser(server + "/required:1")
	m.pullAsUser(server + "/same:1")
	before := m.pins()

	want := standardArchive(t)
	want.Required = []string{server + "/required:1", server + "/pulled:1"}
	must(t, m.EnsureImages(m.ctx, want))
	if pins := m.pins(); !pins[server+"/required:1"] || !pins[server+"/pulled:1"] || pins[server+"/same:1"] {
		t.Errorf("pins = %v", pins)
	}

	must(t, m.Unpin(m.ctx))
	if after := m.pins(); !maps.Equal(after, before) {
		t.Errorf("images after = %v, want %v", after, before)
	}
	must(t, m.holds(server+"/required:1", base(), mine))
	must(t, m.holds(server+"/same:1", base(), app()))
}

func TestBadArchives(t *testing.T) {
	m := newMachine(t)
	m.start()
	edited := func(edit func(string) string) Images {
		want := archiveOf(t, map[string]v1.Image{appImage: newImage(t, app())})
		write(t, want.Archive, edit(read(t, want.Archive)))
		return want
	}
	foreign, err := mutate.ConfigFile(newImage(t), &v1.ConfigFile{OS: "linux", Architecture: "mips"})
	must(t, err)
	absent := standardArchive(t)
	absent.Archived = []string{"registry.test/absent:1"}

	for evidence, want := range map[string]Images{
		"unexpected commit digest": edited(func(s string) string { return strings.Replace(s, app().content, strings.ToUpper(app().content), 1) }),
		"unexpected EOF":           edited(func(s string) string { start, _, _ := strings.Cut(s, app().content); return start }),
		"built for linux/mips":     archiveOf(t, map[string]v1.Image{appImage: foreign}),
		"does not hold it":         absent,
	} {
		if p := wantProblem(t, m.EnsureImages(m.ctx, want), CodeImageImport); !strings.Contains(p.Evidence, evidence) {
			t.Errorf("evidence = %q, want %q in it", p.Evidence, evidence)
		}
		if left := m.pins(); len(left) > 0 {
			t.Errorf("%s: left %v", evidence, left)
		}
	}
}

// BenchmarkImport imports seven images of 64 MiB onto the disk of the temporary folder.
func BenchmarkImport(b *testing.B) {
	const count, size = 7, 64 << 20
	m := newMachine(b)
	must(b, os.Symlink(b.TempDir(), containerdRoot))
	b.Cleanup(m.kill)
	m.settings.SandboxImage = "registry.test/image:0"
	m.start()
	byName := make(map[string]v1.Image)
	for i := range count {
		content := make([]byte, size)
		rand.Read(content)
		byName[fmt.Sprint("registry.test/image:", i)] = newImage(b, base(), file{"program", string(content)})
	}
	want := archiveOf(b, byName)
	b.SetBytes(count * size)
	for b.Loop() {
		must(b, m.EnsureImages(m.ctx, want))
		b.StopTimer()
		must(b, m.Unpin(m.ctx))
		b.StartTimer()
	}
}
