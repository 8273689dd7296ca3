// Package imagestore puts images into containerd so that they survive a power cut.
//
// containerd syncs its metadata but not the files that it unpacks, so a cut can
// leave an image that is complete by its record and empty on disk. An import
// rules that out by its order: a layer is synced before it is committed, and the
// image gets its name last. A pull is containerd's own work and has no such
// order, so it runs under a lease that names the image. A lease that is still
// there at the next start marks that image as not to be trusted.
package imagestore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"

	"github.com/kubetend/kubetend/internal/base/durable"
)

// namespace is where containerd keeps what it serves through CRI.
const namespace = "k8s.io"

// The labels on images.
const (
	pinLabel = "io.cri-containerd.pinned"
	pinned   = "pinned"

	// originLabel says what Release has to undo.
	originLabel = "io.kubetend.origin"
	added       = "added" // nobody had this name before
	found       = "found" // it was there, and kubetend only pinned it
)

const (
	leasePrefix = "kubetend-"
	// pullingLabel, on a lease, names the image that is being pulled under it.
	pullingLabel = "io.kubetend.pulling"
)

// Store is the CRI images of one containerd.
type Store struct {
	client      *client.Client
	snapshotter string
	dirs        []string
	// shared keeps images with a layer in common from both working on it.
	shared singleflight.Group
}

// Open returns the store behind conn. root is containerd's data folder, and
// imageFS the folder that its CRI plugin reports for images.
func Open(ctx context.Context, conn *grpc.ClientConn, root, imageFS string) (*Store, error) {
	c, err := client.NewWithConn(conn)
	if err != nil {
		return nil, err
	}
	resp, err := c.IntrospectionService().Plugins(ctx, `type=="io.containerd.snapshotter.v1"`)
	if err != nil {
		return nil, fmt.Errorf("list containerd's snapshotters: %w", err)
	}
	s := &Store{client: c, snapshotter: defaults.DefaultSnapshotter, dirs: []string{root}}
	// containerd 2 tells which snapshotter CRI uses only by way of its folder.
	for _, plugin := range resp.GetPlugins() {
		own := plugin.GetExports()["root"]
		if own == imageFS || filepath.Base(imageFS) == plugin.GetType()+"."+plugin.GetID() {
			s.snapshotter = plugin.GetID()
			if own != "" {
				s.dirs = append(s.dirs, own)
			}
		}
	}
	return s, nil
}

// sync puts everything that containerd has written on disk.
func (s *Store) sync() error {
	for _, dir := range s.dirs {
		if err := durable.SyncFS(dir); err != nil {
			return err
		}
	}
	return nil
}

// Pull runs pull, which must pull the named image through CRI with the context
// that it is given, and pins the result.
func (s *Store) Pull(ctx context.Context, name string, pull func(context.Context) error) error {
	ctx = namespaces.WithNamespace(ctx, namespace)
	var labels map[string]string
	origin := found
	switch _, err := s.client.ImageService().Get(ctx, name); {
	case errdefs.IsNotFound(err):
		labels, origin = map[string]string{pullingLabel: name}, added
	case err != nil:
		return fmt.Errorf("look up %s: %w", name, err)
	}
	// The CRI plugin takes the lease from the call's headers in place of making
	// its own, which would hold on to damaged layers for a day.
	return s.withLease(ctx, labels, func(ctx context.Context) error {
		if err := pull(ctx); err != nil {
			return err
		}
		return s.pin(ctx, name, origin)
	})
}

// withLease keeps what work makes from being collected while it runs, and syncs it afterwards.
func (s *Store) withLease(ctx context.Context, labels map[string]string, work func(context.Context) error) error {
	lease, err := s.client.LeasesService().Create(ctx, leases.WithID(leasePrefix+rand.Text()), leases.WithLabels(labels))
	if err != nil {
		return fmt.Errorf("take a lease: %w", err)
	}
	err = work(leases.WithLease(ctx, lease.ID))
	if unsynced := s.sync(); unsynced != nil {
		return errors.Join(err, unsynced) // the lease stays for Recover
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(err, s.client.LeasesService().Delete(ctx, lease))
}

// Recover discards the work of imports and pulls that never finished. It
// returns the names of the images that it removed.
func (s *Store) Recover(ctx context.Context) ([]string, error) {
	ctx = namespaces.WithNamespace(ctx, namespace)
	all, err := s.client.LeasesService().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list containerd's leases: %w", err)
	}
	var removed []string
	for _, lease := range all {
		if !strings.HasPrefix(lease.ID, leasePrefix) {
			continue
		}
		if name := lease.Labels[pullingLabel]; name != "" && !s.finished(ctx, name) {
			if err := s.remove(ctx, name); err != nil {
				return nil, err
			}
			removed = append(removed, name)
		}
		// Synchronously, or the next attempt would find the layers and keep them.
		if err := s.client.LeasesService().Delete(ctx, lease, leases.SynchronousDelete); err != nil {
			return nil, fmt.Errorf("discard unfinished images: %w", err)
		}
	}
	return removed, nil
}

// finished reports whether an image has the label that it is given only after a sync.
func (s *Store) finished(ctx context.Context, name string) bool {
	image, err := s.client.ImageService().Get(ctx, name)
	return err == nil && image.Labels[originLabel] != ""
}

// Pin keeps kubelet from collecting an image that is already there. It does
// nothing for a name that containerd does not have.
func (s *Store) Pin(ctx context.Context, name string) error {
	return s.pin(namespaces.WithNamespace(ctx, namespace), name, found)
}

func (s *Store) pin(ctx context.Context, name, origin string) error {
	image, err := s.client.ImageService().Get(ctx, name)
	switch {
	case errdefs.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("look up %s: %w", name, err)
	case origin == found && image.Labels[pinLabel] == pinned:
		return nil
	}
	// Whoever brought the image may have done so a moment ago.
	if err := s.sync(); err != nil {
		return err
	}
	image.Labels = map[string]string{pinLabel: pinned, originLabel: cmp.Or(image.Labels[originLabel], origin)}
	if _, err := s.client.ImageService().Update(ctx, image, "labels."+pinLabel, "labels."+originLabel); err != nil {
		return fmt.Errorf("pin %s: %w", name, err)
	}
	return nil
}

// Unpin lets kubelet collect those of the images that kubetend has pinned which are outdated.
func (s *Store) Unpin(ctx context.Context, outdated func(name string) bool) error {
	ctx = namespaces.WithNamespace(ctx, namespace)
	all, err := s.client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("list images: %w", err)
	}
	for _, image := range all {
		if image.Labels[originLabel] == "" || image.Labels[pinLabel] == "" || !outdated(image.Name) {
			continue
		}
		image.Labels = nil
		if _, err := s.client.ImageService().Update(ctx, image, "labels."+pinLabel); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("unpin %s: %w", image.Name, err)
		}
	}
	return nil
}

// Release removes the images that kubetend added, and unpins those that it found.
func (s *Store) Release(ctx context.Context) error {
	if _, err := s.Recover(ctx); err != nil {
		return err
	}
	ctx = namespaces.WithNamespace(ctx, namespace)
	all, err := s.client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("list images: %w", err)
	}
	// Oldest last: an image's aliases then go with the name that made them.
	slices.SortFunc(all, func(a, b images.Image) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, image := range all {
		switch image.Labels[originLabel] {
		case added:
			err = s.remove(ctx, image.Name)
		case found:
			image.Labels = nil
			_, err = s.client.ImageService().Update(ctx, image, "labels."+pinLabel, "labels."+originLabel)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("release %s: %w", image.Name, err)
		}
	}
	return nil
}

// remove deletes an image's name, with the aliases by ID and digest that the
// CRI plugin made for it. containerd keeps the layers that others still use.
func (s *Store) remove(ctx context.Context, name string) error {
	store := s.client.ImageService()
	image, err := store.Get(ctx, name)
	if errdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("look up %s: %w", name, err)
	}
	same, err := store.List(ctx, "target.digest=="+image.Target.Digest.String())
	if err != nil {
		return fmt.Errorf("look up the aliases of %s: %w", name, err)
	}
	var aliases []string
	for _, other := range same {
		if other.Name == name {
			continue
		}
		isAlias := strings.HasPrefix(other.Name, "sha256:") || strings.Contains(other.Name, "@")
		if !isAlias || other.CreatedAt.Before(image.CreatedAt) {
			aliases = nil // somebody else has this image too
			break
		}
		aliases = append(aliases, other.Name)
	}
	// The name goes last, so that an interrupted removal is found again.
	for _, doomed := range append(aliases, name) {
		if err := store.Delete(ctx, doomed, images.SynchronousDelete()); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("remove %s: %w", doomed, err)
		}
	}
	return nil
}
