package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/artifact/ociarchive"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
)

// CodeIncomplete is the problem of a bundle whose parts could not all be had.
const CodeIncomplete problem.Code = "bundle-incomplete"

// gatherFromFolder reports everything that is missing or wrong at once, since
// each try may mean another walk to the air gap.
func (d *draft) gatherFromFolder(ctx context.Context) error {
	if _, err := os.ReadDir(d.From); err != nil {
		return err
	}
	required, err := d.kit.fromFolder(d, ctx)
	faults := []error{err}
	for _, c := range d.kit.programs(d.Version) {
		faults = append(faults, d.addLocal(c))
	}
	if !d.WithoutRuntime {
		all := runtimeComponents()
		faults = append(faults, d.addOptional(all[:2]), d.addOptional(all[2:]))
	}
	faults = append(faults, d.addArchives())
	wanted, err := d.wantedImages(required)
	faults = append(faults, err)
	for _, name := range wanted {
		if _, ok := d.images[name]; !ok {
			faults = append(faults, fmt.Errorf("image %s is missing from images/*.tar", name))
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := errors.Join(faults...); err != nil {
		return &problem.Problem{
			Code: CodeIncomplete, Severity: problem.Error,
			Message:  "cannot make a bundle from " + d.From,
			Evidence: err.Error(),
			Remedy:   "Add or replace these in the folder, or leave out --from to download everything.",
		}
	}
	return nil
}

// settle takes the version that a program has told.
func (d *draft) settle(program, version string) error {
	if d.Version != "" && d.Version != version {
		return fmt.Errorf("%s is %s, not %s", program, version, d.Version)
	}
	d.Version = version
	return nil
}

// addOptional adds components that are of use only together: all, or none.
func (d *draft) addOptional(group []component) error {
	var faults []error
	var names []string
	absent := 0
	for _, c := range group {
		c.version = "" // the folder decides
		err := d.addLocal(c)
		if errors.Is(err, errAbsent) {
			absent++
		}
		faults, names = append(faults, err), append(names, c.name)
	}
	if absent == len(group) {
		d.Progress(fmt.Sprintf("no %s in %s: the host must have its own", strings.Join(names, " or "), d.From))
		return nil
	}
	return errors.Join(faults...)
}

var (
	errAbsent     = errors.New("is missing")
	versionInName = regexp.MustCompile(`\d+\.\d+\.\d+(-(alpha|beta|rc)[.\d]*\d)?`)
)

func (d *draft) addLocal(c component) error {
	pattern := c.expand(c.local, d.Arch)
	names, err := fs.Glob(os.DirFS(d.From), pattern)
	switch {
	case err != nil:
		return err
	case len(names) == 0:
		return fmt.Errorf("%s %w", pattern, errAbsent)
	}
	slices.SortFunc(names, func(a, b string) int { return release.Compare(versionIn(b), versionIn(a)) })
	minors := slices.CompactFunc(slices.Clone(names), func(a, b string) bool { return release.MinorsAhead(versionIn(a), versionIn(b)) == 0 })
	if len(names) > 1 && (c.name != Containerd || len(minors) < len(names)) {
		return fmt.Errorf("keep only one of %s", strings.Join(names, ", "))
	}
	c.version = cmp.Or(versionIn(names[0]), c.version)
	err = d.addFile(c, filepath.Join(d.From, names[0]))
	for _, older := range names[1:] {
		err = errors.Join(err, d.addFile(containerdStep(versionIn(older)), filepath.Join(d.From, older)))
	}
	return err
}

// versionIn returns the first version in a text, with a leading v, or "".
func versionIn(text string) string {
	if number := versionInName.FindString(text); number != "" {
		return "v" + number
	}
	return ""
}

func (d *draft) addArchives() error {
	names, err := fs.Glob(os.DirFS(d.From), "images/*.tar")
	faults := []error{err}
	// macOS leaves a ._ file beside each that it copies.
	for _, name := range slices.DeleteFunc(names, func(n string) bool { return strings.HasPrefix(n, "images/.") }) {
		if err := d.addArchive(filepath.Join(d.From, name)); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(faults...)
}

func (d *draft) addArchive(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	d.archives = append(d.archives, f)
	info, err := f.Stat()
	if err != nil {
		return err
	}
	images, err := ociarchive.Read(io.NewSectionReader(f, 0, info.Size()), d.Arch)
	if err != nil {
		return err
	}
	for _, image := range images {
		if earlier, ok := d.images[image.Name]; ok && earlier.ID() != image.ID() {
			return fmt.Errorf("another image is also named %s", image.Name)
		}
		d.images[image.Name] = image
	}
	return nil
}
