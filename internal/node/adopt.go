package node

import (
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file take over a node that another tool has made. They
// write none of the files on which a pod's life depends.

// IntendAdoption records the request, unless the host has a node of kubetend's.
func (n *Node) IntendAdoption(bundle string) error {
	return n.store.Update(func(s *state.State) {
		if s.Node.Stage == state.Untouched {
			s.Adopting, s.Bundle = true, bundle
		}
	})
}

func (w *work) adoptSteps(b blocks) steps {
	return slices.Concat(steps{{Name: "claim-node", Do: w.claimForeign, Undo: w.unclaimForeign}}, b.host, b.prepare,
		steps{{Name: "add-files", Do: w.addOwnFiles, Undo: w.dropOwnFiles}},
		when(w.entry.Target.Config.Role.Votes(), steps{{Name: "back-up", Do: w.backUpForeign}}),
		steps{{Name: stepTakeOver, Do: w.takeOver, Undo: w.giveBack}},
		b.runtime, b.launch, b.serving, b.settle,
		// A supervisor may have taken its time to start the old process again.
		steps{{Name: "check-host", Do: w.preflight, Volatile: true}}, b.commit, b.ready)
}

// claimForeign records what it finds, so that no later step needs the node to be as it was.
func (w *work) claimForeign(ctx context.Context, _ operation.Progress) error {
	a, err := w.Examine(ctx)
	if err != nil {
		return err
	}
	api, err := w.kube.Get(a.Access)
	if err != nil {
		return err
	}
	target := &w.entry.Target
	if err := a.checkConfig(ctx, api, target.Asked); err != nil {
		return err
	}
	target.Config.Version, w.entry.Keys = a.Config.Version, a.Keys
	if target.Config, err = target.Config.In(a.cluster.Shared); err != nil {
		return err
	}
	if target.Config.Runtime.IsEmbedded() {
		w.runtime = cri.Embed(w.driver.Traits().Runtime)
	} else if w.runtime, err = cri.Choose(ctx, target.Config.Runtime); err != nil {
		return err
	}
	if err := w.artifacts.Take(a.Config.Version, a.Programs); err != nil {
		return err
	}
	w.site.Config, w.site.Addresses, w.site.Cluster, w.site.Keys, w.site.Founded = target.Config, a.Addresses, a.cluster, a.Keys, true
	return w.store.Update(func(s *state.State) {
		w.record(s, state.Founded)
		s.Cluster, s.Origin, s.Operation = a.cluster, state.Origin{Service: state.Service(a.Service), Version: a.Config.Version}, w.entry
	})
}

func (w *work) unclaimForeign(context.Context) error {
	return w.store.Update(func(s *state.State) { s.Life, s.Origin = state.Life{}, state.Origin{} })
}

func (w *work) addOwnFiles(ctx context.Context, progress operation.Progress) error {
	if err := w.followRuntime(ctx); err != nil {
		return err
	}
	if !w.site.Config.Role.Votes() {
		return errors.Join(w.driver.Adopt(ctx, w.site, nil, w.asideDir()), w.noteFit())
	}
	api, err := w.api()
	if err != nil {
		return err
	}
	// No node has kept up a record that is left from before a release.
	if w.site.Cluster.Revision == 0 {
		if err := cluster.Forget(ctx, api); err != nil {
			return err
		}
	}
	progress("the files as they were are in " + w.asideDir())
	return errors.Join(w.driver.Adopt(ctx, w.site, api, w.asideDir()), w.noteFit())
}

func (w *work) dropOwnFiles(context.Context) error { return w.driver.Disown(w.asideDir()) }

func (w *work) backUpForeign(ctx context.Context, progress operation.Progress) error {
	made, err := w.writeBackup(ctx, backup.Before(w.entry.Name))
	if err == nil {
		progress(made.Name)
	}
	return err
}

func (w *work) takeOver(ctx context.Context, _ operation.Progress) error {
	return service.Stock(w.store.Get().Origin.Service).Hold(ctx)
}

func (w *work) giveBack(ctx context.Context) error {
	if err := w.do(ctx, w.unmarkNode, w.endChildren); err != nil {
		return err
	}
	// The files come first, as a main process may read them.
	return errors.Join(w.dropOwnFiles(ctx), service.Stock(w.store.Get().Origin.Service).Start(ctx))
}
