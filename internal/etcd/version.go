package etcd

import (
	"k8s.io/apimachinery/pkg/util/version"
)

// bridgeTag is the image of the first 3.5 from which etcd's makers allow the move
// to 3.6. From an earlier one, members that were removed long ago can come back.
const bridgeTag = "3.5.26-0"

// The functions in this file take versions and image tags. One that is neither
// is an operator's own choice, of which nothing is assumed.

// Crosses reports whether going from one to the other changes the format of the
// data, so that the first can no longer open it.
func Crosses(from, to string) bool {
	a, errFrom := version.ParseGeneric(from)
	b, errTo := version.ParseGeneric(to)
	return errFrom == nil && errTo == nil && a.LessThan(version.MajorMinor(b.Major(), b.Minor()))
}

// Bridge returns the image tag that a member has to run on its way, or "".
func Bridge(from, to string) string {
	if Crosses(from, to) && version.MustParseGeneric(from).LessThan(version.MustParseGeneric(bridgeTag)) {
		return bridgeTag
	}
	return ""
}

// Reached reports whether the cluster may have moved its data to the tag's format.
func (s Survey) Reached(tag string) bool {
	_, moved := s.Find(func(m Member) bool { return m.Storage != "" && !Crosses(m.Storage, tag) })
	return moved || s.Members == nil
}
