package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
)

// CatalogEntry describes an entry of the add-on catalogue, for validating configs.
type CatalogEntry struct {
	Name string
	// After names the entries that it depends on if they are listed too.
	After []string
	// Options are the option keys that the entry accepts. If Needs is not empty, a config must set one of the keys in Needs.
	Options, Needs []string
	// Files are the names of its downloads.
	Files []string
	// CNI, if set, is the only pod network setting that it works with.
	CNI CNI
}

func catalogNames(catalog []CatalogEntry) []string {
	names := make([]string, len(catalog))
	for i, entry := range catalog {
		names[i] = entry.Name
	}
	return names
}

// CutDigest splits a source into its URL and the SHA-256 behind it. It reports
// false for a path.
func CutDigest(source string) (url, sha256 string, isURL bool) {
	url, sha256, _ = strings.Cut(source, "#sha256=")
	return url, strings.ToLower(sha256), strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://")
}

// AddressRange is a span of addresses.
type AddressRange struct {
	// Prefix is set if it was written as a CIDR, and First and Last if not.
	Prefix      netip.Prefix
	First, Last netip.Addr
}

// ParseRange reads a CIDR or FIRST-LAST.
func ParseRange(text string) (r AddressRange, err error) {
	from, to, isSpan := strings.Cut(text, "-")
	if !isSpan {
		r.Prefix, err = netip.ParsePrefix(text)
		return r, err
	}
	var errLast error
	r.First, err = netip.ParseAddr(from)
	r.Last, errLast = netip.ParseAddr(to)
	if err == nil && errLast == nil && (r.First.Is4() != r.Last.Is4() || r.Last.Less(r.First)) {
		err = errors.New("the range ends before it begins")
	}
	return r, errors.Join(err, errLast)
}

// Contains reports whether the address is in the range.
func (r AddressRange) Contains(a netip.Addr) bool {
	return r.Prefix.Contains(a) || r.First.IsValid() && !a.Less(r.First) && !r.Last.Less(a)
}

// Cycle returns a path along the edges that begins and ends at start, or nil.
func Cycle(start string, edges map[string][]string) []string {
	seen := map[string]bool{}
	var from func(name string) []string
	from = func(name string) []string {
		seen[name] = true
		for _, next := range edges[name] {
			if next == start {
				return []string{name, start}
			}
			if !seen[next] {
				if rest := from(next); rest != nil {
					return append([]string{name}, rest...)
				}
			}
		}
		return nil
	}
	return from(start)
}

// mergeAddons adds the add-ons of earlier files to a document's list, and merges
// items that have the same name. The result then replaces the earlier list.
func (d *draft) mergeAddons(document *value) {
	list := document.fields["addons"]
	if list == nil || list.shape != listShape {
		return
	}
	nameOf := func(item *value) string {
		v, _ := item.nearest(path{"name"})
		name, _ := v.scalar.(string)
		return name
	}
	var merged []*value
	if earlier := d.root.fields["addons"]; earlier != nil {
		merged = earlier.items
	}
	seen := map[string]bool{}
	for _, item := range list.items[:min(len(list.items), maxAddons+1)] {
		name := nameOf(item)
		switch i := slices.IndexFunc(merged, func(old *value) bool { return nameOf(old) == name }); {
		case name == "" || i < 0:
			merged = append(merged, item)
		case seen[name]:
			d.add(item.at, path{"addons"}, quote(name)+" is listed twice in this document", "keep one of them")
		default:
			merged[i].merge(item)
		}
		seen[name] = true
	}
	list.items = merged
}
