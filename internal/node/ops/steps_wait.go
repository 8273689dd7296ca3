package ops

import (
	"context"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/node/member"
)

// The steps in this file wait for the node to work.

func waitAPI(ctx context.Context, r *Run) error {
	if err := r.Member.Wait(ctx, r.Member.Serving()); err != nil {
		return err
	}
	// Only warn: a full disk must not keep the node from being ready, and the disk check reports it.
	if err := r.Clock.Note(); err != nil {
		r.Status.Warn(err.Error())
	}
	return r.Driver.Flush(*r.Node)
}

// freeLeases only saves time, because a Lease expires by itself.
func freeLeases(ctx context.Context, r *Run) error {
	elector, elects := r.Driver.(distro.Elector)
	api, err := r.Member.API()
	if err != nil || !elects || r.Member.Servers() != nil || r.Node.Config.Components.StockTiming {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, member.PeerTimeout)
	defer cancel()
	freed, err := elector.FreeLeases(bounded, *r.Node, r.Member.Running(), api)
	if freed != nil {
		r.Status.Notice("freed the Leases of the last " + strings.Join(freed, " and "))
	}
	if err != nil && ctx.Err() == nil {
		r.Status.Warn(err.Error())
	}
	return ctx.Err()
}

func waitComponents(ctx context.Context, r *Run) error {
	return r.Member.Wait(ctx, r.Member.Components())
}

func waitReady(ctx context.Context, r *Run) error {
	if r.Node.Config.Network.CNI != config.CNINone {
		return r.Member.Wait(ctx, r.Member.Readiness())
	}
	return r.Member.Wait(ctx, append(r.Member.Readiness(), networkAddonProbe(r)))
}

// networkAddonProbe reports the add-ons' progress while the host has no pod
// network, because an add-on may provide it.
func networkAddonProbe(r *Run) health.Probe {
	return health.Probe{Name: "pod-network", After: distro.API, Check: func(context.Context) error {
		switch waiting, failures := r.Addons.Statuses().Gate(); {
		case waiting == "" || r.PodNetwork.Exists():
			return nil
		case failures != nil:
			return &failures[0]
		default:
			return health.Failing("there is no pod network yet, and "+waiting, "", "see 'kubetend addons list'")
		}
	}}
}

func crashing(err error) bool { return health.Crashes(problem.From(err, "", "")) != nil }
