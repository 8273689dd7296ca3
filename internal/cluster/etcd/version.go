package etcd

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubetend/kubetend/internal/base/release"
)

// The functions in this file take versions and image tags. They assume nothing about a tag that is
// not a version, which is the operator's own choice.

// Crosses reports whether the upgrade changes the data format, so that the old version can no longer
// open the data.
func Crosses(from, to string) bool {
	a, errFrom := version.ParseGeneric(from)
	b, errTo := version.ParseGeneric(to)
	return errFrom == nil && errTo == nil && a.LessThan(version.MajorMinor(b.Major(), b.Minor()))
}

// Bridge returns the image tag that a member has to run between the two versions, or "".
func Bridge(from, to string) string {
	if !Crosses(from, to) {
		return ""
	}
	running := version.MustParseGeneric(from)
	bridge := release.EtcdBridgeFrom(fmt.Sprintf("%d.%d", running.Major(), running.Minor()))
	if bridge == "" || running.AtLeast(version.MustParseGeneric(bridge)) {
		return ""
	}
	return bridge
}

// Reached reports whether the cluster may have moved its data to the tag's format.
func (s Survey) Reached(tag string) bool {
	_, moved := s.Find(func(m Member) bool { return m.Storage != "" && !Crosses(m.Storage, tag) })
	return moved || s.Members == nil
}
