package source

import (
	"path/filepath"
	"slices"
)

// Outline says where an add-on's objects come from, so that the loss of a source
// can be told from an edit that takes objects out of one.
type Outline struct {
	// Sources are those that the config lists, and Layouts has what is in each.
	Sources []string `json:"sources,omitempty"`
	Layouts []Layout `json:"layouts,omitempty"`
	// Values are the files of its chart's values.
	Values []string `json:"values,omitempty"`
}

// Layout names the folders of one source that have files, and the folders and files that hold nothing.
type Layout struct {
	Filled []string `json:"filled,omitempty"`
	Empty  []string `json:"empty,omitempty"`
}

// note adds a path to the layout of the source that is being read.
func (l *load) note(path string, filled bool) {
	if below, err := filepath.Rel(l.root, path); err == nil {
		path = below
	}
	if filled {
		l.layout.Filled = append(l.layout.Filled, path)
	} else {
		l.layout.Empty = append(l.layout.Empty, path)
	}
}

// Lost lists what has been emptied or dropped since an earlier outline. A source
// in whose place another has come, such as a later release's URL, is not lost.
func (o Outline) Lost(earlier Outline) []string {
	lost := slices.Concat(dropped(earlier.Sources, o.Sources), dropped(earlier.Values, o.Values))
	came := onlyIn(o.Sources, earlier.Sources)
	for i, name := range earlier.Sources[:min(len(earlier.Sources), len(earlier.Layouts))] {
		if !slices.Contains(o.Sources, name) && len(came) > 0 {
			name, came = came[0], came[1:]
		}
		if at := slices.Index(o.Sources, name); at >= 0 && at < len(o.Layouts) {
			was, now := earlier.Layouts[i], o.Layouts[at]
			for _, path := range slices.Concat(dropped(was.Filled, now.Filled), onlyIn(now.Empty, was.Empty)) {
				lost = append(lost, filepath.Join(name, path))
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lost)))
}

// dropped lists the names that are gone, unless as many others have come.
func dropped(was, now []string) []string {
	if gone := onlyIn(was, now); len(gone) > len(onlyIn(now, was)) {
		return gone
	}
	return nil
}

func onlyIn(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(name string) bool { return slices.Contains(b, name) })
}
