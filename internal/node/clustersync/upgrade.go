package clustersync

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// followUpgrade adopts the cluster's target version, requests a job when an upgrade stage or
// a runtime replacement may begin, and publishes this node's progress to the other nodes.
func (m *manager) followUpgrade(ctx context.Context, r round) (again time.Duration, err error) {
	if target := r.view.Target; target.Serial != r.state.Cluster.Followed {
		sources := upgrade.Sources{Staged: slices.Concat(strings.Fields(target.Via), r.Artifacts.Staged())}
		err = r.Store.Update(func(s *state.State) {
			s.Cluster.Followed = target.Serial
			if route, err := upgrade.FindRoute(s.Node.Parts(), target.Version, sources); err == nil && s.Node.Asked.Version == "" {
				desired.Aim(s, route, false)
			}
		})
	}
	st, runtime := r.Store.Get(), m.replacement.Plan()
	if st.Idle() && r.Status.BroughtUp() {
		move := upgrade.Next(st.Upgrade, r.SituationOf(st, r.view, r.survey))
		r.Status.SetObstacle(move.Obstacle)
		if move.Stage != "" || move.BackUp || move.Over() && !st.Upgrade.Phase.Final() || runtime.Due(st, func() cluster.View { return r.view }) {
			r.Status.RequestJob()
		}
	}
	if own, found := r.view.Node(st.Node.Config.Name); found && own.Upgrade != r.Status.Progress(st) {
		err = errors.Join(err, cluster.Tell(ctx, r.api, own.Name, r.Status.Progress(r.Store.Get())))
	}
	// A maintenance window opens without any change of the cluster.
	if !st.Upgrade.Phase.Final() || runtime.Pending(st) {
		again = idleInterval
	}
	return again, err
}
