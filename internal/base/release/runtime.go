package release

import (
	"slices"
	"time"
)

// The runtime that kubetend installs.
const (
	Containerd = "v2.3.7"
	Runc       = "v1.5.4"
	CNIPlugins = "v1.10.0"
)

// oldestInstalled is the oldest containerd that a kubetend has installed by default.
const oldestInstalled = "v2.1.5"

// ContainerdFollows reports whether containerd's makers support the upgrade from one
// release to another: by a patch, by one minor version, or from one LTS to the next.
func ContainerdFollows(from, to string) bool {
	jump := [2]string{Minor(from), Minor(to)}
	return Older(from, to) && (MinorsAhead(to, from) <= 1 || jump == [2]string{"v1.7", "v2.0"} || jump == [2]string{"v1.7", "v2.3"})
}

// ContainerdSteps lists the releases that lead from one to [Containerd] in the fewest supported upgrades.
func ContainerdSteps(from string) (steps []string) {
	newestFirst := []string{Containerd, "v2.2.10", "v2.1.9", "v1.7.32"}
	for {
		i := slices.IndexFunc(newestFirst, func(to string) bool { return ContainerdFollows(from, to) })
		if i < 0 {
			return steps
		}
		from = newestFirst[i]
		steps = append(steps, from)
	}
}

// BundledContainerds lists the releases that a bundle needs to bring any default node up to date.
func BundledContainerds() []string { return ContainerdSteps(oldestInstalled) }

// ContainerdEnded returns the last day of a release's support, if that has passed.
func ContainerdEnded(version string, now time.Time) (day string, ended bool) {
	day = map[string]string{
		"v1.6": "2025-08-23", "v1.7": "2026-09-30", "v2.0": "2027-03-31", "v2.1": "2026-07-03",
		"v2.2": "2026-11-06", "v2.3": "2028-04-30", "v2.4": "2027-05-16",
	}[Minor(version)]
	return day, passed(day, now)
}

// ContainerdFor returns the oldest release that containerd's makers list for one of
// Kubernetes, or "" if that is a 1.x.
func ContainerdFor(kubernetes string) string {
	if Older(NewestKubernetes, kubernetes) {
		kubernetes = NewestKubernetes
	}
	return minorOf(kubernetes).containerd
}

// RuncEnded reports whether runc's makers no longer mend even a release's severe flaws.
func RuncEnded(version string) bool { return Older(version, "v1.4.0") }
