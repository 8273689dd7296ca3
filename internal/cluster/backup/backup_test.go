package backup

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

const keys = "the datastore's keys"

func add(t *testing.T, dir Dir, recipients ...string) (Entry, []byte) {
	t.Helper()
	e, errAdd := dir.Add(Contents{
		Manifest: Manifest{Created: time.Unix(1e9, 0), Reason: Manual, Node: "edge-01.site", Cluster: "abcdefghij"},
		Files:    map[string][]byte{"keys/ca.key": []byte("secret")},
	}, strings.NewReader(keys), recipients)
	data, errRead := os.ReadFile(dir.Path(e.Name))
	if err := errors.Join(errAdd, errRead); err != nil {
		t.Fatal(err)
	}
	return e, data
}

func codeOf(data []byte, identities ...age.Identity) problem.Code {
	_, err := Read(bytes.NewReader(data), identities, io.Discard)
	if p, ok := errors.AsType[*problem.Problem](err); ok {
		return p.Code
	}
	return ""
}

func TestABackupComesBackWhole(t *testing.T) {
	dir := Dir{durable.Host(), filepath.Join(t.TempDir(), "dir")}
	first, data := add(t, dir)
	second, _ := add(t, dir)
	var datastore strings.Builder
	c, err := Read(bytes.NewReader(data), nil, &datastore)
	if err != nil || datastore.String() != keys || string(c.Files["keys/ca.key"]) != "secret" {
		t.Errorf("read %+v and %q, %v", c, &datastore, err)
	}
	list, err := dir.List()
	if err != nil || len(list.Of("edge-01.site", "abcdefghij")) != 2 || list[0] != first || list[1] != second {
		t.Errorf("listed %+v, %v", list, err)
	}
	if info, err := os.Stat(dir.Path(first.Name)); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

// The sample has stand-ins for the keys and the datastore.
func TestReleasedFormatOpensWhole(t *testing.T) {
	sample, err := os.Open("testdata/format-1.tar.zst")
	if err != nil {
		t.Fatal(err)
	}
	defer sample.Close()
	var datastore strings.Builder
	c, err := Read(sample, nil, &datastore)
	m := c.Manifest
	if got := fmt.Sprint(m.Format, m.Created.Unix(), m.Revision, []string{string(m.Reason), m.Node, m.Cluster, m.Distribution, m.Version}); err != nil ||
		got != "1 1000000000 42 [manual n1 abcdefghijklmnop kubeadm v1.34.3]" || len(c.Files) != 3 || datastore.String() != keys {
		t.Errorf("read %s, %d files and %q, %v", got, len(c.Files), &datastore, err)
	}
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	for _, recipients := range [][]string{nil, {key.Recipient().String()}} {
		_, data := add(t, (Dir{durable.Host(), t.TempDir()}), recipients...)
		if code := codeOf(data, key); code != "" {
			t.Fatalf("a sound backup: %s", code)
		}
		for i := range data {
			altered := bytes.Clone(data)
			altered[i] ^= 0xff
			if codeOf(data[:i], key) == "" || codeOf(altered, key) == "" {
				t.Errorf("%d recipients: a cut or a change at byte %d of %d passes", len(recipients), i, len(data))
			}
		}
		if codeOf(append(data, 0), key) == "" {
			t.Errorf("%d recipients: an added byte passes", len(recipients))
		}
	}
}

func TestAnEncryptedBackupNeedsItsKey(t *testing.T) {
	key, errKey := age.GenerateX25519Identity()
	other, errOther := age.GenerateX25519Identity()
	if err := errors.Join(errKey, errOther); err != nil {
		t.Fatal(err)
	}
	e, data := add(t, (Dir{durable.Host(), t.TempDir()}), key.Recipient().String())
	if !e.Encrypted || codeOf(data) != CodeLocked || codeOf(data, other) != CodeLocked {
		t.Errorf("%+v opens without its key", e)
	}
}

func TestManifestsPastTheLimitsAreRefused(t *testing.T) {
	const datastore = `{"name": "datastore.db"}`
	for manifest, want := range map[string]problem.Code{
		`{"format": 2, "files": "changed"}`: CodeTooNew,
		`{"format": 1}`:                     CodeDamaged,
		`{"format": 1, "files": [{"name": "../x"}, ` + datastore + `]}`:                 CodeDamaged,
		`{"format": 1, "files": [{"name": "x", "size": 999999999}, ` + datastore + `]}`: CodeDamaged,
	} {
		var file bytes.Buffer
		packed, _ := zstd.NewWriter(&file)
		archive := tar.NewWriter(packed)
		err := archive.WriteHeader(&tar.Header{Name: manifestName, Size: int64(len(manifest))})
		_, errWrite := archive.Write([]byte(manifest))
		if err := errors.Join(err, errWrite, archive.Close(), packed.Close()); err != nil {
			t.Fatal(err)
		}
		_, err = Read(&file, nil, io.Discard)
		if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != want || want == CodeDamaged && !strings.Contains(p.Evidence, manifestName) {
			t.Errorf("%s: got %v, want %s", manifest, err, want)
		}
	}
}

func TestRetention(t *testing.T) {
	var list Entries
	for _, name := range []string{
		"n1-aaaaaaaa-20260101T000000Z-manual", "n1-aaaaaaaa-20260102T000000Z-manual",
		"n1-aaaaaaaa-20260101T000000Z-before-upgrade",
		"n1-aaaaaaaa-20260102T000000Z-scheduled", "n1-aaaaaaaa-20260103T000000Z-scheduled", "n1-aaaaaaaa-20990101T000000Z-scheduled",
		"n1-bbbbbbbb-20250101T000000Z-scheduled", "n2-aaaaaaaa-20250101T000000Z-scheduled",
	} {
		e, ok := ParseName(name + ".tar.zst")
		if !ok {
			t.Fatal(name)
		}
		list = list.Merge(Entries{e})
	}
	expired := list.Of("n1", "aaaaaaaaaaaaaaaa").Expired(1, time.Date(2026, 2, 1, 0, 0, 0, 0, time.UTC))
	if len(expired) != 1 || expired[0].Name != "n1-aaaaaaaa-20260102T000000Z-scheduled.tar.zst" {
		t.Errorf("expired: %+v", expired)
	}
}
