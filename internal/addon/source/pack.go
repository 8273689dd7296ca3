package source

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/config"
)

// maxUnpacked bounds what a pack, or anything else that is compressed here, expands to.
const maxUnpacked = 256 << 20

// Pack is the add-ons' sources as a bundle carries them, by what the config calls them.
type Pack map[string]Part

// Compress returns a value as gzipped JSON. The same value gives the same bytes.
func Compress(v any) ([]byte, error) {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	if err := json.NewEncoder(w).Encode(v); err != nil {
		return nil, err
	}
	err := w.Close()
	return data.Bytes(), err
}

// Expand undoes Compress.
func Expand[T any](data []byte) (value T, err error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return value, err
	}
	// Reading to the end is what checks the checksum.
	if data, err = io.ReadAll(io.LimitReader(r, maxUnpacked)); err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// versionKey names the part whose digest is the version that an add-on had when it was packed.
func versionKey(addon string) string { return "version of " + addon }

// unpack finds a part. Unless a digest pins that, it also says if it is of another version than the add-on's.
// It passes over a pack that is damaged: the source's own error then says what is missing.
func (l *load) unpack(key string, pinned bool) (_ Part, found bool, unfit error) {
	packs := []func() ([]byte, error){func() ([]byte, error) { return l.Pack, nil }}
	if l.Packs != nil {
		for _, path := range l.Packs() {
			packs = append(packs, func() ([]byte, error) { return os.ReadFile(path) })
		}
	}
	for _, read := range packs {
		data, err := read()
		pack, errPack := Expand[Pack](data)
		if err != nil || errPack != nil || pack[key].Digest == "" {
			continue
		}
		if have, want := pack[versionKey(l.Addon.Name)].Digest, l.Addon.Version; !pinned && have != "" && want != "" && have != want {
			unfit = fmt.Errorf("the bundle holds its version %s, and the config names %s; change the version and the bundle together", have, want)
		}
		return pack[key], true, unfit
	}
	return Part{}, false, nil
}

// Gather returns the pack of a config's add-ons, and the images that they need.
func (l *Loader) Gather(ctx context.Context, cfg config.Config) (data []byte, images []string, err error) {
	pack := Pack{}
	for _, a := range cfg.Addons {
		entry, _ := catalog.Of(a)
		a.Version = cmp.Or(a.Version, entry.VersionFor(cfg.Version))
		loaded, err := l.Load(ctx, Request{Config: cfg, Addon: a, Everything: true})
		var plan catalog.Plan
		if err == nil {
			plan, err = loaded.Plan(catalog.Facts{PodCIDRs: cfg.Network.PodCIDRs})
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the add-on %s: %w", a.Name, err)
		}
		maps.Copy(pack, loaded.Parts)
		pack[versionKey(a.Name)] = Part{Digest: a.Version}
		images = append(images, plan.Images...)
	}
	data, err = Compress(pack)
	return data, images, err
}
