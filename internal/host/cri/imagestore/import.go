package imagestore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
)

// Has reports whether containerd holds exactly this image, unpacked.
func (s *Store) Has(ctx context.Context, _ *ociarchive.Archive, image ociarchive.Entry) (bool, error) {
	ctx = namespaces.WithNamespace(ctx, namespace)
	record, err := s.client.ImageService().Get(ctx, image.Name)
	var unpacked bool
	if err == nil && record.Target.Digest == image.Target.Digest {
		unpacked, err = client.NewImage(s.client, record).IsUnpacked(ctx, s.snapshotter)
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return false, fmt.Errorf("look up %s: %w", image.Name, err)
	}
	return unpacked, nil
}

// Import copies an image from the archive, unpacks it and pins it. Several
// imports may run side by side.
func (s *Store) Import(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) error {
	parts, err := archive.Resolve(image)
	if err != nil {
		return err
	}
	var config ocispec.Image
	if err := archive.Decode(parts.Config, &config); err != nil {
		return err
	}
	diffIDs := config.RootFS.DiffIDs
	switch {
	case !platforms.Default().Match(config.Platform):
		return fmt.Errorf("it is built for %s, not %s", platforms.Format(config.Platform), platforms.DefaultString())
	case len(diffIDs) != len(parts.Layers):
		return errors.New("its manifest and its config disagree on the number of layers")
	}

	// containerd's library logs the failures that it also returns.
	ctx = log.WithLogger(ctx, logrus.NewEntry(&logrus.Logger{Out: io.Discard}))
	return s.withLease(namespaces.WithNamespace(ctx, namespace), nil, func(ctx context.Context) error {
		// From the top down, so that each part is referred to before it is there:
		// one that another import shares cannot be collected under this one.
		for i, desc := range parts.Chain {
			children := slices.Concat([]ocispec.Descriptor{parts.Config}, parts.Layers)
			if i+1 < len(parts.Chain) {
				children = parts.Chain[i+1 : i+2]
			}
			if err := s.copyBlob(ctx, archive, desc, references(children)); err != nil {
				return err
			}
		}
		top := map[string]string{"containerd.io/gc.ref.snapshot." + s.snapshotter: identity.ChainID(diffIDs).String()}
		if err := s.copyBlob(ctx, archive, parts.Config, top); err != nil {
			return err
		}
		for i, layer := range parts.Layers {
			if err := s.addLayer(ctx, archive, layer, diffIDs[:i+1]); err != nil {
				return err
			}
		}
		if err := s.sync(); err != nil {
			return err
		}
		return s.name(ctx, image)
	})
}

// references returns the labels by which a blob keeps its children from being collected.
func references(children []ocispec.Descriptor) map[string]string {
	labels := make(map[string]string)
	for _, child := range children {
		labels["containerd.io/gc.ref.content."+child.Digest.Encoded()] = child.Digest.String()
	}
	return labels
}

// copyBlob makes sure that containerd has a blob, with these labels among its own.
func (s *Store) copyBlob(ctx context.Context, archive *ociarchive.Archive, desc ocispec.Descriptor, labels map[string]string) error {
	blob, err := archive.Blob(desc)
	if err != nil {
		return err
	}
	store := s.client.ContentStore()
	if err := dropIfLost(ctx, store, desc); err != nil {
		return fmt.Errorf("check blob %s: %w", desc.Digest, err)
	}
	// A new name each time: what a power cut left of an earlier copy is not resumed.
	if err := content.WriteBlob(ctx, store, leasePrefix+rand.Text(), blob, desc); err != nil {
		return fmt.Errorf("copy blob %s: %w", desc.Digest, err)
	}
	if len(labels) == 0 {
		return nil
	}
	var fields []string
	for key := range labels {
		fields = append(fields, "labels."+key)
	}
	if _, err := store.Update(ctx, content.Info{Digest: desc.Digest, Labels: labels}, fields...); err != nil {
		return fmt.Errorf("label blob %s: %w", desc.Digest, err)
	}
	return nil
}

// dropIfLost deletes the record of a blob whose file is gone. containerd syncs
// a blob's content, but not the rename that puts it in place.
func dropIfLost(ctx context.Context, store content.Store, desc ocispec.Descriptor) error {
	blob, err := store.ReaderAt(ctx, desc)
	if err == nil {
		defer blob.Close()
		if _, err = blob.ReadAt(make([]byte, min(1, desc.Size)), 0); errdefs.IsNotFound(err) {
			err = store.Delete(ctx, desc.Digest)
		}
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// addLayer copies and unpacks the last layer of chain.
func (s *Store) addLayer(ctx context.Context, archive *ociarchive.Archive, blob ocispec.Descriptor, chain []digest.Digest) error {
	_, err, _ := s.shared.Do(blob.Digest.String()+identity.ChainID(chain).String(), func() (any, error) {
		if err := s.copyBlob(ctx, archive, blob, nil); err != nil {
			return nil, err
		}
		last := len(chain) - 1
		layer := rootfs.Layer{Blob: blob, Diff: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayer, Digest: chain[last]}}
		return rootfs.ApplyLayer(ctx, layer, slices.Clip(chain[:last]), s.client.SnapshotService(s.snapshotter), syncingApplier{s})
	})
	return err
}

// syncingApplier puts a layer's files on disk before their snapshot is committed.
type syncingApplier struct{ store *Store }

func (a syncingApplier) Apply(ctx context.Context, blob ocispec.Descriptor, mounts []mount.Mount, opts ...diff.ApplyOpt) (ocispec.Descriptor, error) {
	applied, err := a.store.client.DiffService().Apply(ctx, blob, mounts, opts...)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	return applied, a.store.sync()
}

// name makes the image visible, pinned from its first moment.
func (s *Store) name(ctx context.Context, image ociarchive.Entry) error {
	store := s.client.ImageService()
	record := images.Image{Name: image.Name, Target: image.Target, Labels: map[string]string{pinLabel: pinned, originLabel: added}}
	earlier, err := store.Get(ctx, image.Name)
	switch {
	case errdefs.IsNotFound(err):
		_, err = store.Create(ctx, record)
	case err == nil:
		record.Labels[originLabel] = cmp.Or(earlier.Labels[originLabel], found)
		// Dropping its own label makes the CRI plugin take the image in anew.
		_, err = store.Update(ctx, record, "target", "labels."+pinLabel, "labels."+originLabel, "labels.io.cri-containerd.image")
	}
	if err != nil {
		return fmt.Errorf("name the image: %w", err)
	}
	return nil
}
