package node

import (
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// CrashLog names the log to which the Go runtime writes its crash output.
const CrashLog = "crash"

// rejectAfterCrash undoes a config change during which the daemon panicked.
// Otherwise every start would resume the change and panic again.
func (n *Node) rejectAfterCrash() error {
	op, path := n.Store.Get().Operation, supervisor.LogPath(layout.LogDir, CrashLog)
	if op.Name != string(lifecycle.DoUpdate) && op.Name != string(lifecycle.DoReconfigure) || op.Undoing || op.Began(state.StepCommit) {
		return nil
	}
	if info, err := n.Disk.Stat(path); err != nil || info.Size() == 0 || info.ModTime().Before(op.Started) || info.ModTime().After(time.Now()) {
		return nil //nolint:nilerr // Without a log, there has been no crash.
	}
	return n.Store.Update(func(s *state.State) {
		s.Operation.Undoing, s.Operation.Cause = true, problem.List{{
			Code: problem.CodeBug, Severity: problem.Error, Message: "kubetend has crashed while it put the config in force",
			Remedy: "'kubetend logs " + CrashLog + "' shows where; report that with a support bundle",
		}}
	})
}
