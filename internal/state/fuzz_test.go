package state

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

var secretKey = regexp.MustCompile(`"(token|password|secretKey)":\s*"`)

// FuzzOpen checks that a file is either refused and left alone, or can be saved
// and opened again without loss.
func FuzzOpen(f *testing.F) {
	for _, name := range []string{"format-1.json", "format-1-upgrade.json"} {
		sample, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(sample)
		f.Add(sample[:len(sample)/2])
	}
	for _, text := range []string{
		`null`, `{"format":9}`,
		`{"format":1,"intent":{"token":"a","before":{"token":"b","before":null}}}`,
		`{"format":1,"intent":{"token":"a\q"}}`,
		`{"format":1,"repairs":{"a":["2026-01-01T00:00:00+23:00"]},"operation":{"keys":{"a":"YQ=="}}}`,
		`{"format":1,"saved":{"time":"2026-01-01T00:00:00+24:00"}}`,
		`{"format":1,"node":{"addresses":["fe80::1%a",""],"config":{"documents":null,"labels":{}}}}`,
	} {
		f.Add([]byte(text))
	}

	f.Fuzz(func(t *testing.T, data []byte) {
		// It is put in only now, so that no mutation can move it to another key.
		const secret = "hunter2"
		if bytes.Contains(data, []byte(secret)) {
			t.Skip()
		}
		data = secretKey.ReplaceAll(data, []byte("${0}"+secret))
		path := filepath.Join(t.TempDir(), "state.json")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}

		store, err := Open(durable.Host(), path)
		if !bytes.Equal(contentOf(t, path), data) {
			t.Error("opening changed the file")
		}
		if err != nil {
			p, ok := errors.AsType[*problem.Problem](err)
			if !ok || p.Code != CodeDamaged && p.Code != CodeTooNew || strings.Contains(p.Message+p.Evidence, secret) {
				t.Errorf("refused with %#v", err)
			}
			return
		}
		checkSurvivesSave(t, path, store)
		if files, err := os.ReadDir(filepath.Dir(path)); err != nil || len(files) != 1 {
			t.Errorf("the folder holds %v, %v", files, err)
		}
	})
}

func checkSurvivesSave(t *testing.T, path string, before *Store) {
	t.Helper()
	if err := before.Update(func(*State) {}); err != nil {
		t.Fatalf("what opens cannot be saved: %v", err)
	}
	after, err := Open(durable.Host(), path)
	if err != nil {
		t.Fatalf("what was saved does not open: %v", err)
	}
	if diff := cmp.Diff(before.Get(), after.Get(), sameMeaning); diff != "" {
		t.Fatalf("saving changed the state (-before +after):\n%s", diff)
	}
}

var sameMeaning = cmp.Options{cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})}

func contentOf(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
