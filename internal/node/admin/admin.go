// Package admin has the commands that act on the cluster or only inspect this
// host. They need no daemon, and may run while one does.
package admin

import (
	"context"
	"slices"
	"sync"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

// Admin runs those commands.
type Admin struct{ ops.Env }

func (a *Admin) administrator(ctx context.Context) (*member.Member, *kube.Connection, error) {
	m, err := a.InCluster(true)
	if err != nil {
		return nil, nil, err
	}
	api, err := m.AnyAPI(ctx)
	return m, api, err
}

// writer is like administrator, but fails during a restore, which would discard the command's change.
func (a *Admin) writer(ctx context.Context) (*member.Member, *kube.Connection, error) {
	if err := a.CheckNoRestore(ctx); err != nil {
		return nil, nil, err
	}
	return a.administrator(ctx)
}

// API returns a connection to an API server that is ready, with the node's own rights.
func (a *Admin) API(ctx context.Context) (*kube.Connection, error) {
	m, err := a.InCluster(false)
	if err != nil {
		return nil, err
	}
	return m.AnyAPI(ctx)
}

// Look returns the cluster as it is now.
func (a *Admin) Look(ctx context.Context) (cluster.View, error) {
	m, err := a.InCluster(false)
	if err != nil {
		return cluster.View{}, err
	}
	return m.Look(ctx)
}

// Certificates lists the certificates in use, and compares each with the one that its server presents.
func (a *Admin) Certificates(ctx context.Context) ([]pki.Certificate, error) {
	if !a.Store.Get().Node.HasCluster() {
		_, err := a.InCluster(false)
		return nil, err
	}
	list := a.Current().Certificates()
	var wg sync.WaitGroup
	for i := range list {
		wg.Go(func() { list[i].Compare(ctx) })
	}
	wg.Wait()
	return list, nil
}

// Doctor runs the preflight checks, and judges the config, without changing
// anything.
func (a *Admin) Doctor(ctx context.Context, input desired.Input) (_ problem.List, err error) {
	defer problem.Recover(&err)
	st := a.Store.Get()
	d := a.Desired.Weigh(input, st)
	found := d.Objections
	if have := ops.Observe(a.Env, st, d); have.Standing == lifecycle.Foreign || have.Removed {
		found = slices.Concat(found, ops.Refusal(a.Env, st, d, have))
	}
	if !d.Known {
		if input.Err != nil {
			return found, nil
		}
		// Check the host for the config's role, even though the config has other problems.
		d.Settings = desired.SettingsOf(input, state.State{})
		_ = d.Resolve(state.State{}, a.Deps) // The objections have this error already.
	}
	def, entry := ops.Definition{Options: ops.Options{OnlyWaits: true}}, state.Operation{Target: d.Settings, Bundle: d.Bundle}
	joins := d.Move == lifecycle.MoveIn && !desired.Joining(st)
	if joins {
		if def, err = ops.Find(lifecycle.DoJoin); err != nil {
			return nil, err
		}
		entry = ops.Begin(lifecycle.DoJoin, st, d)
	}
	m := ops.NewRun(a.Env, def, entry).Member
	if m.Node.Facts, err = a.Host.Inspect(); err != nil {
		return nil, err
	}
	return slices.Concat(found, m.Check(ctx, member.Preflight{Prepared: a.MainRuns(), Images: true, Joining: joins})), nil
}
