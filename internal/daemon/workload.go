package daemon

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/status"
)

// This file makes "ready" depend on the workload probe. The lifecycle does not know of that probe,
// so that no job waits for it.

// workloadPatience is how long a request to bring the node up waits for a failing probe to pass.
const workloadPatience = 45 * time.Second

func (d *Daemon) workload() (verdict status.Workload) {
	select {
	case <-d.opened:
		verdict, _ = d.node.Status.Workload()
	default:
	}
	return verdict
}

// shownState stays as it was until there is a verdict.
func (d *Daemon) shownState(b boardState) lifecycle.State {
	switch verdict := d.workload(); {
	case b.state != lifecycle.Ready || verdict.Works:
		return b.state
	case verdict.Cause != nil, b.shown == lifecycle.Ready:
		return lifecycle.Degraded
	default:
		return b.shown
	}
}

// followWorkload has the loop publish the state after each verdict.
func (d *Daemon) followWorkload(ctx context.Context) {
	for {
		_, changed := d.node.Status.Workload()
		d.send(message{})
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// onceWorking passes on a job's result once there is a verdict on the node that it has left ready.
func (d *Daemon) onceWorking(ctx context.Context, verb lifecycle.Verb, results <-chan control.Result) <-chan control.Result {
	judged := make(chan control.Result, 1)
	go func() {
		select {
		case result := <-results:
			if result.State == lifecycle.Ready && result.Problems == nil {
				result = d.awaitWorkload(ctx, verb, result)
			}
			judged <- result
		case <-ctx.Done():
		}
	}()
	return judged
}

// awaitWorkload fails only the requests whose purpose is a ready node. The others, such as an
// upgrade, have done their work whatever the verdict is.
func (d *Daemon) awaitWorkload(ctx context.Context, verb lifecycle.Verb, result control.Result) control.Result {
	needsReady := verb == lifecycle.Reconcile || verb == lifecycle.Start || verb == lifecycle.Restart
	patience := time.After(workloadPatience)
	for {
		verdict, changed := d.node.Status.Workload()
		// Another job may have stopped the node since.
		if st := d.node.Store.Get(); verdict.Works || st.Stopped || !st.InCluster() {
			return result
		}
		if verdict.Cause == nil || needsReady {
			select {
			case <-changed:
				continue
			case <-patience:
			case <-d.exited:
			case <-ctx.Done():
			}
		}
		if verdict.Cause != nil {
			result.State = lifecycle.Degraded
		}
		if verdict.Cause != nil && needsReady {
			result.Problems = problem.List{*verdict.Cause}
		}
		return result
	}
}
