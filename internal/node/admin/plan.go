package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

// Plan is what applying a config would do.
type Plan struct {
	// Operation is empty if there is nothing to do.
	Operation string `json:"operation"`
	Version   string `json:"version,omitempty"`
	// Route lists the releases that an upgrade passes through. Steps then applies to each of them.
	Route   []string        `json:"route,omitempty"`
	Changes []config.Change `json:"changes"`
	Steps   []string        `json:"steps"`
	// Problems say why the config would be refused.
	Problems problem.List `json:"problems"`
	// Notes say where the node would deviate from the config files.
	Notes problem.List `json:"notes,omitempty"`
	// Reapplies means that the config reverts a change that another control plane has made.
	Reapplies bool `json:"-"`
	// Token is the token that the operation would use.
	Token config.Secret `json:"-"`
}

// Plan works out what the input and an offer would do to the node. It changes nothing.
func (a *Admin) Plan(input desired.Input, o desired.Offer) (Plan, error) {
	st := a.Store.Get()
	// Applying a config also tries again what has failed before.
	st.Rejected, st.Retry = nil, state.RetryState{}
	if st.Node.Stage != state.Member {
		st.Bundle = cmp.Or(o.Bundle, a.Desired.EarlierOffer(st))
	}
	if o.Join.Token != "" {
		a.Desired.Apply(&st, o.Join, input)
	}
	replaced, errBundle := a.Desired.ReplacedBundle(input, st)
	if st.Node.Stage == state.Member {
		st.Bundle = replaced
	}
	before := a.Desired.Weigh(input, st)
	st.Reapply = st.Reapply || o.Reapply
	d := a.Desired.Weigh(input, st)
	if errBundle != nil && o.Bundle == "" {
		d.Objections = slices.Concat(d.Objections, problem.From(errBundle, "", ""))
	}
	plan := Plan{Version: d.Config.Version, Changes: append([]config.Change{}, d.Changes...), Steps: []string{}, Problems: problem.List{}}

	plan.Notes, plan.Reapplies = slices.Concat(d.Notes, d.Ignored()), !d.Config.Shared().Equal(before.Config.Shared())
	have := ops.Observe(a.Env, st, d)
	have.Settled = true
	if have.PendingOutdated {
		have.Pending = lifecycle.Nothing
	}
	action := lifecycle.Classify(lifecycle.Desired{Unknown: !d.Known, Move: d.Move, Difference: d.Difference}, have)
	switch {
	case d.Objections != nil && have.Standing != lifecycle.Foreign:
		plan.Problems = d.Objections
	case action == lifecycle.Refuse:
		plan.Problems = ops.Refusal(a.Env, st, d, have)
	case d.Route != nil:
		return a.planUpgrade(plan, st, d.Settings, d.Route)
	case action != lifecycle.Nothing:
		entry := ops.Begin(action, st, d)
		steps, err := ops.StepNames(a.Env, entry)
		plan.Operation, plan.Steps = entry.Name, steps
		if action == lifecycle.DoJoin || action == lifecycle.DoInit && !st.Node.HasCluster() {
			plan.Token = d.Config.Join.Token
		}
		return plan, err
	}
	return plan, nil
}

// PlanUpgrade works out what 'upgrade' would do. It changes nothing.
func (a *Admin) PlanUpgrade(version string, bundles []string) (Plan, error) {
	m, err := a.InCluster(false)
	if err != nil {
		return Plan{}, err
	}
	st := a.Store.Get()
	plan := Plan{Version: m.Node.Config.Version, Changes: []config.Change{}, Steps: []string{}, Problems: problem.List{}}
	route, err := a.FindRoute(m.Node.Parts(), version, bundles...)
	if err != nil {
		plan.Problems = problem.From(err, upgrade.CodePath, "")
		return plan, nil
	}
	if version == plan.Version {
		return plan, nil
	}
	plan.Changes = []config.Change{{Path: "version", From: plan.Version, To: version, Effect: config.Upgrades}}
	return a.planUpgrade(plan, st, st.Node.Settings, route)
}

func (a *Admin) planUpgrade(plan Plan, st state.State, target state.Settings, route state.Route) (_ Plan, err error) {
	plan.Operation, plan.Route, plan.Version = string(lifecycle.DoUpgrade), route.Versions(), route[len(route)-1].Version
	plan.Steps, err = a.stepsOf(a.stages(target, len(st.Cluster.Servers) <= 1))
	return plan, err
}

// CheckAddons checks that the file sources of a config's add-ons can be read,
// from the host or from an available bundle.
func CheckAddons(ctx context.Context, cfg config.Config) (found problem.List) {
	loader := source.Loader{Packs: artifact.NewStore(layout.ArtifactDir).AddonPacks}
	// An unreadable bundle counts as having no add-ons.
	_, loader.Pack, _ = bundle.ReadComponent(cfg.Artifacts.Bundle, bundle.AddonsComponent)
	for _, a := range cfg.Addons {
		// The daemon writes these when it starts.
		a.Manifests = slices.DeleteFunc(slices.Clone(a.Manifests), func(path string) bool { return strings.HasPrefix(path, layout.RunDir+"/") })
		if err := loader.Check(ctx, cfg, a); err != nil {
			found = append(found, problem.Problem{
				Code: addon.CodeFailed, Severity: problem.Error, Message: fmt.Sprintf("the add-on %s cannot be read: %v", a.Name, err),
				Remedy: "correct its sources, or check the config on a host that has them",
			})
		}
	}
	return found
}
