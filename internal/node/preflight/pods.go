package preflight

import (
	"context"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

func (n node) checkStaticPods(context.Context) (problem.List, error) {
	if len(n.StaticPods.Own) == 0 {
		return nil, nil
	}
	return warning("the host has static pods of its own, which will run in the cluster that it joins",
		strings.Join(n.StaticPods.Own, "\n"), "Nothing, if you want them. Otherwise remove those files."), nil
}

func (n node) checkLeftoverManifests(context.Context) (problem.List, error) {
	if len(n.StaticPods.ControlPlane) == 0 {
		return nil, nil
	}
	return failure("the host has manifests of an earlier control plane", strings.Join(n.StaticPods.ControlPlane, "\n"),
		"Remove them, or add control-plane-manifests to preflight.waive to have them moved aside."), nil
}
