package ops

import (
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// restartOp stops the main process, runs the hooks, and starts it again. Pods keep running.
func restartOp() Definition {
	return Definition{
		Name: lifecycle.DoRestart, Hooks: lifecycle.Operator, Options: Options{OnlyWaits: true}, AllowsRepairs: true,
		Steps: func(r *Run) steps {
			return retryOnFailure(prepare(), runtimeSteps(r), stopStep(r), r.hooks, startNode(r), readyStep())
		},
	}
}
