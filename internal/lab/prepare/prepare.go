// Package prepare fills the lab's cache with programs, and with the bundles that
// kubetend makes of them. No image registry is needed.
package prepare

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/lab"
)

// Builder fills one cache.
type Builder struct {
	Cache lab.Cache
	// Checkout is kubetend's source, with bin/kubetend built.
	Checkout string
	// Progress is told of each piece of work as it starts.
	Progress func(what string)
}

// Extras are the parts that only long scenarios need.
type Extras struct {
	// Between is the bundles of [lab.Between].
	Between bool
	// Conformance is the files of [lab.Cache.Conformance].
	Conformance bool
	// VM is a virtual machine's disks.
	VM bool
}

// Run builds whatever is missing or was made from other inputs.
func (b Builder) Run(ctx context.Context, extras Extras) error {
	if err := os.MkdirAll(b.Cache.Path(), 0o755); err != nil {
		return err
	}
	lock := flock.New(b.Cache.Path("prepare.lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another 'lab prepare': %w", err)
	}
	defer lock.Close()
	if err := b.currentBundles(ctx, extras); err != nil {
		return err
	}
	for _, version := range lab.Versions() {
		if err := b.ownBundle(ctx, version, version, entry{}); err != nil {
			return err
		}
		if err := b.k3s(ctx, version); err != nil {
			return err
		}
		if err := b.k3sBundle(ctx, version); err != nil {
			return err
		}
	}
	if err := b.optional(ctx, "seaweedfs==4.18", b.Cache.S3Server()); err != nil {
		return err
	}
	if err := b.optional(ctx, "kubernetes-helm==4.2.0", b.Cache.Helm()); err != nil {
		return err
	}
	if err := b.released(ctx); err != nil {
		return err
	}
	if extras.Conformance {
		if err := b.conformance(ctx); err != nil {
			return err
		}
	}
	if extras.VM {
		return b.vm(ctx)
	}
	return nil
}

const keyFile = ".key"

// entry is one folder of the cache.
type entry struct {
	dir string
	// key stands for everything that the folder is made from.
	key string
}

func (e entry) file(name string) string { return filepath.Join(e.dir, name) }

// ensure fills the entry unless it is current. An entry is whole or absent:
// build works in another folder, which then takes its place.
func (b Builder) ensure(e entry, build func(dir string) error) error {
	if durable.Holds(e.file(keyFile), []byte(e.key), 0o644) {
		return nil
	}
	name := filepath.Base(e.dir)
	b.Progress(name)
	work := b.Cache.Path("unfinished")
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	if err := os.Mkdir(work, 0o755); err != nil {
		return err
	}
	if err := build(work); err != nil {
		return fmt.Errorf("prepare %s: %w", name, err)
	}
	if err := durable.SyncFS(work); err != nil {
		return err
	}
	if err := os.RemoveAll(e.dir); err != nil {
		return err
	}
	if err := durable.Rename(work, e.dir); err != nil {
		return err
	}
	return durable.WriteFile(e.file(keyFile), []byte(e.key), 0o644)
}

// digest returns a key for the content of some files.
func digest(paths ...string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		hash.Write(data)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// run returns a program's standard output. Its error quotes the other stream.
func run(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
