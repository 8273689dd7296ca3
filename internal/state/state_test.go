package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// TestReleasedFormatOpensWhole saves a sample again: a field that is no longer
// read would be missing from the copy.
func TestReleasedFormatOpensWhole(t *testing.T) {
	for file, operation := range map[string]string{"format-1.json": "reconfigure", "format-1-upgrade.json": "upgrade"} {
		t.Run(file, func(t *testing.T) { saveAgain(t, file, operation) })
	}
}

func saveAgain(t *testing.T, file, operation string) {
	sample, err := os.ReadFile(filepath.Join("testdata", file))
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "state.json")
	if err := os.WriteFile(path, sample, 0o644); err != nil {
		t.Fatal(err)
	}
	store, err := Open(durable.Host(), path)
	if err != nil {
		t.Fatal(err)
	}
	if st := store.Get(); st.Node.Stage != Member || st.Node.Config.Name != "n1" || st.Operation.Name != operation {
		t.Errorf("state = %+v", st)
	}
	if err := errors.Join(os.Remove(path), store.Update(func(*State) {})); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(path)
	// The operation in it moves it to the current format.
	sample = bytes.Replace(sample, []byte(`"format": 1`), fmt.Append(nil, `"format": `, Format), 1)
	if overlaid, err := jsonpatch.MergePatch(saved, sample); err != nil || !jsonpatch.Equal(overlaid, saved) {
		t.Errorf("saved again as\n%s", saved)
	}
}

func TestAnEarlierFormatStaysUntilAnOperation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	if err := os.WriteFile(path, []byte(`{"format": 1}`), 0o600); err != nil {
		t.Fatal(err)
	}
	store, err := Open(durable.Host(), path)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		operation string
		format    int
	}{{"", 1}, {"update", Format}, {"", Format}} {
		if err := store.Update(func(s *State) { s.Operation.Name = c.operation }); err != nil || store.Get().Format != c.format {
			t.Errorf("with the operation %q, the format is %d: %v", c.operation, store.Get().Format, err)
		}
	}
}

func TestAFileThatCannotBeTrustedIsNotAnEmptyNode(t *testing.T) {
	for content, want := range map[string]problem.Code{
		``:                              CodeDamaged,
		`{}`:                            CodeDamaged,
		`{"format": 1, "node": {"sta`:   CodeDamaged,
		`{"format": 1, "node": "text"}`: CodeDamaged,
		`{"format": 9, "node": "text"}`: CodeTooNew,
	} {
		path := filepath.Join(t.TempDir(), "state.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(durable.Host(), path)
		if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != want {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func TestAChangeIsSavedThoughItsCopyIsNot(t *testing.T) {
	dir := t.TempDir()
	path, copied := filepath.Join(dir, "state.json"), filepath.Join(dir, "copy")
	store, err := Open(durable.Host(), path, copied)
	if err = errors.Join(err, os.MkdirAll(filepath.Join(copied, "in-the-way"), 0o700)); err != nil {
		t.Fatal(err)
	}
	if err := store.Update(func(s *State) { s.Node.Stage = Member }); err != nil || fmt.Sprint(store.Damaged()) != "["+copied+"]" {
		t.Errorf("got %v, with the damaged files %v", err, store.Damaged())
	}
}
