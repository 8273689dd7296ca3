// Package kine copies and rebuilds the SQLite database in which kine keeps Kubernetes's keys.
package kine

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/host"
)

// Database is the path of a kine database. Nothing else in its folder is of use without it.
type Database string

// Folder holds the database.
func (d Database) Folder() string { return filepath.Dir(string(d)) }

// rebuilt is outside the database's folder, because UseRebuilt moves that whole folder aside.
func (d Database) rebuilt() string { return filepath.Join(filepath.Dir(d.Folder()), ".rebuilt.db") }

// use opens a file that exists already.
func use(path, mode string, do func(*sql.DB) error) error {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=" + mode + "&_pragma=busy_timeout(30000)"}).String())
	if err == nil {
		err = errors.Join(do(db), db.Close())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Snapshot writes a consistent copy to path, whether or not kine runs, checks the
// copy, and returns its revision.
func (d Database) Snapshot(ctx context.Context, path string) (revision int64, err error) {
	// SQLite would create the file world-readable, but it accepts an existing empty file.
	if err := errors.Join(removeWithSidecars(path), os.WriteFile(path, nil, 0o600)); err != nil {
		return 0, err
	}
	err = use(string(d), "ro", func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, "VACUUM INTO ?", path)
		return err
	})
	if err != nil {
		return 0, err
	}
	err = use(path, "ro", func(db *sql.DB) error {
		if err := check(ctx, db); err != nil {
			return err
		}
		return db.QueryRowContext(ctx, "SELECT MAX(id) FROM kine").Scan(&revision)
	})
	return revision, err
}

var errDamaged = errors.New("it is damaged")

func check(ctx context.Context, db *sql.DB) error {
	var verdict string
	if err := db.QueryRowContext(ctx, "PRAGMA quick_check(1)").Scan(&verdict); err != nil || verdict == "ok" {
		return err
	}
	return fmt.Errorf("%w: %s", errDamaged, verdict)
}

// Damage says what is wrong with the database, or "". kine may be running.
func (d Database) Damage(ctx context.Context) (string, error) {
	err := use(string(d), "ro", func(db *sql.DB) error { return check(ctx, db) })
	refusal, ok := errors.AsType[*sqlite.Error](err)
	// The low byte is the primary code.
	if errors.Is(err, errDamaged) || ok && slices.Contains([]int{sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}, refusal.Code()&0xff) {
		return err.Error(), nil
	}
	return "", err
}

// Rebuild prepares a database from a snapshot, or else from d, and returns its revision. It adds
// lift to the revision and marks all earlier ones as compacted, so that clients list everything
// again.
func (d Database) Rebuild(ctx context.Context, snapshot, _, _ string, lift uint64) (revision int64, err error) {
	if err := durable.MkdirAll(filepath.Dir(d.rebuilt()), 0o700); err != nil {
		return 0, err
	}
	if revision, err = cmp.Or(Database(snapshot), d).Snapshot(ctx, d.rebuilt()); err != nil {
		return 0, err
	}
	lifted := revision + int64(lift)
	err = use(d.rebuilt(), "rw", func(db *sql.DB) error {
		// kine writes the same row for a revision that has no change.
		_, errGap := db.ExecContext(ctx, `INSERT INTO kine (id, name, created, deleted, create_revision, prev_revision, lease)
			VALUES (?, ?, 0, 1, 0, 0, 0)`, lifted, fmt.Sprint("gap-", lifted))
		_, errCompact := db.ExecContext(ctx, `UPDATE kine SET prev_revision = ? WHERE id = (SELECT MAX(id) FROM kine WHERE name = 'compact_rev_key')`, lifted)
		return errors.Join(errGap, errCompact)
	})
	if err != nil {
		return 0, err
	}
	return revision, durable.SyncFS(d.rebuilt())
}

// DropRebuilt removes what Rebuild prepared.
func (d Database) DropRebuilt() error { return removeWithSidecars(d.rebuilt()) }

// UseRebuilt moves the database's folder, including its WAL and any etcd data, into the folder
// aside. It then puts what Rebuild prepared in place.
func (d Database) UseRebuilt(aside string) error {
	if _, err := os.Stat(d.rebuilt()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := host.MoveAside(d.Folder(), filepath.Join(aside, d.Folder())); err != nil {
		return err
	}
	if err := durable.MkdirAll(d.Folder(), 0o700); err != nil {
		return err
	}
	// The folder may be a file system of its own.
	return host.MoveAside(d.rebuilt(), string(d))
}

func removeWithSidecars(path string) (err error) {
	for _, file := range Database(path).Files() {
		err = errors.Join(err, durable.Remove(file))
	}
	return err
}
