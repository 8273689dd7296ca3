package etcd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// batchSize bounds the values that an import holds in memory.
const batchSize = 2 << 20

// Key is a key to import from another store. No two keys have the same Revision.
type Key struct {
	Name              string
	Value             []byte
	Created, Revision int64
}

// Import writes a file that Rebuild accepts as a snapshot. Each key keeps its revision.
func Import(path string, each func(add func(Key) error) error) (err error) {
	if err := durable.Remove(path); err != nil {
		return err
	}
	// No sync is needed, as an interrupted import starts over.
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	var batch []Key
	size := 0
	flush := func() error {
		defer func() { batch, size = nil, 0 }()
		return db.Update(func(tx *bbolt.Tx) error { return store(tx, batch) })
	}
	err = each(func(k Key) error {
		if batch, size = append(batch, k), size+len(k.Name)+len(k.Value); size < batchSize {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return fmt.Errorf("copy the keys to %s: %w", path, err)
	}
	return nil
}

func store(tx *bbolt.Tx, keys []Key) error {
	for _, bucket := range schema.AllBuckets {
		if _, err := tx.CreateBucketIfNotExists(bucket.Name()); err != nil {
			return err
		}
	}
	for _, k := range keys {
		value, err := (&mvccpb.KeyValue{Key: []byte(k.Name), Value: k.Value, CreateRevision: k.Created, ModRevision: k.Revision, Version: 1}).Marshal()
		if err == nil {
			err = tx.Bucket(schema.Key.Name()).Put(mvcc.RevToBytes(mvcc.Revision{Main: k.Revision}, mvcc.NewRevBytes()), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Seed creates the first member's data, so that etcd never has to be allowed to create a cluster itself.
func (a Access) Seed(ctx context.Context, name, seed string) (err error) {
	empty := filepath.Join(a.DataDir, ".empty.db")
	defer func() { err = errors.Join(err, durable.Remove(empty)) }()
	if err := durable.MkdirAll(a.DataDir, 0o700); err != nil {
		return err
	}
	if err := Import(empty, func(func(Key) error) error { return nil }); err != nil {
		return err
	}
	if _, err := a.Rebuild(ctx, empty, name, seed, 0); err != nil {
		return err
	}
	return a.UseRebuilt(a.DataDir)
}
