package imagestore

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// Compare lists the files of an unpacked image that are gone or have another size
// than in its layers. With mend it writes them again, in place, so that the image
// need not be had from anywhere. It finds nothing where it cannot look: with another
// snapshotter than overlayfs, or once a layer's archive has been discarded.
func (s *Store) Compare(ctx context.Context, name string, mend bool) (damaged []string, err error) {
	ctx = namespaces.WithNamespace(ctx, namespace)
	layers, dirs, err := s.layersOf(ctx, name)
	for i := 0; err == nil && i < len(layers) && len(layers) == len(dirs); i++ {
		var found []string
		found, err = s.compareLayer(ctx, layers[i], dirs[i], mend)
		damaged = append(damaged, found...)
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("compare %s with its layers: %w", name, err)
	}
	if mend {
		return damaged, s.sync()
	}
	return damaged, nil
}

// Restore unpacks layers again into folders that are gone. Those are given by chain ID.
func (s *Store) Restore(ctx context.Context, folders map[string]string) error {
	ctx = namespaces.WithNamespace(ctx, namespace)
	records, err := s.client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("list the images: %w", err)
	}
	blobs := map[string]ocispec.Descriptor{}
	for _, record := range records {
		// An image that cannot be read supplies no layers.
		manifest, _ := images.Manifest(ctx, s.client.ContentStore(), record.Target, platforms.Default())
		diffIDs, _ := client.NewImage(s.client, record).RootFS(ctx)
		for i := range min(len(manifest.Layers), len(diffIDs)) {
			blobs[identity.ChainID(diffIDs[:i+1]).String()] = manifest.Layers[i]
		}
	}
	for chainID, dir := range folders {
		blob, found := blobs[chainID]
		if !found {
			return fmt.Errorf("no image has the layer of %s", dir)
		}
		// The folder gets its name once it is whole.
		draft := dir + ".draft"
		if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(filepath.Dir(dir), 0o700), os.Mkdir(draft, 0o755)); err != nil {
			return err
		}
		// containerd writes straight into the upper folder of an overlay, without mounting it.
		if _, err := (syncingApplier{s}).Apply(ctx, blob, []mount.Mount{{Type: "overlay", Source: "overlay", Options: []string{"upperdir=" + draft}}}); err != nil {
			return fmt.Errorf("unpack %s: %w", dir, err)
		}
		if err := durable.Rename(draft, dir); err != nil {
			return err
		}
	}
	return nil
}

// layersOf returns an image's layers and the folders that they are unpacked in, lowest first.
func (s *Store) layersOf(ctx context.Context, name string) (layers []ocispec.Descriptor, dirs []string, err error) {
	record, err := s.client.ImageService().Get(ctx, name)
	if err != nil || s.snapshotter != "overlayfs" {
		return nil, nil, err
	}
	manifest, err := images.Manifest(ctx, s.client.ContentStore(), record.Target, platforms.Default())
	if err != nil {
		return nil, nil, err
	}
	diffIDs, err := client.NewImage(s.client, record).RootFS(ctx)
	if err != nil {
		return nil, nil, err
	}
	// Only a view tells where the folders are. It goes with its lease.
	ctx, release, err := s.client.WithLease(ctx, leases.WithRandomID(), leases.WithExpiration(time.Hour))
	if err != nil {
		return nil, nil, err
	}
	mounts, err := s.client.SnapshotService(s.snapshotter).View(ctx, leasePrefix+rand.Text(), identity.ChainID(diffIDs).String())
	return manifest.Layers, lowerDirs(mounts), errors.Join(err, release(ctx))
}

func lowerDirs(mounts []mount.Mount) []string {
	for _, m := range mounts {
		if m.Type == "bind" {
			return []string{m.Source}
		}
		for _, option := range m.Options {
			if list, ok := strings.CutPrefix(option, "lowerdir="); ok {
				dirs := strings.Split(list, ":")
				slices.Reverse(dirs)
				return dirs
			}
		}
	}
	return nil
}

func (s *Store) compareLayer(ctx context.Context, layer ocispec.Descriptor, dir string, mend bool) (damaged []string, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// Of two entries with one name, the later counts.
	bad := map[string]int{}
	err = s.eachEntry(ctx, layer, func(i int, name string, h *tar.Header, _ io.Reader) error {
		delete(bad, name)
		info, err := root.Lstat(name)
		if h.Typeflag == tar.TypeReg && !strings.HasPrefix(path.Base(name), ".wh.") &&
			(errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() != h.Size) {
			bad[name] = i
		}
		return nil
	})
	if err != nil || !mend || len(bad) == 0 {
		return slices.Sorted(maps.Keys(bad)), err
	}
	return slices.Sorted(maps.Keys(bad)), s.eachEntry(ctx, layer, func(i int, name string, h *tar.Header, data io.Reader) error {
		if at, listed := bad[name]; listed && at == i {
			return rewrite(root, name, h, data)
		}
		return nil
	})
}

func (s *Store) eachEntry(ctx context.Context, layer ocispec.Descriptor, visit func(int, string, *tar.Header, io.Reader) error) error {
	blob, err := s.client.ContentStore().ReaderAt(ctx, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	plain, err := compression.DecompressStream(bufio.NewReaderSize(content.NewReader(blob), 1<<20))
	if err != nil {
		return err
	}
	defer plain.Close()
	entries := tar.NewReader(plain)
	for i := 0; ; i++ {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(i, path.Clean("/" + h.Name)[1:], h, entries)
		}
		if err != nil {
			return err
		}
	}
}

// rewrite keeps a file's inode, and so its other names.
func rewrite(root *os.Root, name string, h *tar.Header, data io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	// Writing and changing the owner both drop privileges, so those come last.
	err = errors.Join(err, file.Chown(h.Uid, h.Gid), file.Chmod(h.FileInfo().Mode()))
	if value, has := h.PAXRecords["SCHILY.xattr.security.capability"]; has {
		err = errors.Join(err, unix.Fsetxattr(int(file.Fd()), "security.capability", []byte(value), 0))
	}
	return errors.Join(err, file.Close(), root.Chtimes(name, h.ModTime, h.ModTime))
}
