package ops

import (
	"context"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

// initOp founds a cluster.
func initOp() Definition {
	return Definition{
		Name: lifecycle.DoInit, Options: Options{Restarts: true, Share: shareAll},
		Begin: func(entry *state.Operation, st state.State, d desired.Config) {
			entry.Target, entry.Bundle, entry.Cluster = d.Settings, d.Bundle, st.Cluster
			if !st.Node.HasCluster() {
				entry.Cluster = state.Membership{ID: token.NewID(), Instance: token.NewID()}
			}
			if entry.Cluster.Shared = d.Config.Shared(); d.Founds() {
				entry.Cluster.ID, entry.Cluster.Replicated = d.Token.Cluster, true
			}
		},
		Setup: enterNewCluster,
		Steps: func(r *Run) steps {
			founder := r.Entry.Target.Config.Join.Token != ""
			return slices.Concat(
				// An earlier attempt may have left data, which an undo must not touch.
				noReturn(r.Store.Get().Node.HasCluster(), prepare()),
				when(founder, steps{{Name: state.StepEnroll, Do: enroll}}),
				steps{{Name: "validate", Do: validate, Rerun: true}},
				claimStep(),
				operation.Together(retryOnFailure(toolsAndRuntime())...),
				// Generating keys is CPU-bound and loading images is disk-bound, so they run in parallel.
				operation.Together(slices.Concat(steps{{Name: "render", Do: renderFiles, Rerun: true}}, retryOnFailure(imagesStep(r)))...),
				steps{{Name: "found-cluster", Do: enterCluster, NoReturn: true}},
				installStep(nil),
				steps{{Name: "seed-datastore", Do: seedDatastore}},
				startNode(r),
				when(founder, steps{{Name: "issue-tokens", Do: issueTokens}}),
				commitStep(commit), readyStep(),
			)
		},
		Finish: func(r *Run, s *state.State, cause problem.List) {
			if cause != nil && cluster.Refusal(cause) {
				desired.NoteFailure(s, r.Entry, cause)
			}
		},
		AfterSuccess: func(ctx context.Context, r *Run) { r.Backups.MakeIfDue(ctx) },
	}
}

// seedDatastore creates the datastore's initial data, but only for a cluster that has never served.
func seedDatastore(ctx context.Context, r *Run) error {
	if seeder, seeds := r.Driver.(distro.Seeder); seeds && r.Store.Get().Node.Stage != state.Member {
		return seeder.Seed(ctx, *r.Node)
	}
	return nil
}

// issueTokens stores the tokens that were made before the cluster, so that waiting nodes can join.
func issueTokens(ctx context.Context, r *Run) error {
	t, err := r.Member.Token()
	if err != nil {
		return err
	}
	for _, grant := range t.Grants {
		if time.Now().Before(grant.Expires) {
			if err := r.Member.Issue(ctx, grant); err != nil {
				return err
			}
		}
	}
	return nil
}
