package etcd

import (
	"bytes"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// revisionSize is that of a key in etcd's database. A tombstone's has one byte more.
const revisionSize = 8 + 1 + 8

// checkDatabase reads all of a database, and returns its revision. etcdutl's status
// does the same, but holds the name of every key in memory.
func checkDatabase(path string) (revision int64, err error) {
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) (err error) {
		// Drain the channel: Check finishes only when all of its errors have been received.
		for fault := range tx.Check() {
			if err == nil {
				err = fmt.Errorf("its pages are damaged: %w", fault)
			}
		}
		if err != nil {
			return err
		}
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) (err error) {
			if bucket == nil {
				return fmt.Errorf("%q is not a bucket", name)
			}
			if bytes.Equal(name, schema.Key.Name()) {
				revision, err = checkKeys(bucket)
			}
			return err
		})
	})
	return revision, err
}

func checkKeys(bucket *bbolt.Bucket) (revision int64, err error) {
	var key mvccpb.KeyValue
	err = bucket.ForEach(func(at, value []byte) error {
		// BytesToRev would panic.
		if len(at) != revisionSize && len(at) != revisionSize+1 || at[8] != '_' || at[0]|at[9] >= 0x80 {
			return errors.New("a revision is damaged")
		}
		revision = mvcc.BytesToRev(at).Main
		if err := key.Unmarshal(value); err != nil {
			return fmt.Errorf("the key of revision %d is damaged: %w", revision, err)
		}
		return nil
	})
	return revision, err
}
