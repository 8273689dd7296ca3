package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// FuzzRead varies the whole file.
func FuzzRead(f *testing.F) {
	sample, err := os.ReadFile("testdata/format-1.tar.zst")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Add(sample[:len(sample)/2])
	f.Add([]byte(ageMagic + "v1\n"))
	f.Fuzz(func(t *testing.T, file []byte) { checkRead(t, file) })
}

// FuzzReadEntries varies what the checksums of zstd and tar shield from FuzzRead:
// the manifest, and the name and type of the entries before the datastore.
func FuzzReadEntries(f *testing.F) {
	const secret = "hunter2"
	declare := func(name, content string, size int) string {
		return fmt.Sprintf(`{"name":%q,"size":%d,"sha256":"%x"},`, name, size, sha256.Sum256([]byte(content)))
	}
	manifest := func(files string) string {
		return `{"format":1,"created":"2026-01-01T00:00:00Z","files":[` + files + strings.TrimSuffix(declare(datastoreName, keys, len(keys)), ",") + "]}"
	}
	for _, name := range []string{"keys/ca.key", "../ca.key", "/ca.key", ".", manifestName, datastoreName} {
		file := declare(name, secret, len(secret))
		f.Add(manifest(file), name, byte(tar.TypeReg), false)
		f.Add(manifest(file+file), name, byte(tar.TypeReg), true)
	}
	f.Add(manifest(declare("link", "", len(secret))), "link", byte(tar.TypeSymlink), false)

	packer, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, manifest, name string, kind byte, twice bool) {
		var plain bytes.Buffer
		archive := tar.NewWriter(&plain)
		add := func(name string, kind byte, content string) {
			if archive.WriteHeader(&tar.Header{Name: name, Typeflag: kind, Size: int64(len(content))}) != nil {
				t.Skip("no tar can hold the entry")
			}
			// A link has a size but takes no content.
			if _, err := archive.Write([]byte(content)); err != nil && !errors.Is(err, tar.ErrWriteTooLong) {
				t.Fatal(err)
			}
		}
		add(manifestName, tar.TypeReg, manifest)
		if add(name, kind, secret); twice {
			add(name, kind, secret)
		}
		add(datastoreName, tar.TypeReg, keys)
		if err := archive.Close(); err != nil {
			t.Fatal(err)
		}
		if said := checkRead(t, packer.EncodeAll(plain.Bytes(), nil)); strings.Contains(said, secret) && !strings.Contains(manifest+name, secret) {
			t.Errorf("the error quotes a file: %s", said)
		}
	})
}

// checkRead checks that a file is refused with a problem, whose text it returns,
// or holds just what its manifest declares.
func checkRead(t *testing.T, file []byte) (refusal string) {
	t.Helper()
	var datastore bytes.Buffer
	c, err := Read(bytes.NewReader(file), nil, &datastore)
	if err != nil {
		p, ok := errors.AsType[*problem.Problem](err)
		if !ok || c.Files != nil {
			t.Fatalf("refused with %#v and %d files", err, len(c.Files))
		}
		return p.Message + p.Evidence
	}
	if len(c.Files)+1 != len(c.Manifest.Files) || len(c.Manifest.Files) > maxFiles {
		t.Errorf("got %d files and a datastore for %+v", len(c.Files), c.Manifest.Files)
	}
	for _, f := range c.Manifest.Files {
		content := c.Files[f.Name]
		if f.Name == datastoreName {
			content = datastore.Bytes()
		}
		if !filepath.IsLocal(f.Name) || f.Name == "." {
			t.Errorf("accepted %q, which is no file inside a folder", f.Name)
		}
		if int64(len(content)) != f.Size || fmt.Sprintf("%x", sha256.Sum256(content)) != f.SHA256 {
			t.Errorf("accepted %q for %+v", content, f)
		}
	}
	return ""
}
