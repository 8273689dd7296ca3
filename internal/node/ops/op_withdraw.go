package ops

import (
	"context"
	"slices"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// withdrawOp stops serving a cluster that has removed the node. The node's data is kept.
func withdrawOp() Definition {
	return Definition{
		Name: lifecycle.DoWithdraw, Transient: always,
		Steps: func(r *Run) steps {
			return slices.Concat(stopStep(r), keepRuntimeStep(keepOnlyRuntime), removePodsStep())
		},
	}
}

func keepOnlyRuntime(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	forgetCluster(r)
	return keepRuntime(ctx, r)
}
