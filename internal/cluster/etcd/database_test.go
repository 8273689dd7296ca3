package etcd

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
)

func TestADatabaseIsJudgedAsEtcdutlDoes(t *testing.T) {
	ninth := string(mvcc.RevToBytes(mvcc.Revision{Main: 9}, mvcc.NewRevBytes()))
	for name, c := range map[string]struct{ at, value, fault string }{
		"a lifted revision": {at: ninth},
		"a tombstone":       {at: ninth + "t", value: "\x0a\x02/a"},
		"a short revision":  {at: ninth[:12], fault: "a revision is damaged"},
		"no separator":      {at: strings.ReplaceAll(ninth, "_", "-"), fault: "a revision is damaged"},
		"a torn value":      {at: ninth, value: "\x0a\x7f/a", fault: "revision 9 is damaged"},
	} {
		path := filepath.Join(t.TempDir(), "db")
		errImport := Import(path, func(add func(Key) error) error { return add(Key{"/a", []byte("b"), 7, 7}) })
		db, err := bbolt.Open(path, 0o600, nil)
		if err == nil {
			err = errors.Join(db.Update(func(tx *bbolt.Tx) error {
				return tx.Bucket(schema.Key.Name()).Put([]byte(c.at), []byte(c.value))
			}), db.Close())
		}
		if err := errors.Join(errImport, err); err != nil {
			t.Fatal(err)
		}
		revision, err := checkDatabase(path)
		theirs, errTheirs := snapshot.NewV3(zap.NewNop()).Status(path)
		if c.fault == "" && (err != nil || revision != 9 || theirs.Revision != 9) ||
			c.fault != "" && (err == nil || !strings.Contains(err.Error(), c.fault) || errTheirs == nil) {
			t.Errorf("%s: revision %d, %v; etcdutl has %d, %v", name, revision, err, theirs.Revision, errTheirs)
		}
	}
}

func TestAMissingDatabaseIsNotMade(t *testing.T) {
	if _, err := checkDatabase(filepath.Join(t.TempDir(), "db")); !errors.Is(err, os.ErrNotExist) {
		t.Error(err)
	}
}
