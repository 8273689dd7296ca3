package cri

import (
	"context"
	"errors"
	"fmt"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host/cri/imagestore"
)

// store is what CRI does not offer for images. See [imagestore.Store].
type store interface {
	Recover(ctx context.Context) (removed []string, err error)
	Has(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) (bool, error)
	Import(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) error
	Pull(ctx context.Context, name string, pull func(context.Context) error) error
	Pin(ctx context.Context, name string) error
	Unpin(ctx context.Context, outdated func(name string) bool) error
	Release(ctx context.Context) error
	Compare(ctx context.Context, name string, mend bool) (damaged []string, err error)
	Restore(ctx context.Context, folders map[string]string) error
}

func (c *Client) openStore(ctx context.Context, live liveConfig) (store, error) {
	resp, err := c.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	if err != nil {
		return nil, fmt.Errorf("ask %s where it keeps images: %w", c.target.Kind, err)
	}
	if len(resp.GetImageFilesystems()) == 0 {
		return nil, fmt.Errorf("%s does not say where it keeps images", c.target.Kind)
	}
	dir := resp.GetImageFilesystems()[0].GetFsId().GetMountpoint()
	if c.target.Kind == config.CRIO {
		return &crioStore{client: c, dir: dir}, nil
	}
	return imagestore.Open(ctx, c.conn, live.Root, dir)
}

// crioStore is CRI-O's image storage. It has no labels to pin an image or to
// record who brought it, and CRI-O checks it by itself after a power cut.
type crioStore struct {
	client  *Client
	dir     string
	staging sync.Mutex
}

func (*crioStore) Recover(context.Context) ([]string, error)      { return nil, nil }
func (*crioStore) Pin(context.Context, string) error              { return nil }
func (*crioStore) Unpin(context.Context, func(string) bool) error { return nil }
func (*crioStore) Release(context.Context) error                  { return nil }

func (*crioStore) Restore(context.Context, map[string]string) error { return nil }

func (*crioStore) Compare(context.Context, string, bool) ([]string, error) { return nil, nil }

func (s *crioStore) Has(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) (bool, error) {
	parts, err := archive.Resolve(image)
	if err != nil {
		return false, err
	}
	return s.client.HasImage(ctx, image.Name, parts.Config.Digest.String())
}

func (s *crioStore) Import(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) error {
	s.staging.Lock()
	defer s.staging.Unlock()
	if err := loadIntoCRIO(ctx, archive, image); err != nil {
		return err
	}
	return durable.SyncFS(s.dir)
}

func (s *crioStore) Pull(ctx context.Context, _ string, pull func(context.Context) error) error {
	return errors.Join(pull(ctx), durable.SyncFS(s.dir))
}

// liveStore opens the store that the runtime is using now.
func (c *Client) liveStore(ctx context.Context) (store, liveConfig, error) {
	live, err := c.liveConfig(ctx)
	if err != nil {
		return nil, live, err
	}
	s, err := c.openStore(ctx, live)
	return s, live, err
}
