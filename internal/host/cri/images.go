package cri

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/delay"
)

const (
	parallelPulls = 3
	pullAttempts  = 4
	pullBackoff   = 500 * time.Millisecond
)

// Images says which images a node needs.
type Images struct {
	// Required are pulled unless they are present or archived.
	Required []string
	// Archive is a tar file of an OCI layout whose index names its images in
	// io.containerd.image.name, or "".
	Archive string
	// Archived are the images to take from Archive.
	Archived []string
	// Progress, if set, is told of each piece of work, one call at a time.
	Progress func(string)
}

// Missing returns those of names that the runtime does not have.
func (c *Client) Missing(ctx context.Context, names []string) ([]string, error) {
	var missing []string
	for _, name := range names {
		id, err := c.imageID(ctx, name)
		if err != nil {
			return nil, err
		}
		if id == "" {
			missing = append(missing, name)
		}
	}
	return missing, nil
}

// imageID returns "" for an image that the runtime does not have.
func (c *Client) imageID(ctx context.Context, name string) (string, error) {
	resp, err := c.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	if err != nil {
		return "", fmt.Errorf("look up image %s: %w", name, err)
	}
	return resp.GetImage().GetId(), nil
}

// EnsureImages makes the images, and the runtime's own sandbox image, present,
// pinned and safe from a power cut. It writes nothing if they already are.
func (c *Client) EnsureImages(ctx context.Context, want Images) error {
	store, live, err := c.liveStore(ctx)
	if err != nil {
		return err
	}
	sandbox := live.SandboxImage
	if sandbox == "" && !c.target.Managed && c.target.Endpoint == containerdEndpoint {
		sandbox = dumpedSandboxImage(ctx)
	}
	job := &imageJob{client: c, store: store, progress: want.Progress}
	if job.archived, err = normalize(want.Archived...); err != nil {
		return err
	}
	if job.needed, err = normalize(slices.Concat([]string{sandbox}, want.Required, want.Archived)...); err != nil {
		return err
	}
	if sandbox != "" {
		job.sandbox = job.needed[0]
	}

	removed, err := store.Recover(ctx)
	if err != nil {
		return err
	}
	if err := c.awaitMissing(ctx, removed, len(removed)); err != nil {
		return err
	}
	if want.Archive != "" {
		if err := job.importArchive(ctx, want.Archive); err != nil {
			return err
		}
	}
	return job.pullRest(ctx)
}

// Unpin removes the images that kubetend brought, and unpins those that were
// there before it. It does nothing on CRI-O.
func (c *Client) Unpin(ctx context.Context) error {
	store, _, err := c.liveStore(ctx)
	if err != nil {
		return err
	}
	return store.Release(ctx)
}

// UnpinOtherTags lets kubelet collect the other releases of some images. A runtime may have any pause image for its own.
func (c *Client) UnpinOtherTags(ctx context.Context, needed []string) error {
	store, _, err := c.liveStore(ctx)
	if err != nil {
		return err
	}
	if needed, err = normalize(needed...); err != nil {
		return err
	}
	repository := func(name string) string { return name[:strings.LastIndex(name, ":")+1] }
	return store.Unpin(ctx, func(name string) bool {
		return !IsPause(name) && !slices.Contains(needed, name) && slices.ContainsFunc(needed, func(n string) bool { return repository(n) == repository(name) })
	})
}

// awaitMissing waits until CRI lacks exactly count of the names. containerd's
// CRI plugin learns of changes to its images a moment after they are made.
func (c *Client) awaitMissing(ctx context.Context, names []string, count int) error {
	return await(ctx, changeTimeout, func(ctx context.Context) error {
		missing, err := c.Missing(ctx, names)
		if err == nil && len(missing) != count {
			err = fmt.Errorf("%s has not taken note of a change to %s", c.target.Kind, strings.Join(names, ", "))
		}
		return err
	})
}

// normalize spells names as runtimes store them, and drops empty and repeated ones.
func normalize(names ...string) ([]string, error) {
	var full []string
	for _, name := range names {
		if name == "" {
			continue
		}
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return nil, fmt.Errorf("image name %q: %w", name, err)
		}
		if !slices.Contains(full, named.String()) {
			full = append(full, named.String())
		}
	}
	return full, nil
}

// IsPause reports whether an image is one that sandboxes run, by its name.
func IsPause(name string) bool {
	return strings.HasPrefix(strings.TrimPrefix(path.Base(name), "mirrored-"), "pause:")
}

// imageJob is one call of EnsureImages.
type imageJob struct {
	client *Client
	store  store

	sandbox          string
	archived, needed []string

	mu       sync.Mutex
	progress func(string)
}

func (j *imageJob) report(message string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.progress != nil {
		j.progress(message)
	}
}

func (j *imageJob) importArchive(ctx context.Context, file string) error {
	archive, err := ociarchive.Open(file)
	if err != nil {
		return importFailure(ctx, "the bundle's images", err)
	}
	defer archive.Close()
	images, err := j.pick(ctx, archive)
	if err != nil {
		return err
	}

	// An import waits on the disk about as much as it computes.
	var group errgroup.Group
	group.SetLimit(min(2*runtime.GOMAXPROCS(0), 8))
	var names []string
	for _, image := range images {
		names = append(names, image.Name)
		group.Go(func() error { return importFailure(ctx, image.Name, j.importImage(ctx, archive, image)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return j.client.awaitMissing(ctx, names, 0)
}

// pick returns the archived images. The archive's pause image also stands in
// for a sandbox image that the runtime lacks: all its releases do the same job.
func (j *imageJob) pick(ctx context.Context, archive *ociarchive.Archive) ([]ociarchive.Entry, error) {
	var images []ociarchive.Entry
	for _, name := range j.archived {
		i := slices.IndexFunc(archive.Images, func(image ociarchive.Entry) bool { return image.Name == name })
		if i < 0 {
			return nil, importFailure(ctx, name, errors.New("the archive does not hold it"))
		}
		images = append(images, archive.Images[i])
	}
	pause := slices.IndexFunc(images, func(image ociarchive.Entry) bool { return IsPause(image.Name) })
	if pause < 0 || j.sandbox == "" || strings.Contains(j.sandbox, "@") || slices.Contains(j.archived, j.sandbox) {
		return images, nil
	}
	id, err := j.client.imageID(ctx, j.sandbox)
	if id == "" {
		images = append(images, ociarchive.Entry{Name: j.sandbox, Target: images[pause].Target})
	}
	return images, err
}

func (j *imageJob) importImage(ctx context.Context, archive *ociarchive.Archive, image ociarchive.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	if has, err := j.store.Has(ctx, archive, image); has || err != nil {
		return err
	}
	j.report("importing " + image.Name)
	err := j.store.Import(ctx, archive, image)
	if err != nil && ctx.Err() == nil {
		// A power cut can leave the folder of a snapshot that was never recorded.
		// containerd fails on it once, and removes it as it does.
		err = j.store.Import(ctx, archive, image)
	}
	return err
}

func importFailure(ctx context.Context, what string, err error) error {
	if err == nil || ctx.Err() != nil || hasCode(err, CodeNoLoader) {
		return err
	}
	return failure(CodeImageImport, "cannot import "+what, err,
		"Check that the runtime's disk has room. If the bundle is damaged or for another architecture, make it again with `kubetend bundle create`.")
}

// pullRest pulls the images that are still missing, and pins the others.
func (j *imageJob) pullRest(ctx context.Context) error {
	missing, err := j.client.Missing(ctx, j.needed)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(parallelPulls)
	for _, name := range j.needed {
		group.Go(func() error {
			if !slices.Contains(missing, name) {
				return j.store.Pin(ctx, name)
			}
			return j.store.Pull(ctx, name, func(ctx context.Context) error { return j.pull(ctx, name) })
		})
	}
	return group.Wait()
}

func (j *imageJob) pull(ctx context.Context, name string) error {
	j.report("pulling " + name)
	backoff := wait.Backoff{Duration: pullBackoff, Factor: 2, Steps: pullAttempts}
	for attempt := 1; ; attempt++ {
		_, err := j.client.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
		if err == nil {
			return nil
		}
		if attempt == pullAttempts || status.Code(err) == codes.NotFound || delay.Sleep(ctx, backoff.Step()) != nil {
			return errors.Join(ctx.Err(), failure(CodeImagePull, "cannot pull "+name, errors.New(status.Convert(err).Message()),
				"Check the network and the registries and proxy settings, or bring the images with `kubetend up --bundle`."))
		}
		j.report(fmt.Sprintf("pulling %s, attempt %d of %d", name, attempt+1, pullAttempts))
	}
}
