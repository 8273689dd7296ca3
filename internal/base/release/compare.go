package release

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// parse takes what is no version, such as that of a Node which has not reported
// yet, for the oldest.
func parse(text string) *version.Version {
	if v, err := version.ParseSemantic(text); err == nil {
		return v
	}
	// Such are a minor version, and a distribution's 1.6.20~ds1.
	if v, err := version.ParseGeneric(text); err == nil {
		return version.MustParseSemantic(fmt.Sprintf("%d.%d.%d", v.Major(), v.Minor(), v.Patch()))
	}
	return version.MustParseSemantic("0.0.0")
}

// Compare orders two versions. Unlike in semantic versioning, the number of a
// build counts: +k3s2 follows +k3s1.
func Compare(a, b string) int {
	switch x, y := parse(a), parse(b); {
	case x.LessThan(y):
		return -1
	case y.LessThan(x):
		return 1
	default:
		first, second := x.BuildMetadata(), y.BuildMetadata()
		return cmp.Or(cmp.Compare(len(first), len(second)), cmp.Compare(first, second))
	}
}

// Older reports whether one version comes before another.
func Older(a, b string) bool { return Compare(a, b) < 0 }

// MinorsAhead returns by how many minor versions a is ahead of b.
func MinorsAhead(a, b string) int {
	const perMajor = 1000
	x, y := parse(a), parse(b)
	return int(x.Major()*perMajor+x.Minor()) - int(y.Major()*perMajor+y.Minor())
}

// NextMinor returns the minor version after a version's own, such as v1.35.
func NextMinor(of string) string {
	v := parse(of)
	return "v" + version.MajorMinor(v.Major(), v.Minor()+1).String()
}

// Minor returns a version without its patch number, such as v1.34.
func Minor(of string) string {
	v := parse(of)
	return "v" + version.MajorMinor(v.Major(), v.Minor()).String()
}
