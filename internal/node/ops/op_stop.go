package ops

import (
	"slices"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// stopOp stops the main process. Pods keep running.
func stopOp() Definition {
	return Definition{
		Name: lifecycle.DoStop, Transient: always,
		Steps: func(r *Run) steps { return slices.Concat(stopStep(r), keepRuntimeStep(keepRuntime)) },
	}
}
