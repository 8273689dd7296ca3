package eve

import (
	"context"
	"maps"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/eve/duty"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/state"
)

// departedCheck finishes a removal that another EVE agent began by deleting the Node. Until the
// removal is finished, the departed node's list of add-ons still counts.
func departedCheck(n *node.Node) upkeep.Check {
	return upkeep.Check{
		Name: duty.Departed, Every: tick, Grace: grace,
		Detect: func(context.Context) error {
			if name := departed(n.Store.Get().Cluster.Servers, n.Status.Members(n.Store.Get())); name != "" {
				return failing(duty.CodeDue, name+" has neither a Node nor a vote, and is still in the cluster's record", "run 'kubetend member remove "+name+"'")
			}
			return nil
		},
		Repair: func(ctx context.Context) (string, error) {
			name := departed(n.Store.Get().Cluster.Servers, n.Status.Members(n.Store.Get()))
			if name == "" {
				return "", upkeep.HeldError("another node has removed it")
			}
			_, err := n.Admin().RemoveMember(ctx, name)
			return "removed it", err
		},
	}
}

// departed returns a server that is in the record but not among the members, or "".
func departed(servers state.Servers, status *cluster.MemberStatus) string {
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if status != nil && !slices.ContainsFunc(status.Members, func(m cluster.Member) bool { return m.Name == name }) {
			return name
		}
	}
	return ""
}
