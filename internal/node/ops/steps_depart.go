package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/member"
)

// The steps in this file take a node out of its cluster.

// forced reports whether the node is to go even if its cluster cannot be told.
// It reads the state each time, so that a later 'leave --force' can unblock a leave that is stuck.
func forced(r *Run) bool {
	intent := r.Store.Get().Intent
	return r.Resetting || intent.Force && intent.Token == ""
}

// evict takes one step in draining the node, and fails until that is done.
func evict(ctx context.Context, r *Run, api *kube.Connection, drain *cluster.Drain) error {
	name := r.Node.Config.Name
	node, found, err := cluster.GetNode(ctx, api, name)
	if err != nil || !found || node.Instance != r.Node.Cluster.Instance {
		return err
	}
	if err := cluster.Cordon(ctx, api, name); err != nil {
		return err
	}
	switch {
	case r.Node.Config.Role.Votes():
		return drain.Step(ctx, api, node)
	case node.Request != cluster.RequestDrain || node.Answer == "":
		if !drain.Returning {
			err = drain.Describe(ctx, api, name)
		}
		return cmp.Or(err, cluster.Ask(ctx, api, name, cluster.RequestDrain), unanswered())
	case node.Answer != cluster.Drained:
		return cluster.Draining(node.Answer)
	}
	return drain.Describe(ctx, api, name)
}

// leaveCluster gives up the node's vote, if it has one.
func leaveCluster(ctx context.Context, r *Run) error {
	r.Sync.Stop()
	if m := r.Node.Cluster; !r.Node.Config.Role.Votes() || !m.Others || !m.Belongs() || r.Member.Servers() == nil && forced(r) {
		return nil
	}
	err := removeOwnMember(ctx, r)
	if forced(r) {
		return leftBehind(ctx, r, err)
	}
	// Undo only after a refusal, which alone proves that the node still has its vote.
	if cluster.Refusal(err) {
		return err
	}
	return operation.Later(err)
}

func deleteNode(ctx context.Context, r *Run) error {
	if r.Member.Servers() == nil {
		return nil
	}
	// The node's own API server has lost its datastore.
	r.Member.PeersOnly = true
	stall := r.Member.StallTimeout
	if _, err := r.Member.AnyAPI(ctx); err != nil || forced(r) {
		stall = member.Briefly
	}
	return leftBehind(ctx, r, r.Member.WithAnyAPI(ctx, stall, func(api *kube.Connection) error {
		if r.Node.Config.Role.Votes() {
			return cluster.Expel(ctx, api, r.Node.Config.Name, r.Node.Cluster.Instance)
		}
		return askToLeave(ctx, r, api)
	}))
}

// askToLeave has the leader delete a worker's Node, and fails until it is gone.
func askToLeave(ctx context.Context, r *Run, api *kube.Connection) error {
	node, found, err := cluster.GetNode(ctx, api, r.Node.Config.Name)
	if err != nil || !found || node.Instance != r.Node.Cluster.Instance {
		return err
	}
	return cmp.Or(cluster.Ask(ctx, api, node.Name, cluster.RequestLeave), unanswered())
}

// leftBehind turns a failure to tell the cluster into a warning.
func leftBehind(ctx context.Context, r *Run, err error) error {
	if err != nil && ctx.Err() == nil {
		r.Status.Warn(fmt.Sprintf("the cluster may still list this node; run 'kubetend member remove %s' on a control plane: %v", r.Node.Config.Name, err))
	}
	return ctx.Err()
}

// hadPeers reports whether the node was a member of a cluster with other nodes when the operation began.
func hadPeers(r *Run) bool { return r.Entry.From.Cluster.Others && r.Entry.From.Cluster.Belongs() }
