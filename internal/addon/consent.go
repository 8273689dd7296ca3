package addon

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// stake is what the deletion of an object depends on.
type stake struct {
	manifest.ID
	// Adopted means that it was there before the add-on, and Pinned that its manifest says to keep it.
	Adopted, Pinned bool
	// Shared means that an add-on still needs it, or something in it.
	Shared bool
	// HoldsData means that a claim or a volume would be deleted with it.
	HoldsData bool
}

// allowedBy reports whether the consent is enough to delete the object.
func (s stake) allowedBy(consent []config.Removal) bool {
	lacks := func(needed config.Removal) bool { return needed != "" && !slices.Contains(consent, needed) }
	return !s.Pinned && !s.Shared && !lacks(s.Consent()) && (!s.Adopted || !lacks(config.RemoveAdopted)) && (!s.HoldsData || !lacks(config.RemoveVolumes))
}

// spared reports whether the config's consent falls short of deleting the object.
func (p *pass) spared(ctx context.Context, o *live.Object) (_ bool, err error) {
	id := manifest.IDOf(o.Object)
	s := stake{
		ID: id, Adopted: adopted(o), Pinned: o.GetAnnotations()["helm.sh/resource-policy"] == "keep",
		Shared: p.claimedByOther(p.name, id) || id.Is("Namespace") && p.inhabited(id.Name),
	}
	if s.allowedBy(p.want.Remove) && !slices.Contains(p.want.Remove, config.RemoveVolumes) {
		if p.holders == nil {
			if p.holders, err = p.findHolders(ctx); err != nil {
				return true, err
			}
		}
		s.HoldsData = p.holders[id]
	}
	return !s.allowedBy(p.want.Remove), nil
}

// inhabited reports whether any add-on has an object in the namespace. One look
// serves for a whole tier of removals, as that of namespaces has nothing that is in one.
func (p *pass) inhabited(namespace string) bool {
	if p.namespaces == nil {
		p.namespaces = map[string]bool{}
		for name := range p.board.records {
			items := p.inventory
			if name != p.name {
				items = inventory{}
				items.read(p.board.stored[recordPrefix+name])
			}
			for id := range items.items {
				p.namespaces[id.Namespace] = true
			}
		}
	}
	return p.namespaces[namespace]
}

// checkOurs keeps a catalogue entry's uninstall from what someone else has installed.
// Sparing its objects would not be enough, as it also removes what those have made.
func (p *pass) checkOurs(ctx context.Context) (found []manifest.Finding) {
	if p.record.Own || slices.Contains(p.want.Remove, config.RemoveAdopted) {
		return nil
	}
	failure := p.tries.attempt("its workloads", func() error {
		for _, it := range p.inventory.list() {
			if it.Rank() != manifest.Workload {
				continue
			}
			o, err := p.find(ctx, it)
			if err != nil {
				return err
			}
			if o != nil && adopted(o) {
				found = append(found, manifest.Finding{About: it.String(), Reason: "was there before the add-on", Detail: "set remove: [adopted]", Final: true})
			}
		}
		return nil
	})
	return append(failure, found...)
}
