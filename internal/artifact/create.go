package artifact

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/artifact/download"
	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/config"
)

// BundleSpec says what goes into a bundle.
type BundleSpec struct {
	// Version defaults to that of the programs in From, else to the newest tested.
	// It also tells the distribution.
	Version string
	Arch    string
	// From is a folder that holds everything. If it is empty, the network is used.
	From string
	// Images are wanted besides those that Kubernetes needs.
	Images []string
	// Addons, if set, returns the sources of add-ons and their images. It may download into dir.
	Addons func(ctx context.Context, dir string) (pack []byte, images []string, err error)
	// WithoutRuntime leaves out containerd, runc and the CNI plugins.
	WithoutRuntime bool
	// Config supplies mirrors, digests, credentials, the proxy and image names.
	Config config.Config
	// Progress, if set, receives short lines for a person who waits.
	Progress func(line string)
}

// CreateBundle replaces path with a new bundle, or leaves it as it was.
func CreateBundle(ctx context.Context, path string, spec BundleSpec) (bundle.Manifest, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return bundle.Manifest{}, fmt.Errorf("%s exists and is not a regular file", path)
	}
	if spec.Progress == nil {
		spec.Progress = func(string) {}
	}
	// Beside the bundle there is room for as much as a bundle, unlike in /tmp.
	work, err := filepath.Abs(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".kubetend"))
	if err != nil {
		return bundle.Manifest{}, err
	}
	lock, err := lockFolder(work)
	if err != nil {
		return bundle.Manifest{}, fmt.Errorf("make %s: %w", path, err)
	}
	defer lock.Close()

	d := &draft{BundleSpec: spec, work: work, sources: map[string]string{}, images: map[string]ociarchive.Image{}}
	defer d.close()
	if d.distribution = cmp.Or(spec.Config.Distribution, config.Kubeadm); spec.Version != "" {
		d.distribution = config.DistributionOf(spec.Version)
	}
	d.kit = kitOf(d.distribution)
	node := spec.Config
	if node.Distribution != d.distribution {
		node = d.distribution.Default()
	}
	d.WithoutRuntime = d.WithoutRuntime || node.Runtime.IsEmbedded() && node.Network.CNI.BringsPlugins()
	gather := d.gatherFromNetwork
	if spec.From != "" {
		gather = d.gatherFromFolder
	}
	var m bundle.Manifest
	if err = d.addAddons(ctx); err == nil {
		err = gather(ctx)
	}
	if err == nil {
		m, err = d.write(ctx, path)
	}
	if _, statErr := os.Stat(d.downloads()); err != nil && statErr == nil {
		spec.Progress("what was downloaded stays in " + work + " for the next try")
		return m, err
	}
	return m, errors.Join(err, os.RemoveAll(work))
}

func lockFolder(dir string) (io.Closer, error) {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Programs are run from here, and the name is easy to guess in a shared folder.
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is in the way: it is not a folder of yours", dir)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = errors.New("another kubetend is making it")
	}
	return lock, err
}

// draft is a bundle whose parts are being gathered.
type draft struct {
	BundleSpec

	distribution config.Distribution
	kit          kit

	work     string
	files    []bundle.File
	sources  map[string]string // paths by component
	images   map[string]ociarchive.Image
	archives []*os.File // images read their layers from these
}

func (d *draft) downloads() string { return filepath.Join(d.work, "downloads") }

func (d *draft) close() {
	for _, f := range d.archives {
		_ = f.Close() // only read
	}
}

// addFile checks now what a node could only find out in the air gap.
func (d *draft) addFile(c component, path string) error {
	err := c.check(path, d.Arch)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	f := bundle.File{Component: c.name, Version: c.version, Name: filepath.Base(path)}
	if f.SHA256, f.Size, err = download.Measure(path); err != nil {
		return err
	}
	if err := checkPin(d.Config.Artifacts.Digests, f.Name, f.SHA256); err != nil {
		return err
	}
	d.files = append(d.files, f)
	d.sources[c.name] = path
	return nil
}

func (d *draft) addAddons(ctx context.Context) error {
	if d.Addons == nil {
		return nil
	}
	pack, images, err := d.Addons(ctx, d.downloads())
	if err != nil {
		return err
	}
	f := bundle.File{Component: bundle.AddonsComponent, Name: "addons.json.gz", Size: int64(len(pack)), SHA256: fmt.Sprintf("%x", sha256.Sum256(pack))}
	d.files, d.Images, d.sources[f.Component] = append(d.files, f), slices.Concat(d.Images, images), filepath.Join(d.work, f.Name)
	return os.WriteFile(d.sources[f.Component], pack, 0o600)
}

// wantedImages returns the full names of the required and the extra images.
func (d *draft) wantedImages(required []string) ([]string, error) {
	var names []string
	for _, ref := range slices.Concat(required, d.Images) {
		name, err := ociarchive.Normalize(ref)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (d *draft) write(ctx context.Context, path string) (bundle.Manifest, error) {
	m := bundle.Manifest{Format: bundle.Format, Distribution: string(d.distribution), Version: d.Version, Arch: d.Arch}
	var images []ociarchive.Image
	for _, name := range slices.Sorted(maps.Keys(d.images)) {
		images = append(images, d.images[name])
		m.Images = append(m.Images, bundle.Image{Name: name, Digest: d.images[name].Digest()})
	}
	// The manifest comes first and holds this archive's digest, so it cannot be
	// written straight into the bundle.
	archive := bundle.File{Component: bundle.ImagesComponent, Name: "images.tar"}
	spool := filepath.Join(d.work, archive.Name)
	defer func() { _ = os.Remove(spool) }() // at worst, the next try overwrites it
	err := d.writeImages(ctx, spool, images)
	if err != nil {
		return m, err
	}
	if archive.SHA256, archive.Size, err = download.Measure(spool); err != nil {
		return m, err
	}
	d.sources[archive.Component] = spool
	m.Files = slices.Concat(d.files, []bundle.File{archive})
	d.Progress("writing " + path)
	return m, bundle.Write(ctx, path, m, d.sources)
}

func (d *draft) writeImages(ctx context.Context, path string, images []ociarchive.Image) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// Closing the file ends a copy from local archives, which take no context.
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	meter := &download.Meter{Name: "images", Total: ociarchive.Size(images), Report: d.Progress}
	buffered := bufio.NewWriter(io.MultiWriter(f, meter))
	if err = ociarchive.Write(buffered, images); err == nil {
		err = errors.Join(buffered.Flush(), f.Close())
	}
	return cmp.Or(context.Cause(ctx), err)
}
