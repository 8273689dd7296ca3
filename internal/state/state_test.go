package state

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubetend/kubetend/internal/problem"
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
	store, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if st := store.Get(); st.Node.Stage != Member || st.Node.Config.Name != "n1" || st.Operation.Name != operation {
		t.Errorf("state = %+v", st)
	}
	if err := errors.Join(os.Remove(path), store.Update(func(*State) {})); err != nil {
		t.Fatal(err)
	}
	if saved, _ := os.ReadFile(path); string(saved) != string(sample) {
		t.Errorf("saved again as\n%s", saved)
	}
}

func TestAFileThatCannotBeTrustedIsNotAnEmptyNode(t *testing.T) {
	for content, want := range map[string]problem.Code{
		``:                              CodeDamaged,
		`{}`:                            CodeDamaged,
		`{"format": 1, "node": {"sta`:   CodeDamaged,
		`{"format": 1, "node": "text"}`: CodeDamaged,
		`{"format": 2, "node": "text"}`: CodeTooNew,
	} {
		path := filepath.Join(t.TempDir(), "state.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(path)
		if p, ok := errors.AsType[*problem.Problem](err); !ok || p.Code != want {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}
