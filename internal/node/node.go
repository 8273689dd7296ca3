// Package node is the job loop: it asks the lifecycle what to do next, and runs that operation.
// Its parts are the packages below it, which docs/architecture.md describes.
package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/checks"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/node/workload"
	"github.com/kubetend/kubetend/internal/state"
)

// Node is this host. Serve must not be called twice at once; the other methods may be called at any time.
type Node struct {
	ops.Env
	// Restored, if set, is called when the restore of an unpacked backup has ended, whichever job ran it.
	Restored func(unpacked string, result Result)

	alarm   *time.Timer                       // requests a job when a postponed request is due
	awaited atomic.Pointer[host.AddressQuery] // the address for which a config waits
	// last is the most recent successful operation, and is cleared when another
	// begins. Only the running job touches it.
	last lifecycle.Action
}

// New returns a node. It starts nothing and changes nothing.
func New(deps *member.Deps) *Node {
	n := &Node{Env: ops.NewEnv(deps), alarm: time.AfterFunc(time.Hour, deps.Status.RequestJob)}
	n.alarm.Stop()
	return n
}

// Close releases the node's resources. Its children and pods keep running.
func (n *Node) Close() {
	n.alarm.Stop()
	n.Sync.Stop()
	n.Deps.Close()
}

// Admin returns the commands that need no job.
func (n *Node) Admin() *admin.Admin { return &admin.Admin{Env: n.Env} }

// Run runs the scheduled backups, the cleanup of set-aside data, the workload probe and the checks, until ctx is done.
func (n *Node) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { n.Backups.Run(ctx) })
	wg.Go(func() { n.Backups.KeepAside(ctx) })
	wg.Go(func() { (&workload.Prober{Deps: n.Deps, Repairs: n.Repairs}).Run(ctx) })
	n.Repairs.Keep(ctx, append(checks.All(n.Env), upkeep.Check{Name: "awaited-address", Every: 5 * time.Second, Detect: n.awaitAddress})...)
	wg.Wait()
}

// awaitAddress asks for a job once the host has the address for which a config waits.
func (n *Node) awaitAddress(context.Context) error {
	if query := n.awaited.Load(); query != nil {
		if _, err := n.Network.Address(*query); err == nil && n.awaited.CompareAndSwap(query, nil) {
			n.Status.RequestJob()
		}
	}
	return nil
}

// Problems lists what a step has long been waiting for, what the checks have
// found, and warnings about faults that do not keep the node from working.
func (n *Node) Problems() problem.List {
	st := n.Store.Get()
	warnings := slices.Concat(n.Status.UpgradeProblems(st), n.Status.Notes(), backups.Overdue(n.Backups.Due()), n.Addons.Statuses().Problems(),
		repair.Maintenance(st), checks.KubernetesSupport(st, time.Now()), n.Replacement.Plan().Problems(st))
	found := n.Repairs.Problems()
	// Only a node that is not ready has errors. On a ready node, the checks' findings are warnings.
	if !n.Status.Troubled() {
		found, warnings = nil, slices.Concat(found, warnings)
	}
	for i := range warnings {
		warnings[i].Severity = problem.Warning
	}
	if verdict, _ := n.Status.Workload(); verdict.Cause != nil {
		found = append(found, *verdict.Cause)
	}
	return slices.Concat(n.Status.Waiting(), found, warnings)
}

// Accept stores what 'up' or 'apply' supplies, and allows earlier failures to be retried.
func (n *Node) Accept(input desired.Input, offer desired.Offer) error {
	n.Desired.RereadAddons(input)
	if err := n.Retry(); err != nil {
		return err
	}
	return n.Desired.Accept(input, offer)
}

// Retry resets the repair budgets, and forgets rejected configs and failed requests so that they are tried again.
func (n *Node) Retry() error {
	if err := n.Repairs.Refill(); err != nil {
		return err
	}
	if st := n.Store.Get(); st.Rejected == nil && st.Retry.Cause == nil {
		return nil
	}
	return n.Store.Update(func(s *state.State) { s.Rejected, s.Retry = nil, state.RetryState{} })
}

// Goal identifies what a reconcile with this input would aim at.
func (n *Node) Goal(input desired.Input) string {
	st := n.Store.Get()
	if st.Node.Stage != state.Member {
		st.Cluster.Shared = nil
	}
	statements, _ := json.Marshal(input.Config.Statements) // Plain data always encodes.
	return fmt.Sprint(input.Config.Digest(), sha256.Sum256(statements), st.Reapply, input.FromFile, input.Err, n.Desired.PendingBundle(st),
		st.Intent.Serial, len(st.Rejected), st.Retry.GaveUp, !st.Cluster.Belongs(), st.Cluster.Shared, st.Cluster.MustGrow(),
		st.Restore.Unpacked, st.Upgrade.Serial, st.Adopting, n.Desired.Staging(), fmt.Sprintf("%p", n.Repairs.Pending()))
}
