// Package release states the versions that this build of kubetend was made for.
package release

import (
	"runtime/debug"
	"strings"
)

// The Kubernetes releases that kubetend is tested on. Newer ones are accepted
// with a notice.
const (
	OldestKubernetes = "v1.33.4"
	NewestKubernetes = "v1.37.3"
)

// DefaultK3s is the release of k3s that its driver was written for.
const DefaultK3s = "v1.34.2+k3s1"

// stamp is the version that make gives the linker.
var stamp string //nolint:gochecknoglobals // The linker can set only a variable.

// Version returns the version of kubetend itself, as make or else the Go toolchain
// stamped it.
func Version() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "v0.0.0-devel"
}
