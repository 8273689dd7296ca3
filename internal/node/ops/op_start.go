package ops

import (
	"slices"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// startOp brings up a node as it is stored. It restarts nothing that runs.
func startOp() Definition {
	return Definition{
		Name: lifecycle.DoStart, Options: Options{OnlyWaits: true, Staggers: true}, Transient: always,
		Steps: func(r *Run) steps { return slices.Concat(prepare(), runtimeSteps(r), startNode(r), readyStep()) },
	}
}
