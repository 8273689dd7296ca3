package scale

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/prometheus/procfs"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kine"
	"github.com/kubetend/kubetend/internal/config"
)

var size = flag.Int64("scale.bytes", 2e9, "how much data the streaming benchmarks move; they need three times that on disk")

// valueSize is that of a small Kubernetes object, so that a datastore has many keys.
const valueSize = 1800

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// peak runs a part as a benchmark, and reports the most heap and private memory that
// the process has had. The second includes SQLite's, which is not on the heap.
func peak(b *testing.B, name string, part func() error) {
	b.Run(name, func(b *testing.B) {
		self, err := procfs.Self()
		must(b, err)
		// As in the daemon.
		defer debug.SetGCPercent(debug.SetGCPercent(50))
		debug.FreeOSMemory()
		var heap, private uint64
		var wg sync.WaitGroup
		done := make(chan struct{})
		wg.Go(func() {
			sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			for ticks := time.Tick(5 * time.Millisecond); ; {
				status, err := self.NewStatus()
				if err != nil {
					b.Error(err)
					return
				}
				metrics.Read(sample)
				heap, private = max(heap, sample[0].Value.Uint64()), max(private, status.RssAnon)
				select {
				case <-done:
					return
				case <-ticks:
				}
			}
		})
		for err == nil && b.Loop() {
			err = part()
		}
		close(done)
		wg.Wait()
		must(b, err)
		b.ReportMetric(float64(heap)/1e6, "peak-heap-MB")
		b.ReportMetric(float64(private)/1e6, "peak-private-MB")
	})
}

// noise returns a file that cannot be compressed.
func noise(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "noise")
	file, err := os.Create(path)
	must(b, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), *size)
	must(b, errors.Join(err, file.Close()))
	return path
}

func BenchmarkBundle(b *testing.B) {
	images, path := noise(b), filepath.Join(b.TempDir(), "bundle.tar")
	sum, length, err := download.Measure(images)
	must(b, err)
	m := bundle.Manifest{
		Format: bundle.Format, Distribution: "kubeadm", Version: "v1.34.3", Arch: "amd64",
		Files: []bundle.File{{Component: bundle.ImagesComponent, Name: "images.tar", Size: length, SHA256: sum}},
	}
	peak(b, "write", func() error {
		return bundle.Write(b.Context(), path, m, map[string]string{bundle.ImagesComponent: images})
	})
	peak(b, "copy-in", func() error {
		r, err := bundle.Open(path)
		if err != nil {
			return err
		}
		defer r.Close()
		return r.Each(b.Context(), func(_ bundle.File, content io.Reader) error { return durable.WriteFrom(images, content, 0o600) })
	})
}

func BenchmarkBackup(b *testing.B) {
	dir := backup.Dir{Disk: durable.Host(), Name: b.TempDir()}
	datastore, err := os.Open(noise(b))
	must(b, err)
	defer datastore.Close()
	key, err := age.GenerateX25519Identity()
	must(b, err)
	m := backup.Manifest{Created: time.Now(), Reason: backup.Manual, Node: "n1", Cluster: "abcdefgh"}
	var made backup.Entry
	peak(b, "make", func() (err error) {
		made, err = dir.Add(backup.Contents{Manifest: m}, datastore, []string{key.Recipient().String()})
		return err
	})
	peak(b, "upload", func() error {
		var received int64
		server := httptest.NewServer(emptyBucket(&received))
		defer server.Close()
		var cfg config.Config
		cfg.Backup.Keep, cfg.Backup.S3 = 1, config.S3{URL: server.URL + "/backups", Region: "here", AccessKey: "a", SecretKey: "b"}
		bucket, err := backup.OpenBucket(cfg)
		if err != nil {
			return err
		}
		defer bucket.Close()
		if err = bucket.Sync(b.Context(), dir, m.Node, m.Cluster); err == nil && received < made.Size {
			return fmt.Errorf("the bucket got %d of %d bytes", received, made.Size)
		}
		return err
	})
	peak(b, "read", func() error {
		file, err := os.Open(dir.Path(made.Name))
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = backup.Read(file, []age.Identity{key}, io.Discard)
		return err
	})
}

// emptyBucket answers just enough of S3 to take an upload, which it only counts.
func emptyBucket(received *int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body) // A short body shows in the count.
		*received += n
		w.Header().Set("ETag", `"part"`)
		fmt.Fprint(w, "<Result><Bucket>backups</Bucket><UploadId>1</UploadId></Result>")
	}
}

// BenchmarkDatastore takes keys the whole way: out of SQLite, and into a member of etcd.
func BenchmarkDatastore(b *testing.B) {
	dir := b.TempDir()
	sqlite, snapshot := kine.Database(filepath.Join(dir, "state.db")), filepath.Join(dir, "snapshot")
	db, err := sql.Open("sqlite", "file:"+string(sqlite)+"?_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)")
	must(b, err)
	_, err = db.Exec(`CREATE TABLE kine (id INTEGER PRIMARY KEY, name, created, deleted, create_revision, lease, value);
		CREATE INDEX kine_name ON kine (name, id);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
		INSERT INTO kine SELECT i, printf('/registry/configmaps/%s/%09d', ?2, i), 1, 0, 0, 0, zeroblob(?3) FROM n`,
		*size/2048, strings.Repeat("namespace", 4), valueSize)
	must(b, errors.Join(err, db.Close()))

	peak(b, "sqlite-snapshot", func() error {
		_, err := sqlite.Snapshot(b.Context(), snapshot)
		return err
	})
	peak(b, "sqlite-to-etcd", func() error {
		return etcd.Import(snapshot, func(add func(etcd.Key) error) error { return sqlite.Export(b.Context(), add) })
	})
	must(b, os.Remove(string(sqlite)))
	peak(b, "etcd-restore", func() error {
		member := etcd.Access{DataDir: dir, PeerURL: "https://127.0.0.1:2380"}
		_, err := member.Rebuild(b.Context(), snapshot, "n1", "seed", etcd.EpochLift)
		return err
	})
}
