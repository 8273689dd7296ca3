package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/source"
	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

func (n *Node) newKeeper() *addon.Keeper {
	return &addon.Keeper{
		Loader: &source.Loader{CacheDir: layout.AddonDir, Packs: n.artifacts.AddonPacks},
		Notice: n.notice,
		// Only a committed config counts: one that is undone must not have uninstalled anything.
		Settings: func() addon.Settings {
			st := n.store.Get()
			op := st.Operation
			return addon.Settings{
				Config: st.Node.Config, Active: st.Node.Stage == state.Member && st.Cluster.Belongs() && st.Node.Config.Role.Votes(),
				Changing: op.Name != "" && !op.Did(stepCommit) && !reflect.DeepEqual(op.Target.Config.Addons, st.Node.Config.Addons),
			}
		},
	}
}

// CheckAddons reads the sources of a config's add-ons that are files, or else finds them in a bundle at hand.
func CheckAddons(ctx context.Context, cfg config.Config) (found problem.List) {
	loader := source.Loader{Packs: artifact.NewStore(layout.ArtifactDir).AddonPacks}
	// A bundle that cannot be read has none.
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

// Addons describes the cluster's add-ons. A worker knows of none.
func (n *Node) Addons() addon.Statuses { return n.addons.Statuses() }

// PauseAddons holds these add-ons back, in place of any that were.
func (n *Node) PauseAddons(names []string) { n.addons.Pause(names) }

// RereadAddons is for an operator's request to apply the input.
func (n *Node) RereadAddons(input Input) {
	if input.Err == nil {
		n.addons.Reread(settingsOf(input, n.store.Get()).Config.Addons)
	}
}

// informAddons tells the keeper of a view. A lone node is elected without a Lease.
func (w *watch) informAddons(view cluster.View) {
	cfg := w.site.Config
	c := addon.Cluster{
		Facts:   catalog.Facts{PodCIDRs: cfg.Network.PodCIDRs, APIPort: cfg.API.Port},
		Servers: slices.Sorted(maps.Keys(view.Servers)), TurnHolder: view.Turn.Holder,
		Elected: w.elected.Load() || !w.site.Cluster.Others,
	}
	for _, n := range view.Nodes {
		if n.Role == config.TieBreaker {
			c.TieBreakers = append(c.TieBreakers, n.Name)
		} else {
			c.Hosts = append(c.Hosts, n.Name)
		}
	}
	w.addons.Observe(c)
}

// networkAddonProbe tells of the add-ons while the host has no pod network, which one of them may bring.
func (w *work) networkAddonProbe() health.Probe {
	return health.Probe{Name: "pod-network", After: distro.API, Check: func(context.Context) error {
		switch waiting, failures := w.Addons().Gate(); {
		case waiting == "" || podnet.Exists():
			return nil
		case failures != nil:
			return &failures[0]
		default:
			return health.Failing("there is no pod network yet, and "+waiting, "", "see 'kubetend addons list'")
		}
	}}
}

// debugUser returns the credentials of the add-on debug-user.
func (n *Node) debugUser(ctx context.Context) (*clientcmdapi.AuthInfo, error) {
	_, api, err := n.administrator(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, catalog.DebugAccount, metav1.GetOptions{})
	if err == nil && len(secret.Data["token"]) == 0 {
		err = errors.New("the controller manager has not issued it yet")
	}
	if err != nil {
		return nil, fmt.Errorf("read the token of the add-on debug-user: %w", err)
	}
	return &clientcmdapi.AuthInfo{Token: string(secret.Data["token"])}, nil
}
