package bundle

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// FuzzUnpack varies the manifest and the first entry inside a sound tar, whose
// checksums stop most of FuzzRead's mutations. A bundle that passes must unpack
// into one folder, and be made again from there.
func FuzzUnpack(f *testing.F) {
	f.Add(string(world.Must(json.Marshal(sampleManifest()))), "kubelet", sampleContent["kubelet"])
	for _, c := range forgeries {
		forge(func(b *forgery) {
			if c.change(b); b.head == "" {
				b.head = string(world.Must(json.Marshal(b.Manifest)))
			}
			f.Add(b.head, b.entries[0].name, b.entries[0].content)
		})
	}

	f.Fuzz(func(t *testing.T, manifest, name, content string) {
		if tar.NewWriter(io.Discard).WriteHeader(header(name, 0)) != nil {
			t.Skip("no tar can hold the name")
		}
		path := save(t, forge(func(b *forgery) { b.head, b.entries[0] = manifest, entry{name: name, content: content} }))
		dir := t.TempDir()
		m, sources, err := unpack(t, path, dir)
		if err != nil {
			if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != CodeInvalid && p.Code != CodeTooNew {
				t.Errorf("refused with %#v", err)
			}
			return
		}
		if files := world.Must(os.ReadDir(dir)); len(files) != len(m.Files) || len(files) > maxFiles {
			t.Errorf("%d files are declared, and the folder holds %v", len(m.Files), files)
		}
		if err := Write(t.Context(), path, m, sources); err != nil {
			t.Fatalf("what was read cannot be written: %v", err)
		}
		if again, err := Verify(t.Context(), path); err != nil || !again.Equal(m) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}

// unpack trusts the names as a user of the package does, and returns the path of each component.
func unpack(t *testing.T, path, dir string) (Manifest, map[string]string, error) {
	t.Helper()
	r, err := Open(path)
	if err != nil {
		return Manifest{}, nil, err
	}
	defer r.Close()
	sources := map[string]string{}
	err = r.Each(t.Context(), func(f File, content io.Reader) error {
		target := filepath.Join(dir, f.Name)
		if filepath.Dir(target) != dir {
			t.Fatalf("%q leaves the folder", f.Name)
		}
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		sources[f.Component] = target
		return os.WriteFile(target, data, 0o600)
	})
	return r.Manifest, sources, err
}
