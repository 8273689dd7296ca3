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

// Follow updates the record from the topics and the node's state, given the current boot ID. A late
// or broken topic changes nothing. Follow never ends a membership: see [Record.Withdraws].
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

// InCompany reports whether the node is in a cluster with other nodes, or has been removed from one.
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

// advance records the node's progress in joining the cluster.
func (c Cluster) advance(st state.State) Cluster {
	if c.ID == "" {
		return c
	}
	switch {
	case c.Bootstrap && !c.Joined:
		c.Token = ""
	case !c.Bootstrap && c.Token == "" && !c.Shared:
		// No node has joined this one, and another is now the bootstrap node.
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

// Holds reports whether the node is a member of the token's cluster, or of any cluster if there is no token.
func (c Cluster) Holds(st state.State) bool {
	t, err := token.Parse(string(c.Token))
	return st.Node.Stage == state.Member && st.Cluster.Belongs() && (c.Token == "" || err == nil && t.Cluster == st.Cluster.ID)
}

// Withdraws reports whether the topics say that the node is no longer in its cluster. The config
// topic must say so, and the status topic must not contradict it.
func (r Record) Withdraws(topics topic.Set, boot string) bool {
	ours := func(id topic.ID) bool { return id.UUID.String() == r.Cluster.ID }
	config, status := topics.Config, topics.Status
	// The config topic is also absent at boot, until the controller's config has been read.
	deleted := config.Absent && r.Cluster.SeenIn == boot
	replaced := config.Record.Initialized && !ours(config.Record.ClusterID)
	return r.Cluster.ID != "" && (deleted || replaced) && status.Err == nil && !ours(status.Record.ClusterID)
}

// Withdraw returns the record of a node that is to leave its cluster.
func (r Record) Withdraw(d Departure) Record {
	// A node that never began to join has nothing to leave.
	if r.Cluster.Entering() {
		r.Withdrawn, r.Leaving, r.Departure = true, true, d
	}
	r.Cluster = Cluster{}
	return r
}

var k3sRelease = regexp.MustCompile(`^v\d{1,3}\.\d{1,3}\.\d{1,3}\+k3s\d{1,3}$`)

// follow updates the version override. It rejects a target that would make the whole config invalid.
func (v Version) follow(kube topic.Value[topic.KubeConfig], st state.State, joining bool) Version {
	if target := kube.Record.K3sVersion; (kube.Present || kube.Absent) && target != v.Target {
		v = Version{Target: target}
	}
	if st.Node.Stage == state.Member {
		v.Running = st.Node.Config.Version
	}
	// The node upgrades when a version comes into force, so a failed version stays admitted only while
	// it is in force.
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
