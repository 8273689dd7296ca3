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

// unpack passes over a pack that is damaged: the source's own error then says what is missing.
func (l *Loader) unpack(key string) (Part, bool) {
	if l.Packs == nil {
		return Part{}, false
	}
	for _, path := range l.Packs() {
		data, err := os.ReadFile(path)
		if pack, errPack := Expand[Pack](data); err == nil && errPack == nil && pack[key].Digest != "" {
			return pack[key], true
		}
	}
	return Part{}, false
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
		images = append(images, plan.Images...)
	}
	data, err = Compress(pack)
	return data, images, err
}
