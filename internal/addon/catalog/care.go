package catalog

import (
	"context"

	"github.com/kubetend/kubetend/internal/addon/live"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/config"
)

// Care is what an entry needs beyond data. Each method can be called again.
type Care interface {
	// Prepare runs before the objects are applied.
	Prepare(context.Context, *live.Session) error
	// Check runs once they all are, and says what else is not ready.
	Check(ctx context.Context, s *live.Session, upgrading bool) ([]manifest.Finding, error)
	// Permit runs before an uninstall. It refuses one that would lose data without consent.
	Permit(ctx context.Context, s *live.Session, consent []config.Removal) ([]manifest.Finding, error)
	// Sweep runs after objects have been removed.
	Sweep(ctx context.Context, s *live.Session, uninstalled bool) error
}

// NoCare is the care of an add-on that needs none.
type NoCare struct{}

// Prepare implements [Care].
func (NoCare) Prepare(context.Context, *live.Session) error { return nil }

// Check implements [Care].
func (NoCare) Check(context.Context, *live.Session, bool) ([]manifest.Finding, error) {
	return nil, nil
}

// Permit implements [Care].
func (NoCare) Permit(context.Context, *live.Session, []config.Removal) ([]manifest.Finding, error) {
	return nil, nil
}

// Sweep implements [Care].
func (NoCare) Sweep(context.Context, *live.Session, bool) error { return nil }

func careOf(spec config.Addon, facts Facts, objects []*manifest.Object) Care {
	switch spec.Name {
	case "longhorn":
		return &longhorn{facts: facts, disk: spec.Options.Disk, engine: engineImage(objects), repairs: map[string]int{}}
	case "kubevirt":
		return kubeVirt{}
	case "debug-user":
		return debugUser{}
	case "kube-vip":
		return kubeVIP{services: spec.Options.Range}
	}
	return NoCare{}
}

func listNodes(ctx context.Context, s *live.Session) ([]*live.Object, error) {
	return s.List(ctx, live.Query{APIVersion: "v1", Kind: "Node"})
}
