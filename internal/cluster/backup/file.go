// Package backup writes and reads backups, and keeps them on the host and in a
// bucket. A backup is a tar, compressed with zstd and perhaps encrypted with
// age: a manifest first, then the files that it declares, the datastore last.
package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
)

// Format is the number of the format that this package writes, and the newest
// that it reads.
const Format = 1

const (
	manifestName  = "kubetend-backup.json"
	datastoreName = "datastore.db"

	maxFiles         = 512
	maxSmallFiles    = 32 << 20 // together, as they are held in memory
	maxDatastoreSize = 64 << 30
	maxWindow        = 64 << 20
)

// Manifest says what a backup holds.
type Manifest struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Reason  Reason    `json:"reason"`
	Node    string    `json:"node"`
	Cluster string    `json:"cluster"`
	// Distribution and Version are those of the control plane.
	Distribution string `json:"distribution"`
	Version      string `json:"version"`
	// Revision is that of the datastore.
	Revision int64  `json:"revision"`
	Files    []File `json:"files"`
}

// File is one file of a backup.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Contents are all of a backup but its datastore.
type Contents struct {
	Manifest Manifest          `json:"manifest"`
	Files    map[string][]byte `json:"files"`
}

func write(w io.Writer, c Contents, datastore io.ReadSeeker, recipients []age.Recipient) (err error) {
	if len(recipients) > 0 {
		var sealed io.WriteCloser
		if sealed, err = age.Encrypt(w, recipients...); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sealed.Close()) }()
		w = sealed
	}
	// Compress on one thread, to leave the other CPUs to the cluster.
	packed, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(packed)
	return errors.Join(writeFiles(archive, c, datastore), archive.Close(), packed.Close())
}

func writeFiles(archive *tar.Writer, c Contents, datastore io.ReadSeeker) error {
	m := c.Manifest
	m.Format, m.Files = Format, nil
	for _, name := range slices.Sorted(maps.Keys(c.Files)) {
		sum := sha256.Sum256(c.Files[name])
		m.Files = append(m.Files, File{name, int64(len(c.Files[name])), hex.EncodeToString(sum[:])})
	}
	sum := sha256.New()
	size, err := io.Copy(sum, datastore)
	if err != nil {
		return err
	}
	m.Files = append(m.Files, File{datastoreName, size, hex.EncodeToString(sum.Sum(nil))})
	manifest, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if _, err := datastore.Seek(0, io.SeekStart); err != nil {
		return err
	}

	for _, f := range append([]File{{Name: manifestName, Size: int64(len(manifest))}}, m.Files...) {
		var content io.Reader = bytes.NewReader(c.Files[f.Name])
		switch f.Name {
		case manifestName:
			content = bytes.NewReader(manifest)
		case datastoreName:
			content = datastore
		}
		err := archive.WriteHeader(&tar.Header{Name: f.Name, Size: f.Size, Mode: 0o600, ModTime: m.Created})
		if err == nil {
			_, err = io.Copy(archive, content)
		}
		if err != nil {
			return fmt.Errorf("add %s: %w", f.Name, err)
		}
	}
	return nil
}
