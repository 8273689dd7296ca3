package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
)

const maxReopens = 4

// locate returns the image's name at this endpoint.
func (e *endpoint) locate(image reference.Named) name.Reference {
	repository := e.registry.Repo(reference.Path(image))
	if pinned, ok := image.(reference.Digested); ok {
		return repository.Digest(pinned.Digest().String())
	}
	tag := name.DefaultTag
	if tagged, ok := image.(reference.Tagged); ok {
		tag = tagged.Tag()
	}
	return repository.Tag(tag)
}

func (e *endpoint) head(ctx context.Context, image reference.Named) error {
	_, err := remote.Head(e.locate(image), remote.WithContext(ctx), remote.WithAuth(e.auth), remote.WithTransport(e),
		remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
	return err
}

func (e *endpoint) image(ctx context.Context, image reference.Named, arch string) (ociarchive.Image, error) {
	puller, err := remote.NewPuller(remote.WithAuth(e.auth), remote.WithTransport(e))
	if err != nil {
		return ociarchive.Image{}, err
	}
	ref := e.locate(image)
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return ociarchive.Image{}, err
	}
	root := ocispec.Descriptor{MediaType: string(top.MediaType), Digest: digest.Digest(top.Digest.String()), Size: top.Size}
	return ociarchive.Resolve(image.String(), root, arch, func(desc ocispec.Descriptor) (io.ReadCloser, error) {
		if desc.Digest == root.Digest {
			return io.NopCloser(bytes.NewReader(top.Manifest)), nil
		}
		r := &reopening{open: func() (io.ReadCloser, error) {
			body, err := fetch(ctx, puller, ref.Context().Digest(desc.Digest.String()), types.MediaType(desc.MediaType))
			return body, brief(err)
		}}
		var err error
		r.ReadCloser, err = r.open()
		return r, err
	})
}

func fetch(ctx context.Context, puller *remote.Puller, ref name.Digest, kind types.MediaType) (io.ReadCloser, error) {
	if kind.IsImage() || kind.IsIndex() {
		found, err := puller.Get(ctx, ref)
		if err != nil {
			return nil, err
		}
		return io.NopCloser(bytes.NewReader(found.Manifest)), nil
	}
	layer, err := puller.Layer(ctx, ref)
	if err != nil {
		return nil, err
	}
	return layer.Compressed()
}

// reopening carries a read on after the connection broke: the library retries
// only until a response begins.
type reopening struct {
	io.ReadCloser

	open    func() (io.ReadCloser, error)
	offset  int64
	reopens int
}

func (r *reopening) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.offset += int64(n)
	if errors.Is(err, io.EOF) {
		return n, err
	}
	for err != nil && r.reopens < maxReopens {
		r.reopens++
		_ = r.Close() // it is broken already
		next, openErr := r.open()
		if openErr != nil {
			return n, fmt.Errorf("%w, then %w", err, openErr)
		}
		r.ReadCloser = next
		_, err = io.CopyN(io.Discard, next, r.offset)
	}
	return n, err
}

// brief reduces the library's errors to the server's answer. They quote URLs,
// which may be signed, and whole response bodies.
func brief(err error) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		text := fmt.Sprintf("answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
		if len(answer.Errors) > 0 {
			text += fmt.Sprintf(" (%.200s)", answer.Errors[0].Message)
		}
		return errors.New(text)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
