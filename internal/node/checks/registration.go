package checks

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// CodeNodeDeleted is the problem of a node whose Node is gone, although it has not been removed from its cluster.
const CodeNodeDeleted problem.Code = "node-deleted"

func (c *checker) registrationChecks() []upkeep.Check {
	node := &registration{checker: c}
	return []upkeep.Check{{Name: repair.Registration, Every: 5 * time.Second, Detect: node.find, Repair: node.repair}}
}

// registration is the check of the node's Node, which a kubelet creates only when it starts.
type registration struct {
	*checker
	// podCIDRs are those that the Node was last seen with.
	podCIDRs []netip.Prefix
	// restart means that the Node has been created, and lacks what kubelet and the pod network add to it as they start.
	restart bool
}

func (r *registration) find(ctx context.Context) error {
	m := r.Current()
	if own, found := m.OwnNode(); found && !r.restart {
		r.podCIDRs = own.PodCIDRs
		return nil
	} else if !r.restart && !r.deleted(ctx, m) {
		return nil
	}
	return &problem.Problem{
		Code: CodeNodeDeleted, Severity: problem.Error, Message: "the Node " + m.Node.Config.Name + " has been deleted",
		Remedy: "kubetend registers it again; to take a node out for good, run 'kubetend leave' or 'kubetend member remove'",
	}
}

func (r *registration) deleted(ctx context.Context, m *member.Member) bool {
	// Deleting the Node of such a voter removes its member of the datastore.
	if _, removes := m.Driver.(distro.NameKeeper); removes && m.Node.Config.Role.Votes() {
		return false
	}
	api, err := m.API()
	if err != nil {
		return false
	}
	if _, found, err := cluster.GetNode(ctx, api, m.Node.Config.Name); found || err != nil {
		return false
	}
	// A removal is in the record before the Node goes.
	verdict, err := m.AskAPI(ctx, api)
	return verdict == nil && err == nil
}

// repair asks for the same addresses for the pods, which then keep running.
func (r *registration) repair(ctx context.Context) (string, error) {
	m := r.Current()
	if slices.ContainsFunc(r.Status.Nodes(), func(n cluster.Node) bool { return n.Name != m.Node.Config.Name && slices.Equal(n.PodCIDRs, r.podCIDRs) }) {
		r.podCIDRs = nil
	}
	api, err := m.API()
	if err == nil {
		err = m.Claim(ctx, api, r.podCIDRs)
	}
	if err != nil {
		return "", err
	}
	err = r.Repairs.Ask(ctx, repair.Registration)
	r.restart = err != nil
	return "registered it again, and restarted " + m.Driver.Main(), err
}
