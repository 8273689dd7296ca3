package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// resetOp removes the node and kubetend from the host. The cluster's data is set aside.
func resetOp() Definition {
	return Definition{
		Name: lifecycle.DoReset, Verb: lifecycle.Reset,
		Permit: permitReset,
		Begin:  fromHere,
		Setup:  func(r *Run) { r.Resetting = true },
		Steps: func(r *Run) steps {
			return slices.Concat(
				when(hadPeers(r), steps{{Name: state.StepLeaveCluster, Do: leaveCluster, NoReturn: true}}),
				steps{{Name: "stop-" + r.Driver.Main(), Do: stopMain, Rerun: true, NoReturn: true}},
				when(hadPeers(r), steps{{Name: "delete-node", Do: deleteNode}}),
				steps{{Name: "remove-pods", Do: removePodsAndImages}, {Name: "stop-children", Do: stopChildren, Rerun: true}},
				dismantle(),
				steps{{Name: "remove-network-and-tools", Do: removeNetworkAndTools}, {Name: "remove-kubetend", Do: restoreHost}},
			)
		},
	}
}

// permitReset refuses a reset that would cost the other voters their quorum.
func permitReset(ctx context.Context, r *Run) error {
	st := r.Store.Get()
	if !st.InCluster() || !r.Member.HasEtcd() || r.Member.Servers() == nil {
		return nil
	}
	d := r.Member.Datastore()
	defer d.Close()
	s := d.SurveyAll(ctx)
	if own, listed := d.Own(s, st.Cluster); listed && s.Agreed && s.Quorum().Voters > 1 {
		return cluster.CheckRemoval(s.Quorum(), own)
	}
	return nil
}

func removePodsAndImages(ctx context.Context, r *Run) error { return removePodsAnd(ctx, r, true) }

func restoreHost(ctx context.Context, r *Run) error {
	if err := errors.Join(r.Host.Restore(), r.Init.Unhold(ctx, r.Store.Get().Origin.Service)); err != nil {
		return err
	}
	return removeOwnFiles(ctx, r)
}
