package imagestore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"
)

// This file reads containerd's own databases, which it cannot be asked about once they are damaged.

// The files in containerd's root folder.
const (
	MetadataFile  = "io.containerd.metadata.v1.bolt/meta.db"
	SnapshotsFile = overlayDir + "/metadata.db"
	overlayDir    = "io.containerd.snapshotter.v1.overlayfs"
)

// Check reads copies of the two databases in full, and compares them with each other and with the
// folders in root. It returns the folders of layers that are gone, by chain ID. A damaged page can crash it,
// so it first says which file it is reading.
func Check(root, copies string, reading func(file string)) (lost map[string]string, err error) {
	metadata, snapshots := filepath.Join(copies, filepath.Base(MetadataFile)), filepath.Join(copies, filepath.Base(SnapshotsFile))
	reading(filepath.Join(root, MetadataFile))
	layers := map[string]string{} // the snapshotter's key by chain ID
	err = view(metadata, func(tx *bbolt.Tx) error {
		each(bucket(tx, "v1", namespace, "snapshots", "overlayfs"), func(key string, snapshot *bbolt.Bucket) {
			if strings.HasPrefix(key, "sha256:") {
				layers[key] = string(snapshot.Get([]byte("name")))
			}
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	reading(filepath.Join(root, SnapshotsFile))
	ids := map[string]uint64{}
	err = view(snapshots, func(tx *bbolt.Tx) error {
		each(bucket(tx, "v1", "snapshots"), func(key string, snapshot *bbolt.Bucket) { ids[key], _ = binary.Uvarint(snapshot.Get([]byte("id"))) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	lost = map[string]string{}
	for chainID, key := range layers {
		id, known := ids[key]
		if !known {
			return nil, errors.New("it lacks layers that containerd lists")
		}
		dir := filepath.Join(root, overlayDir, "snapshots", strconv.FormatUint(id, 10), "fs")
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			lost[chainID] = dir
		}
	}
	return lost, nil
}

// view checks the copy of a database, and then calls read. containerd takes an empty file for a new database.
func view(path string, read func(*bbolt.Tx) error) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) (err error) {
		// Check finishes only when all of its errors have been received.
		for fault := range tx.Check() {
			err = cmp.Or(err, fault)
		}
		if err != nil {
			return err
		}
		return read(tx)
	})
}

func bucket(tx *bbolt.Tx, path ...string) *bbolt.Bucket {
	b := tx.Bucket([]byte(path[0]))
	for _, name := range path[1:] {
		if b != nil {
			b = b.Bucket([]byte(name))
		}
	}
	return b
}

func each(parent *bbolt.Bucket, visit func(key string, child *bbolt.Bucket)) {
	if parent != nil {
		_ = parent.ForEachBucket(func(key []byte) error { visit(string(key), parent.Bucket(key)); return nil })
	}
}
