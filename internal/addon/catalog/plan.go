package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// The names under which a package has the operator's own manifests, and a rendered chart.
const (
	OwnFile   = "own"
	ChartFile = "chart"
)

// Package is all that it takes to install an add-on on any cluster.
type Package struct {
	// Spec has only what bears on the objects.
	Spec config.Addon `json:"spec"`
	Own  bool         `json:"own,omitempty"`
	// NoProxy goes with the option importProxy.
	NoProxy string `json:"noProxy,omitempty"`
	// Chart stands for all that the chart was rendered from.
	Chart string `json:"chart,omitempty"`
	// Files are manifests by name, each as a stream of JSON objects.
	Files map[string][]byte `json:"files"`
}

// Facts are what entries have to know of the cluster.
type Facts struct {
	// Hosts are the nodes that take workloads.
	Hosts, TieBreakers []string
	PodCIDRs           []netip.Prefix
	APIPort            int
}

// Plan is the objects of an add-on. Each stage is applied once the one before is ready.
type Plan struct {
	Stages [][]*manifest.Object
	// Teardown has to become ready before anything is removed.
	Teardown []*manifest.Object
	// Leftovers are made by the add-on's pods, and outlast them.
	Leftovers []*manifest.Object
	Ready     []config.ReadyRule
	// HandsOver means that others change the objects, so that drift is not repaired.
	HandsOver bool
	// Images are all that it needs, as far as they can be told.
	Images []string
	Care   Care
}

// Plan works out the objects. It does no I/O.
func (p Package) Plan(facts Facts) (Plan, error) {
	r, err := p.recipe(facts)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{HandsOver: r.HandsOver, Ready: slices.Concat(p.Spec.Ready, unlessRuled(r.Ready, p.Spec.Ready))}
	s := shaper{Package: p, recipe: r, matched: map[int]bool{}, used: map[string]bool{}}
	var ground []*manifest.Object
	for _, stage := range r.Stages {
		objects, err := s.shape(stage)
		if err != nil {
			return Plan{}, err
		}
		for len(objects) > 0 && manifest.IDOf(objects[0]).Rank() == manifest.Ground {
			ground, objects = append(ground, objects[0]), objects[1:]
		}
		plan.Stages = append(plan.Stages, objects)
	}
	plan.Stages = slices.Insert(plan.Stages, 0, ground)
	if plan.Teardown, err = s.shape(r.Teardown); err != nil {
		return Plan{}, err
	}
	if plan.Leftovers, err = p.objects(part{Objects: r.Leftovers}); err != nil {
		return Plan{}, err
	}
	all := slices.Concat(plan.Stages...)
	plan.Images = withSiblings(manifest.Images(slices.Concat(all, plan.Teardown)), r.Siblings)
	if plan.Care = (NoCare{}); !p.Own {
		plan.Care = careOf(p.Spec, facts, all)
	}
	if p.Spec.State == config.Absent {
		return plan, nil
	}
	return plan, s.check(all)
}

func unlessRuled(rules, overriding []config.ReadyRule) []config.ReadyRule {
	return slices.DeleteFunc(rules, func(r config.ReadyRule) bool {
		return slices.ContainsFunc(overriding, func(o config.ReadyRule) bool { return o.Kind == r.Kind })
	})
}

func withSiblings(images, siblings []string) []string {
	if len(images) == 0 {
		return nil
	}
	place, name := path.Split(images[0])
	_, tag, _ := strings.Cut(name, ":")
	for _, sibling := range siblings {
		images = append(images, place+sibling+":"+tag)
	}
	return images
}

// shaper makes the entry's changes and then the operator's, and notes which of the latter have found a target.
type shaper struct {
	Package
	recipe  recipe
	matched map[int]bool
	used    map[string]bool
}

func (s shaper) shape(of part) ([]*manifest.Object, error) {
	objects, err := s.objects(of)
	if err != nil {
		return nil, err
	}
	for _, patch := range s.recipe.Patches {
		if objects, _, err = manifest.Patch(objects, patch); err != nil {
			return nil, fmt.Errorf("the manifest is not as the catalogue expects: %w", err)
		}
	}
	manifest.Override(objects, s.recipe.Images)
	for i, patch := range s.Spec.Patches {
		var matched bool
		if objects, matched, err = manifest.Patch(objects, patch); err != nil {
			return nil, fmt.Errorf("patches[%d]: %w", i, err)
		}
		s.matched[i] = s.matched[i] || matched
	}
	maps.Copy(s.used, manifest.Override(objects, s.Spec.Images))
	for _, o := range objects {
		if err := manifest.Normalize(o); err != nil {
			return nil, fmt.Errorf("%s: %w", manifest.IDOf(o), err)
		}
		// It is taken off again if the kind turns out to have none.
		o.SetNamespace(cmp.Or(o.GetNamespace(), s.Spec.Namespace, metav1.NamespaceDefault))
	}
	slices.SortStableFunc(objects, func(a, b *manifest.Object) int { return cmp.Compare(manifest.IDOf(a).Rank(), manifest.IDOf(b).Rank()) })
	return objects, nil
}

// check refuses what is most likely a slip, and would else go unnoticed.
func (s shaper) check(objects []*manifest.Object) error {
	if len(objects) == 0 {
		return fmt.Errorf("it has no objects; to uninstall it, set state: %s", config.Absent)
	}
	for i, patch := range s.Spec.Patches {
		if !s.matched[i] {
			return fmt.Errorf("patches[%d] finds no %s", i, strings.TrimSpace(patch.Kind+" "+patch.Name))
		}
	}
	for _, from := range slices.Sorted(maps.Keys(s.Spec.Images)) {
		if !s.used[from] {
			return fmt.Errorf("images names %s, which none of its pods uses", from)
		}
	}
	return nil
}
