package kine

import (
	"context"
	"database/sql"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
)

// Export yields the newest value of each key. It omits kine's own rows, and keys with a lease
// (Events and the addresses of API servers), which would lose the lease and never expire.
func (d Database) Export(ctx context.Context, add func(etcd.Key) error) error {
	return use(string(d), "ro", func(db *sql.DB) error {
		rows, err := db.QueryContext(ctx, `SELECT name, value, CASE WHEN created THEN id ELSE create_revision END, id FROM kine
			WHERE id IN (SELECT MAX(id) FROM kine GROUP BY name) AND NOT deleted AND NOT lease AND substr(name, 1, 1) = '/' ORDER BY id`)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var k etcd.Key
			if err := rows.Scan(&k.Name, &k.Value, &k.Created, &k.Revision); err != nil {
				return err
			}
			if err := add(k); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// Files lists SQLite's auxiliary files, and then the database.
func (d Database) Files() []string {
	return []string{string(d) + "-journal", string(d) + "-wal", string(d) + "-shm", string(d)}
}
