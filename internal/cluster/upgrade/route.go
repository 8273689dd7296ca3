package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/state"
)

// Sources are where a route finds the releases between its ends.
type Sources struct {
	// Bundles are the bundles that the operator gave. A bundle for a minor version that the node has
	// passed is ignored, so that a command that failed half way can be repeated.
	Bundles []state.Hop
	// Staged are the versions that the cluster has chosen or the node has fetched. The first entry for
	// each minor version is used.
	Staged []string
}

// FindRoute lists one hop for each minor version, as Kubernetes cannot skip any. The kubelet's
// current version is always an allowed target, which cancels an upgrade.
func FindRoute(p state.Parts, to string, from Sources) (route state.Route, err error) {
	switch {
	case to == p.Kubelet:
	case config.DistributionOf(to) != config.DistributionOf(p.Kubelet):
		return nil, refusal(CodePath, fmt.Sprintf("%s is no release of %s, which this node runs", to, config.DistributionOf(p.Kubelet)), "write one in the form of "+p.Kubelet)
	case release.Older(to, p.ControlPlane):
		return nil, refusal(CodePath, fmt.Sprintf("%s is older than this node's %s, and Kubernetes cannot be downgraded", to, p.ControlPlane),
			"choose "+p.ControlPlane+" or a later one; 'kubetend rollback' takes back the last upgrade")
	}
	for minor := release.NextMinor(p.Kubelet); release.MinorsAhead(to, minor) > 0; minor = release.NextMinor(minor) {
		version := from.choose(minor, p)
		if version == "" {
			return nil, refusal(CodePath, fmt.Sprintf("the way from %s to %s leads through %s, of which kubetend knows no release", p.Kubelet, to, minor),
				"give the command a --bundle of "+minor+", or upgrade to a release of "+minor+" first")
		}
		route = append(route, state.Hop{Version: version})
	}
	route = append(route, state.Hop{Version: to})
	return route, assign(route, from.Bundles, p)
}

// choose returns the release by which to pass through a minor version, or "".
func (s Sources) choose(minor string, p state.Parts) string {
	// An earlier try may have left the control plane there.
	candidates := slices.Concat(state.Route(s.Bundles).Versions(), []string{p.ControlPlane}, s.Staged, []string{release.Tested(minor)})
	for _, version := range candidates {
		if release.Minor(version) == minor && config.DistributionOf(version) == config.DistributionOf(p.Kubelet) && !release.Older(version, p.ControlPlane) {
			return version
		}
	}
	return ""
}

// assign gives each hop its bundle, and refuses a bundle that would be silently ignored.
func assign(r state.Route, bundles []state.Hop, p state.Parts) error {
	useless := func(b state.Hop) error {
		return refusal(CodePath, fmt.Sprintf("%s is for Kubernetes %s, and this node needs %s", b.Bundle, b.Version, strings.Join(r.Versions(), ", ")),
			"give one bundle for each of those releases that the node cannot download")
	}
	for _, b := range bundles {
		switch i := slices.Index(r.Versions(), b.Version); {
		case i < 0 && release.MinorsAhead(b.Version, p.Kubelet) > 0:
			return useless(b)
		case i < 0:
		case r[i].Bundle != "" && r[i].Bundle != b.Bundle:
			return refusal(CodePath, fmt.Sprintf("%s and %s are both for Kubernetes %s", r[i].Bundle, b.Bundle, b.Version), "give one of them")
		default:
			r[i].Bundle = b.Bundle
		}
	}
	if bundles != nil && !r.HasBundle() {
		return useless(bundles[0])
	}
	return nil
}
