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

// departedCheck finishes a removal that another of EVE's agents has begun by
// deleting the Node. Until then, that node's list of add-ons would still count.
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
				return "", upkeep.HeldError("another node has seen to it")
			}
			_, err := n.Admin().RemoveMember(ctx, name)
			return "removed it", err
		},
	}
}

// departed returns a server that is not on the roster, or "".
func departed(servers state.Servers, roster *cluster.MemberStatus) string {
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		if roster != nil && !slices.ContainsFunc(roster.Members, func(m cluster.Member) bool { return m.Name == name }) {
			return name
		}
	}
	return ""
}
