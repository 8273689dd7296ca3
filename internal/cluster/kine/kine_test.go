package kine

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a database of two revisions that are still only in its WAL.
func open(t *testing.T) Database {
	t.Helper()
	d := Database(filepath.Join(t.TempDir(), "a db?", "state.db"))
	must(t, os.Mkdir(d.Folder(), 0o700))
	db, err := sql.Open("sqlite", "file:"+strings.ReplaceAll(string(d), "?", "%3F")+"?_pragma=journal_mode(WAL)")
	must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec(`CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name, created, deleted, create_revision, prev_revision, lease, value);
		INSERT INTO kine (name) VALUES ('compact_rev_key'), ('/registry/a')`)
	must(t, err)
	return d
}

func TestRebuildLeavesNoSidecarAndLosesNothing(t *testing.T) {
	d, aside := open(t), t.TempDir()
	revision, err := d.Rebuild(t.Context(), "", "", "", 1000)
	must(t, err)
	for range 2 {
		must(t, d.UseRebuilt(aside))
	}
	files, _ := os.ReadDir(d.Folder())
	if _, err := os.Stat(filepath.Join(aside, string(d)+"-wal")); revision != 2 || len(files) != 1 || err != nil {
		t.Fatalf("revision %d, files %v, the old WAL: %v", revision, files, err)
	}
	var compacted, newest, keys int
	must(t, use(string(d), "ro", func(db *sql.DB) error {
		return db.QueryRow(`SELECT MAX(prev_revision), MAX(id), SUM(name = '/registry/a') FROM kine`).Scan(&compacted, &newest, &keys)
	}))
	if compacted != 1002 || newest != 1002 || keys != 1 {
		t.Errorf("compacted to %d of %d, with %d keys", compacted, newest, keys)
	}
}

func TestSnapshot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "snapshot")
	must(t, os.WriteFile(path, []byte("left by a power cut"), 0o644))
	_, err := open(t).Snapshot(t.Context(), path)
	must(t, err)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}

	junk := filepath.Join(t.TempDir(), "junk")
	must(t, os.WriteFile(junk, []byte(strings.Repeat("no database", 1000)), 0o600))
	for _, bad := range []string{junk, junk + "-missing"} {
		if _, err := Database(bad).Snapshot(t.Context(), path); err == nil {
			t.Errorf("%s passes", bad)
		}
	}
}

func TestExportHasTheNewestOfWhatLasts(t *testing.T) {
	d := open(t)
	must(t, use(string(d), "rw", func(db *sql.DB) error {
		_, err := db.Exec(`INSERT INTO kine (name, created, deleted, create_revision, lease, value) VALUES
			('/registry/a', 0, 0, 2, 0, 'new'), ('/registry/gone', 1, 0, 0, 0, 'x'), ('/registry/gone', 0, 1, 4, 0, 'x'),
			('/registry/masterleases/192.0.2.1', 1, 0, 0, 15, 'x'), ('gap-7', 0, 1, 0, 0, NULL), ('/bootstrap/b', 1, 0, 0, 0, 'keys')`)
		return err
	}))
	var got []string
	must(t, d.Export(t.Context(), func(k etcd.Key) error {
		got = append(got, fmt.Sprintf("%s=%s %d-%d", k.Name, k.Value, k.Created, k.Revision))
		return nil
	}))
	if want := "/registry/a=new 2-3, /bootstrap/b=keys 8-8"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
