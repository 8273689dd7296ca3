package addon

import (
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

func TestWhatADeletionNeedsConsentFor(t *testing.T) {
	var (
		plain     = manifest.ID{Kind: "ConfigMap"}
		claim     = manifest.ID{Kind: "PersistentVolumeClaim"}
		namespace = manifest.ID{Kind: "Namespace"}
		crd       = manifest.ID{Group: "apiextensions.k8s.io", Kind: manifest.CRD}
	)
	all := []config.Removal{config.RemoveCRDs, config.RemoveNamespaces, config.RemoveVolumes, config.RemoveAdopted, config.RemoveSources}
	for name, c := range map[string]struct {
		stake stake
		needs []config.Removal
		never bool
	}{
		"a plain object":               {stake: stake{ID: plain}},
		"a namesake of a claim":        {stake: stake{ID: manifest.ID{Group: "example.com", Kind: "PersistentVolumeClaim"}}},
		"a claim":                      {stake: stake{ID: claim}, needs: []config.Removal{config.RemoveVolumes}},
		"a virtual machine":            {stake: stake{ID: manifest.ID{Group: "kubevirt.io", Kind: "VirtualMachine"}}, needs: []config.Removal{config.RemoveVolumes}},
		"the owner of a claim":         {stake: stake{ID: plain, HoldsData: true}, needs: []config.Removal{config.RemoveVolumes}},
		"a CRD":                        {stake: stake{ID: crd}, needs: []config.Removal{config.RemoveCRDs}},
		"the CRD of a claim's owner":   {stake: stake{ID: crd, HoldsData: true}, needs: []config.Removal{config.RemoveCRDs, config.RemoveVolumes}},
		"a namespace":                  {stake: stake{ID: namespace}, needs: []config.Removal{config.RemoveNamespaces}},
		"a namespace with a claim":     {stake: stake{ID: namespace, HoldsData: true}, needs: []config.Removal{config.RemoveNamespaces, config.RemoveVolumes}},
		"what was there before":        {stake: stake{ID: plain, Adopted: true}, needs: []config.Removal{config.RemoveAdopted}},
		"a claim that was there first": {stake: stake{ID: claim, Adopted: true}, needs: []config.Removal{config.RemoveVolumes, config.RemoveAdopted}},
		"what its manifest keeps":      {stake: stake{ID: plain, Pinned: true}, never: true},
		"what another add-on needs":    {stake: stake{ID: plain, Shared: true}, never: true},
	} {
		for bits := range 1 << len(all) {
			var consent []config.Removal
			for i, word := range all {
				if bits&(1<<i) != 0 {
					consent = append(consent, word)
				}
			}
			want := !c.never && !slices.ContainsFunc(c.needs, func(word config.Removal) bool { return !slices.Contains(consent, word) })
			if c.stake.allowedBy(consent) != want {
				t.Errorf("%s with %v: allowed is %t", name, consent, !want)
			}
		}
	}
}

func TestAllThatAClaimDependsOnHoldsData(t *testing.T) {
	objects := map[manifest.ID]*manifest.Object{}
	add := func(apiVersion, kind, namespace, name string, owners ...*manifest.Object) *manifest.Object {
		o := reference(apiVersion, kind, namespace, name)
		for _, owner := range owners {
			o.SetOwnerReferences(append(o.GetOwnerReferences(),
				metav1.OwnerReference{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), Controller: new(true)}))
		}
		objects[manifest.IDOf(o)] = o
		return o
	}
	add("v1", "Namespace", "", "shop")
	add("v1", "Namespace", "", "jobs")
	add("apiextensions.k8s.io/v1", manifest.CRD, "", "databases.example.com")
	add("example.com/v1", "Database", "shop", "without-claims")
	// Owners may form a loop, or be gone.
	database := add("example.com/v1", "Database", "shop", "orders", reference("apps/v1", "StatefulSet", "shop", "db"), reference("v1", "Secret", "shop", "gone"))
	claim := add("v1", "PersistentVolumeClaim", "shop", "data", add("apps/v1", "StatefulSet", "shop", "db", database))
	scratch := add("v1", "PersistentVolumeClaim", "jobs", "scratch", add("v1", "Pod", "jobs", "job"))

	holders, err := holdersOf([]*manifest.Object{claim, scratch}, func(ref *manifest.Object) (*manifest.Object, string, error) {
		return objects[manifest.IDOf(ref)], "databases.example.com", nil
	})
	var names []string
	for id := range maps.Keys(holders) {
		names = append(names, id.Name)
	}
	if slices.Sort(names); err != nil || strings.Join(names, " ") != "databases.example.com db orders shop" {
		t.Errorf("got %v, %v", names, err)
	}
}
