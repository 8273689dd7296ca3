package config

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the golden files and the manual's table of keys")

const head = "apiVersion: kubetend/v1\nkind: NodeConfig\n"

func testLoader() Loader {
	return Loader{Checks: []string{"swap", "port-in-use"}, Catalog: []CatalogEntry{
		{Name: "net", CNI: CNINone, Files: []string{"net.yaml"}},
		{Name: "disks", After: []string{"net"}, Options: []string{"disk", "storageClasses", "hostDevices", "importProxy"}, Files: []string{"disks.yaml"}},
		{Name: "vip", Options: []string{"range", "apiAddress", "interface"}, Needs: []string{"range", "apiAddress"}},
	}}
}

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := testLoader().Parse("node.yaml", []byte(text), "")
	if err != nil {
		t.Fatalf("parse:\n%s\n%v", text, err)
	}
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, file, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(file), 0o700))
	must(t, os.WriteFile(file, []byte(text), 0o600))
}

// configDir writes files into a new folder, and returns the main file's path
// and the drop-in folder's.
func configDir(t *testing.T, files map[string]string) (file, dropInDir string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		writeFile(t, filepath.Join(dir, name), text)
	}
	return filepath.Join(dir, "node.yaml"), filepath.Join(dir, "node.yaml.d")
}

func wantSame(t *testing.T, got, want Config) {
	t.Helper()
	if got.Digest() != want.Digest() {
		t.Errorf("got  %s\nwant %s", encode(got), encode(want))
	}
}

// wantFault checks that err is exactly one fault, which holds part.
func wantFault(t *testing.T, err error, part string) {
	t.Helper()
	if faults, _ := errors.AsType[Faults](err); len(faults) != 1 || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v\nwant one fault with %q", err, part)
	}
}

func wantGolden(t *testing.T, file, got string) {
	t.Helper()
	if *update {
		writeFile(t, file, got)
	}
	want, err := os.ReadFile(file)
	must(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s is out of date; run go test ./internal/config -update (-want +got):\n%s", file, diff)
	}
}

func TestMain(m *testing.M) {
	// The same runs each time; -rapid.seed on the command line still wins.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
