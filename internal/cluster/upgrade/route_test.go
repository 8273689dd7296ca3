package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/state"
)

func TestRoutes(t *testing.T) {
	const k3s = "v1.33.4+k3s2"
	for _, c := range []struct {
		from           state.Parts
		to             string
		bundles, store string
		want           string
	}{
		{to: "v1.33.4", want: "v1.33.4"},
		{to: "v1.33.9", want: "v1.33.9"},
		{to: "v1.34.0", want: "v1.34.0"},
		{to: "v1.33.3", want: "cannot be downgraded"},
		{to: "v1.36.1", want: "v1.34.3 v1.35.12 v1.36.1"},
		{to: "v1.36.1", store: "v1.35.4 v1.35.2 v1.34.1+k3s1", want: "v1.34.3 v1.35.4 v1.36.1"},
		{to: "v1.36.1", bundles: "v1.36.1 v1.35.1", store: "v1.35.4", want: "v1.34.3 v1.35.1=1 v1.36.1=0"},
		{to: "v1.35.1", from: state.Parts{ControlPlane: "v1.34.5"}, store: "v1.34.9", want: "v1.34.5 v1.35.1"},
		{to: "v1.35.1", from: state.Parts{ControlPlane: "v1.34.5"}, bundles: "v1.34.2", want: "0 is for Kubernetes v1.34.2, and this node needs v1.34.5, v1.35.1"},
		{to: "v1.34.3", bundles: "v1.33.4 v1.34.3", want: "v1.34.3=1"},
		{to: "v1.34.3", bundles: "v1.33.4", want: "0 is for Kubernetes v1.33.4"},
		{to: "v1.34.3", bundles: "v1.34.3 v1.35.0", want: "1 is for Kubernetes v1.35.0"},
		{to: "v1.35.1", bundles: "v1.34.1 v1.34.2", want: "1 is for Kubernetes v1.34.2"},
		{to: "v1.34.3", bundles: "v1.34.3 v1.34.3", want: "0 and 1 are both for"},
		{to: "v1.40.0", want: "leads through v1.38"},
		{to: "v2.0.0", want: "leads through v1.38"},
		{from: state.Parts{Kubelet: k3s}, to: "v1.33.4+k3s10", want: "v1.33.4+k3s10"},
		{from: state.Parts{Kubelet: k3s}, to: "v1.33.4+k3s1", want: "cannot be downgraded"},
		{from: state.Parts{Kubelet: k3s}, to: "v1.34.0", want: "no release of k3s"},
		{from: state.Parts{Kubelet: k3s}, to: "v1.35.0+k3s1", want: "leads through v1.34"},
		{from: state.Parts{Kubelet: k3s}, to: "v1.35.0+k3s1", bundles: "v1.34.2+k3s1", want: "v1.34.2+k3s1=0 v1.35.0+k3s1"},
	} {
		sources := Sources{Staged: strings.Fields(c.store)}
		for i, version := range strings.Fields(c.bundles) {
			sources.Bundles = append(sources.Bundles, state.Hop{Version: version, Bundle: fmt.Sprint(i)})
		}
		if c.from.Kubelet == "" {
			c.from.Kubelet = old
		}
		route, err := FindRoute(c.from.With(c.from.Kubelet), c.to, sources)
		var hops []string
		for _, hop := range route {
			hops = append(hops, strings.TrimSuffix(hop.Version+"="+hop.Bundle, "="))
		}
		if err != nil && !strings.Contains(problem.From(err, "", "")[0].Message, c.want) || err == nil && strings.Join(hops, " ") != c.want {
			t.Errorf("%+v: got %q, %v", c, hops, err)
		}
	}
}
