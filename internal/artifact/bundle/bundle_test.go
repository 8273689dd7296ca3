package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
)

const samplePath = "testdata/format1.tar"

var sampleContent = map[string]string{"kubelet": "a program\n", "runc": "another\n", ImagesComponent: "some images\n"}

func sampleManifest() Manifest {
	file := func(component, version, name string) File {
		content := sampleContent[component]
		return File{Component: component, Version: version, Name: name, Size: int64(len(content)), SHA256: sum([]byte(content))}
	}
	return Manifest{
		Format: 1, Distribution: "kubeadm", Version: "v1.34.3", Arch: "amd64",
		Files:  []File{file("kubelet", "v1.34.3", "kubelet"), file("runc", "", "runc.amd64"), file(ImagesComponent, "", "images.tar")},
		Images: []Image{{Name: "registry.k8s.io/pause:3.10", Digest: "sha256:" + sum(nil)}},
	}
}

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func save(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	world.Must(0, os.WriteFile(path, data, 0o644))
	return path
}

func sampleSources(t *testing.T) map[string]string {
	sources := map[string]string{}
	for component, content := range sampleContent {
		sources[component] = save(t, []byte(content))
	}
	return sources
}

// The sample is a released bundle: never make it anew.
func TestReadsFormat1(t *testing.T) {
	r, err := Open(samplePath)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if !r.Manifest.Equal(sampleManifest()) {
		t.Errorf("manifest = %+v", r.Manifest)
	}
	seen := 0
	err = r.Each(t.Context(), func(f File, content io.Reader) error {
		seen++
		data, err := io.ReadAll(content)
		if string(data) != sampleContent[f.Component] {
			t.Errorf("%s holds %q", f.Name, data)
		}
		return err
	})
	if err != nil || seen != len(sampleContent) {
		t.Errorf("saw %d files, error %v", seen, err)
	}
}

func TestWriteIsReproducible(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.tar")
	if err := Write(t.Context(), path, sampleManifest(), sampleSources(t)); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(world.Must(os.ReadFile(path)), world.Must(os.ReadFile(samplePath))) {
		t.Error("the bundle differs from the sample")
	}
}

func TestFailedWriteKeepsTheOldBundle(t *testing.T) {
	path := save(t, []byte("old"))
	sources := sampleSources(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Write(cancelled, path, sampleManifest(), sources); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled write: %v", err)
	}
	sources["runc"] = save(t, []byte("changed\n"))
	world.WantError(t, Write(t.Context(), path, sampleManifest(), sources), "runc.amd64 has SHA-256")

	if got := world.Must(os.ReadFile(path)); string(got) != "old" {
		t.Errorf("the file holds %q", got)
	}
	if entries := world.Must(os.ReadDir(filepath.Dir(path))); len(entries) != 1 {
		t.Errorf("left behind: %v", entries)
	}
}

type entry struct {
	name, content string
	link          bool
}

// forgery is the sample, open to changes that Write would refuse.
type forgery struct {
	Manifest

	head    string // replaces the manifest
	entries []entry
}

func forge(change func(*forgery)) []byte {
	f := forgery{Manifest: sampleManifest()}
	for _, file := range f.Files {
		f.entries = append(f.entries, entry{name: file.Name, content: sampleContent[file.Component]})
	}
	change(&f)
	if f.head == "" {
		f.head = string(world.Must(json.Marshal(f.Manifest)))
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, e := range append([]entry{{name: manifestName, content: f.head}}, f.entries...) {
		h := header(e.name, int64(len(e.content)))
		if e.link {
			h.Typeflag, h.Linkname = tar.TypeSymlink, "elsewhere"
		}
		world.Must(0, archive.WriteHeader(h))
		world.Must(archive.Write([]byte(e.content)))
	}
	world.Must(0, archive.Close())
	return out.Bytes()
}

var forgeries = map[string]struct {
	change func(*forgery)
	want   string
}{
	"newer format":      {func(f *forgery) { f.head = `{"format":2,"files":"otherwise"}` }, "format 2, and this kubetend reads up to format 1"},
	"no format":         {func(f *forgery) { f.Format = 0 }, "no format number"},
	"deep manifest":     {func(f *forgery) { f.head = strings.Repeat("[", 10_001) }, "max depth"},
	"name leaves":       {func(f *forgery) { f.Files[0].Name, f.entries[0].name = "../kubelet", "../kubelet" }, "with no folder"},
	"version leaves":    {func(f *forgery) { f.Version = ".." }, "with no folder"},
	"digest leaves":     {func(f *forgery) { f.Files[0].SHA256 = "../x" }, "64 hexadecimal digits"},
	"entry leaves":      {func(f *forgery) { f.entries[0].name = "../kubelet" }, `"../kubelet" stands where`},
	"link":              {func(f *forgery) { f.entries[0] = entry{name: "kubelet", link: true} }, "kubelet is a link"},
	"outgrown":          {func(f *forgery) { f.entries[0].content += "more" }, "14 bytes, but 10 are declared"},
	"shrunk":            {func(f *forgery) { f.entries[0].content = "a" }, "1 bytes, but 10 are declared"},
	"wrong digest":      {func(f *forgery) { f.entries[0].content = "A program\n" }, "kubelet has SHA-256"},
	"undeclared entry":  {func(f *forgery) { f.entries = append(f.entries, entry{name: "extra"}) }, `"extra" is not in its manifest`},
	"missing entry":     {func(f *forgery) { f.entries = f.entries[:2] }, "cut short before images.tar"},
	"declared twice":    {func(f *forgery) { f.Files = append(f.Files, f.Files[0]) }, "declared twice"},
	"huge file":         {func(f *forgery) { f.Files[0].Size = 1 << 50 }, "1 TiB"},
	"too many files":    {func(f *forgery) { f.Files = make([]File, 65) }, "limit of 64"},
	"option as image":   {func(f *forgery) { f.Images[0].Name = "--all" }, "not an image name"},
	"images in no file": {func(f *forgery) { f.Files = f.Files[:2] }, "no file holds them"},
}

func TestRefusals(t *testing.T) {
	if _, err := Verify(t.Context(), save(t, forge(func(*forgery) {}))); err != nil {
		t.Fatalf("unchanged: %v", err)
	}
	for name, c := range forgeries {
		t.Run(name, func(t *testing.T) {
			_, err := Verify(t.Context(), save(t, forge(c.change)))
			code := CodeInvalid
			if name == "newer format" {
				code = CodeTooNew
			}
			world.WantError(t, err, c.want, string(code))
		})
	}
}

func TestInspectExplainsWhatIsNoBundle(t *testing.T) {
	huge := forge(func(f *forgery) { f.head = strings.Repeat(" ", maxManifestSize+1) })
	for path, want := range map[string]string{
		filepath.Join(t.TempDir(), "gone"): string(CodeMissing),
		t.TempDir():                        "not a regular file",
		save(t, nil):                       "not an uncompressed tar",
		save(t, world.Layer("other")):      `first entry is "other"`,
		save(t, huge[:512]):                "limit of 1 MiB", // refused by its header alone
	} {
		_, err := Inspect(path)
		world.WantError(t, err, path, want)
	}
}

func TestEveryTruncationIsNoticed(t *testing.T) {
	whole := world.Must(os.ReadFile(samplePath))
	end := bytes.LastIndex(whole, []byte(sampleContent[ImagesComponent])) + len(sampleContent[ImagesComponent])
	path := save(t, whole)
	for size := end - 1; size >= 0; size-- {
		world.Must(0, os.Truncate(path, int64(size)))
		if _, err := Verify(t.Context(), path); err == nil {
			t.Fatalf("accepted the first %d bytes", size)
		}
		if _, err := Inspect(path); err == nil {
			t.Fatalf("a glance accepted the first %d bytes", size)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(world.Must(os.ReadFile(samplePath)))
	for _, c := range forgeries {
		f.Add(forge(c.change))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := &Reader{archive: tar.NewReader(bytes.NewReader(data))}
		var err error
		if r.Manifest, err = readManifest(r.archive); err != nil {
			return
		}
		_ = r.Each(t.Context(), func(file File, content io.Reader) error {
			for _, name := range []string{file.Name, file.SHA256, r.Manifest.Version} {
				if !filepath.IsLocal(name) || filepath.Base(name) != name {
					t.Errorf("accepted the name %q", name)
				}
			}
			got, err := io.ReadAll(io.LimitReader(content, int64(len(data))))
			if err == nil && len(got) < len(data) && (int64(len(got)) != file.Size || sum(got) != file.SHA256) {
				t.Errorf("accepted content that differs from %+v", file)
			}
			return err
		})
	})
}
