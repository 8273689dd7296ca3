package desired

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// How long to wait before retrying a request that could not begin.
const (
	idleRetry = 5 * time.Second
	// busyRetry is for a node that has a cluster to run meanwhile, or is about to reboot.
	busyRetry = time.Minute
)

// NoteFailure is the watchdog: it decides what follows a join or a leave that has
// failed and been undone.
func NoteFailure(s *state.State, op state.Operation, cause problem.List) {
	b := s.Retry
	if b.Request != op.Target.Request {
		b = state.RetryState{Request: op.Target.Request}
	}
	b.Cause, b.Until = cause, time.Time{}
	watchdog, hadCluster := op.Target.Config.Join.Watchdog, op.From.Node.HasCluster()
	// Drop a failed command, so that it cannot take effect later by surprise. A host
	// with no cluster keeps the command, because it would otherwise found a cluster.
	revocable := hadCluster && s.Intent.Serial == b.Request
	switch begun := slices.Contains(op.Done, state.StepEnroll); {
	case cluster.Refusal(cause), op.Name == string(lifecycle.DoLeave), !begun && revocable:
		b.GaveUp = true
	case !begun && hadCluster:
		b.Until = time.Now().Add(busyRetry)
	case !begun:
		b.Until = time.Now().Add(idleRetry)
	case b.Attempts+1 < watchdog.Attempts:
		b.Attempts++
	case watchdog.Reboot && !b.Rebooted:
		b.Attempts, b.Rebooted, b.Until = 0, true, time.Now().Add(busyRetry)
	default:
		b.GaveUp = true
		b.Cause = append(problem.List{{
			Code: CodeJoinFailed, Severity: problem.Error,
			Message: fmt.Sprintf("the join has been given up (attempts: %d)", watchdog.Attempts),
			Remedy:  "remove the cause, then try again with 'kubetend up'",
		}}, cause...)
	}
	if b.GaveUp && revocable {
		b.Request, b.Dropped = "", op.Name
		before := s.Intent.Before
		if s.Intent = (state.Intent{}); before != nil {
			s.Intent = *before
		}
	}
	s.Retry = b
}

// droppedRequest reports a request that has been given up. The causes of a command's failure are not
// shown as problems of the node, because nothing would notice that they have ended.
func droppedRequest(retry state.RetryState) problem.List {
	switch {
	case !retry.GaveUp || retry.Request != "" || retry.Dropped == string(lifecycle.DoLeave):
		return nil
	case retry.Dropped == string(lifecycle.DoJoin):
		return problem.List{{
			Code: CodeJoinFailed, Message: "the last join has failed, and the node is as it was before", Evidence: problem.Quote(retry.Cause),
			Remedy: "try again with 'kubetend up --join TOKEN', or dismiss this with 'kubetend up'",
		}}
	default:
		return retry.Cause
	}
}
