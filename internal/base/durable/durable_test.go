package durable_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kubetend/kubetend/internal/base/durable"
)

func namesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// midWrite is an empty source that runs while the draft exists.
type midWrite func()

func (m midWrite) Read([]byte) (int, error) {
	m()
	return 0, io.EOF
}

func TestRemoveDrafts(t *testing.T) {
	elsewhere, dir := t.TempDir(), t.TempDir()
	var drafts []string
	if err := durable.WriteFrom(filepath.Join(elsewhere, "state"), midWrite(func() { drafts = namesIn(t, elsewhere) }), 0o600); err != nil {
		t.Fatal(err)
	}
	if len(drafts) != 1 {
		t.Fatalf("a write has the drafts %q, want one", drafts)
	}
	others := []string{".123", ".other123", ".state", ".state.swp", ".state1.bak", "state", "state123"}
	for _, name := range slices.Concat(drafts, others) {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Mkdir(filepath.Join(dir, ".state2"), 0o700); err != nil {
		t.Fatal(err)
	}

	if err := durable.RemoveDrafts(dir, "state"); err != nil {
		t.Fatal(err)
	}
	want := slices.Concat(others, []string{".state2"})
	slices.Sort(want)
	if got := namesIn(t, dir); !slices.Equal(got, want) {
		t.Errorf("%q are left, want %q", got, want)
	}
	if err := durable.RemoveDrafts(filepath.Join(dir, "missing"), "state"); err != nil {
		t.Errorf("in a missing folder: %v", err)
	}
}
