package artifact

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/problem"
)

const downloadSuffix = ".download"

type installer struct {
	Request

	copied *bundleCopy
}

// ensure installs components in dir and returns the folder of their programs.
func (in installer) ensure(ctx context.Context, dir string, components []component) (string, error) {
	for _, c := range components {
		if err := in.ensureOne(ctx, slot{c, dir}); err != nil {
			return "", err
		}
	}
	// All is installed, so no download is of further use, whole or partial.
	return slot{dir: dir}.bin(), sweep(dir, func(name string) bool { return strings.Contains(name, downloadSuffix) })
}

func (in installer) ensureOne(ctx context.Context, s slot) error {
	have := readRecord[receipt](s.receiptPath())
	usable := s.damaged(false) == nil && checkPin(in.Digests, have.Name, have.SHA256) == nil

	f, bundled := in.copied.Manifest.File(s.name)
	bundled = bundled && in.copied.has(f) && checkPin(in.Digests, f.Name, f.SHA256) == nil
	switch {
	case usable && (!bundled || f.SHA256 == have.SHA256):
		return nil
	case bundled:
		if err := in.copied.verify(f); err != nil {
			return err
		}
		in.Progress("installing " + s.name)
		return s.install(in.copied.path(f), receipt{Version: f.Version, Name: f.Name, SHA256: f.SHA256})
	}

	file := filepath.Join(s.dir, s.name+downloadSuffix)
	sum, err := in.download(ctx, s.component, file)
	if err != nil {
		return err
	}
	return s.install(file, receipt{Version: s.version, Name: s.fileName(runtime.GOARCH), SHA256: sum})
}

func (in installer) download(ctx context.Context, c component, file string) (sum string, err error) {
	client := download.Client{Transport: in.Transport, Mirror: in.Mirror, Progress: in.Progress}
	sum, err = client.Fetch(ctx, c.published(runtime.GOARCH, in.Digests), file, 0o644)
	if p, ok := errors.AsType[*problem.Problem](err); ok && len(in.copied.Manifest.Files) > 0 {
		if _, declared := in.copied.Manifest.File(c.name); declared {
			p.Remedy = fmt.Sprintf("The bundle's copy of %s is damaged. Supply the bundle again with 'kubetend up --bundle'.", c.name)
		} else {
			p.Remedy = fmt.Sprintf("The bundle has no %s. Make one that has, install it on the host, or give the node a network.", c.name)
		}
	}
	return sum, err
}

// slot is a component's place in the store.
type slot struct {
	component

	dir string
}

func (s slot) bin() string         { return filepath.Join(s.dir, "bin") }
func (s slot) receiptPath() string { return filepath.Join(s.dir, s.name+".json") }

// install replaces each program by a rename, which one that is running survives.
func (s slot) install(file string, r receipt) error {
	// A first pass keeps a bad archive from replacing half of a good install.
	if err := s.check(file, runtime.GOARCH); err != nil {
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	return s.unpack(file, r)
}

func (s slot) unpack(file string, r receipt) error {
	// Without sizes, the receipt vouches for nothing.
	if err := errors.Join(sweep(s.dir, isTemporary), sweep(s.bin(), isTemporary), writeRecord(s.receiptPath(), r)); err != nil {
		return err
	}
	r.Sizes, r.Sums, r.Changed = map[string]int64{}, map[string]string{}, map[string]int64{}
	err := s.eachProgram(file, runtime.GOARCH, func(name string, content io.Reader) error {
		var counter download.Meter
		path, sum := filepath.Join(s.bin(), name), sha256.New()
		// A bare program has the digest of its file, which has been checked.
		if s.archiveDir != "" {
			content = io.TeeReader(content, sum)
		}
		err := durable.WriteFrom(path, io.TeeReader(content, &counter), 0o755)
		if r.Sizes[name], r.Changed[name] = counter.Done, durable.Changed(path); s.archiveDir != "" {
			r.Sums[name] = hex.EncodeToString(sum.Sum(nil))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("install %s: %w", r.Name, err)
	}
	return writeRecord(s.receiptPath(), r)
}
