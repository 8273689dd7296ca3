package overlay

import (
	"fmt"
	"regexp"

	"github.com/google/uuid"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/state"
)

// Nothing in this file does I/O.

// Follow takes in what the topics say and how the node stands, in the boot of
// that ID. What is late or broken changes nothing, and nothing here ends a
// membership: see [Record.Withdraws].
func (r Record) Follow(topics topic.Set, st state.State, boot string) Record {
	if info := topics.Info.Record; info.DeviceID != uuid.Nil {
		// A Node cannot be renamed, and a config that tried would be refused as a whole.
		if name, err := host.NodeName(info.DeviceName); err == nil && !st.Node.HasCluster() {
			r.Name = name
		}
		r.DeviceID = info.DeviceID.String()
	}
	if st.Node.HasCluster() {
		r.Name = st.Node.Config.Name
	}
	if r.Leaving {
		r.Leaving = st.Operation.Name != "" || InCompany(st) || st.Node.HasCluster() && !st.Node.Asked.Join.Standalone
	} else {
		r.Cluster = r.Cluster.follow(topics, boot).advance(st)
	}
	r.Version = r.Version.follow(topics.Kube, st, r.Cluster.Token != "" && !r.Cluster.Joined)
	r.Withdrawn = r.Withdrawn && !r.Cluster.Entering()
	if !r.Withdrawn || !r.Leaving && st.Cluster.ID != r.Departure.From {
		r.Departure = Departure{}
	}
	r.Balanced = r.Balanced || r.balances()
	r.Registered = r.Registered || r.registers()
	return r
}

// InCompany reports whether the node is, or was until it was removed, one of several.
func InCompany(st state.State) bool {
	return st.Node.Stage == state.Member && (st.Cluster.Others || !st.Cluster.Belongs())
}

func (c Cluster) follow(topics topic.Set, boot string) Cluster {
	config, status := topics.Config.Record, topics.Status.Record
	// The status is made from the config, so one that disagrees with it is outdated.
	current := !config.Initialized || config.ClusterID == status.ClusterID
	if id := status.ClusterID.UUID.String(); status.Usable() && (c.ID == id || c.ID == "" && current) {
		c.ID, c.Secret, c.Bootstrap = id, status.EncryptedClusterToken, status.BootstrapNode
		c.Address, c.Server = status.ClusterIPPrefix.IP.Unmap(), status.JoinServerIP.Unmap()
		if c.Balancer = (topic.LoadBalancer{}); len(status.LBInterfaces) > 0 {
			c.Balancer = status.LBInterfaces[0]
		}
	}
	if config.ClusterID.UUID.String() == c.ID {
		c.SeenIn, c.Base, c.TieBreaker = boot, config.ClusterType == topic.BaseCluster, ""
		if config.TieBreakerNodeID != (topic.ID{}) {
			c.TieBreaker = config.TieBreakerNodeID.UUID.String()
		}
	}
	return c
}

// advance notes how far into the cluster the node has come.
func (c Cluster) advance(st state.State) Cluster {
	if c.ID == "" {
		return c
	}
	switch {
	case c.Bootstrap && !c.Joined:
		c.Token = ""
	case !c.Bootstrap && c.Token == "" && !c.Shared:
		// Nobody has joined it, and another node has taken its place.
		c.Joined, c.ServerToken = false, ""
	}
	// k3s can rotate its token only on a lone server.
	if c.Bootstrap && c.Token == "" && !c.Shared && !InCompany(st) {
		c.ServerToken = c.Secret
	}
	// The second case is that of a member whose record has been lost.
	inside := c.Entering() && c.Holds(st) || !c.Entering() && InCompany(st) && st.Cluster.Belongs()
	if inside && st.Operation.Name == "" && st.Node.Config.Network.Address == c.Address.String() {
		c.Joined = true
	}
	c.Shared = c.Shared || c.Joined && st.Cluster.Others
	return c
}

// Holds reports whether the node is a member of the cluster that its token leads
// to, or without one of any.
func (c Cluster) Holds(st state.State) bool {
	t, err := token.Parse(string(c.Token))
	return st.Node.Stage == state.Member && st.Cluster.Belongs() && (c.Token == "" || err == nil && t.Cluster == st.Cluster.ID)
}

// Withdraws reports whether the topics say that the node is no longer in its
// cluster. It takes a config that says so, and no status that says otherwise.
func (r Record) Withdraws(topics topic.Set, boot string) bool {
	ours := func(id topic.ID) bool { return id.UUID.String() == r.Cluster.ID }
	config, status := topics.Config, topics.Status
	// At boot there is none until the controller's has been read.
	deleted := config.Absent && r.Cluster.SeenIn == boot
	replaced := config.Record.Initialized && !ours(config.Record.ClusterID)
	return r.Cluster.ID != "" && (deleted || replaced) && status.Err == nil && !ours(status.Record.ClusterID)
}

// Withdraw returns the record of a node that is to leave its cluster.
func (r Record) Withdraw(d Departure) Record {
	// One that has never been let in has nothing to leave.
	if r.Cluster.Entering() {
		r.Withdrawn, r.Leaving, r.Departure = true, true, d
	}
	r.Cluster = Cluster{}
	return r
}

var k3sRelease = regexp.MustCompile(`^v\d{1,3}\.\d{1,3}\.\d{1,3}\+k3s\d{1,3}$`)

// follow admits no target for which the whole config would be refused.
func (v Version) follow(kube topic.Value[topic.KubeConfig], st state.State, joining bool) Version {
	if target := kube.Record.K3sVersion; (kube.Present || kube.Absent) && target != v.Target {
		v = Version{Target: target}
	}
	if st.Node.Stage == state.Member {
		v.Running = st.Node.Config.Version
	}
	// The node acts on a version as it comes into force, so only then may a failed one stay.
	inForce := st.Node.Asked.Version == v.Target
	if record := st.Upgrade; inForce && record.To == v.Target && record.Cause != nil {
		v.Failure = record.Cause[0].Message
	} else if v.Running == v.Target {
		v.Failure = ""
	}

	v.Admitted, v.Refusal = "", ""
	if v.Target != "" && !k3sRelease.MatchString(v.Target) {
		v.Refusal = fmt.Sprintf("%.40q is not a release of k3s", v.Target)
	} else if v.Target != "" && st.Node.Stage == state.Member {
		if _, err := upgrade.FindRoute(st.Node.Parts(), v.Target, upgrade.Sources{}); err != nil {
			v.Refusal = err.Error()
		}
	}
	if v.Refusal == "" && (v.Failure == "" || inForce && !joining) {
		v.Admitted = v.Target
	}
	return v
}
