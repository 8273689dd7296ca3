package checks

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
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
	// restart means that the Node has been created, and lacks what kubelet and the pod network add to it as they start.
	restart bool
}

func (r *registration) find(ctx context.Context) error {
	m := r.Current()
	if _, found := m.OwnNode(); !r.restart && (found || !r.deleted(ctx, m)) {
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
	api, err := m.API()
	if err == nil {
		err = m.Claim(ctx, api, r.podCIDRs(m.Node.Config))
	}
	if err != nil {
		return "", err
	}
	err = r.Repairs.Ask(ctx, repair.Registration)
	r.restart = err != nil
	return "registered it again, and restarted " + m.Driver.Main(), err
}

// podCIDRs returns the networks that the bridge has for the pods, unless the cluster has given one to another node.
func (r *registration) podCIDRs(cfg config.Config) (cidrs []netip.Prefix) {
	network, _ := r.Network.Read() // Without them, the cluster allots others.
	for _, all := range cfg.Network.PodCIDRs {
		at := slices.IndexFunc(network.Addresses, func(a host.LinkAddress) bool { return a.Link == podnet.Bridge && all.Contains(a.Prefix.Addr()) })
		if at < 0 {
			return nil
		}
		cidr := network.Addresses[at].Prefix.Masked()
		if slices.ContainsFunc(r.Status.Nodes(), func(n cluster.Node) bool { return n.Name != cfg.Name && slices.Contains(n.PodCIDRs, cidr) }) {
			return nil
		}
		cidrs = append(cidrs, cidr)
	}
	return cidrs
}
