package source

import (
	"path/filepath"
	"slices"
)

// Outline says where an add-on's objects come from, so that the loss of a source
// can be told from an edit that takes objects out of one.
type Outline struct {
	// Sources are those that the config lists, and the folders with files in them.
	Sources []string `json:"sources,omitempty"`
	// Empty are the names of the folders and files that hold nothing.
	Empty []string `json:"empty,omitempty"`
}

func (o *Outline) add(path string, filled bool) {
	if filled {
		o.Sources = append(o.Sources, path)
	} else {
		o.Empty = append(o.Empty, filepath.Base(path))
	}
}

// Lost lists what has been emptied or dropped since an earlier outline. A source
// in whose place another has come, such as a later release's URL, is not lost.
func (o Outline) Lost(earlier Outline) (lost []string) {
	if earlier.Sources == nil {
		return nil
	}
	onlyIn := func(a, b []string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(a))), func(name string) bool { return slices.Contains(b, name) })
	}
	if gone := onlyIn(earlier.Sources, o.Sources); len(gone) > len(onlyIn(o.Sources, earlier.Sources)) {
		return gone
	}
	return append(lost, onlyIn(o.Empty, earlier.Empty)...)
}
