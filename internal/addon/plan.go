package addon

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/cluster/kube"
)

// plan is a catalog.Plan with its objects in a form that takes little memory.
type plan struct {
	catalog.Plan
	stages   [][]desired
	teardown []desired
	own      bool
	facts    string // the digest of those that it was made for
	// claims has each object with and without its namespace, as that is not known to apply.
	claims map[manifest.ID]bool
}

// desired is one object as it is to be.
type desired struct {
	id      manifest.ID
	version string
	json    []byte
	digest  string
}

func kindOf(id manifest.ID, version string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: id.Group, Version: version, Kind: id.Kind}
}

// plan returns the plan of a package, or why there is none.
func (p *pass) plan(ctx context.Context, of ref) (_ *plan, found []manifest.Finding) {
	made, facts := p.runner.plans[of.Content], manifest.Digest(p.cluster.Facts)
	// Only the catalogue's entries go by the facts, which change with every Node.
	if made == nil || !made.own && made.facts != facts {
		// The watch wakes the runner when content comes that is not there yet.
		if chunks, err := listContent(ctx, p.session); err == nil && !of.among(chunks) {
			return nil, []manifest.Finding{{Reason: "no control plane has published its content", Detail: "see 'kubetend addons list' on those that list it"}}
		}
		found = p.tries.attempt("its content "+of.Content, func() error {
			pkg, err := of.fetch(ctx, p.connect)
			if err == nil {
				made, err = newPlan(pkg, p.cluster.Facts)
			}
			return err
		})
	}
	if found != nil {
		return nil, found
	}
	p.plans[of.Content] = made
	return made, nil
}

func newPlan(pkg catalog.Package, facts catalog.Facts) (*plan, error) {
	objects, err := pkg.Plan(facts)
	if err != nil {
		return nil, err
	}
	made := &plan{Plan: objects, own: pkg.Own, facts: manifest.Digest(facts), claims: map[manifest.ID]bool{}}
	made.Stages, made.Teardown = nil, nil
	for _, stage := range append(objects.Stages, objects.Teardown) {
		list := make([]desired, len(stage))
		for i, o := range stage {
			manifest.Label(o, kube.AddonLabel, pkg.Spec.Name)
			data, err := json.Marshal(o.Object)
			if err != nil {
				return nil, err
			}
			id := manifest.IDOf(o)
			list[i] = desired{id, o.GroupVersionKind().Version, data, manifest.Digest(data)}
			made.claims[id], made.claims[manifest.ID{Group: id.Group, Kind: id.Kind, Name: id.Name}] = true, true
		}
		made.stages = append(made.stages, list)
	}
	last := len(made.stages) - 1
	made.stages, made.teardown = made.stages[:last], made.stages[last]
	return made, nil
}
