// Package topic has the records that EVE's agents exchange with kube-init. Their
// JSON keys are the fields' names, and those that kubetend has no use for are left out.
package topic

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/uuid"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
)

// Record is the record of a topic.
type Record interface{ Topic() pubsub.Topic }

// ID is a UUID as most records have it. The zero UUID stands for nothing.
type ID struct{ UUID uuid.UUID }

// NodeInfo says which device this is.
type NodeInfo struct {
	DeviceName string
	DeviceID   uuid.UUID
}

// Topic implements [Record].
func (NodeInfo) Topic() pubsub.Topic { return pubsub.Topic{Agent: "zedagent", Name: "EdgeNodeInfo"} }

// ClusterConfig is what the controller says of the device's cluster.
type ClusterConfig struct {
	// Initialized is false until the controller's config has been read.
	Initialized      bool
	ClusterID        ID
	ClusterType      int
	TieBreakerNodeID ID
}

// BaseCluster is the type of a cluster without virtual machines and replicated storage.
const BaseCluster = 1

// Topic implements [Record].
func (ClusterConfig) Topic() pubsub.Topic {
	return pubsub.Topic{Agent: "zedagent", Name: "EdgeNodeClusterConfig"}
}

// ClusterStatus is the cluster's config once the device has made it usable.
type ClusterStatus struct {
	ClusterID        ID
	ClusterInterface string
	ClusterIPPrefix  struct{ IP netip.Addr }
	ClusterIPIsReady bool
	JoinServerIP     netip.Addr
	BootstrapNode    bool
	// EncryptedClusterToken is in the clear, whatever its name says.
	EncryptedClusterToken config.Secret
	LBInterfaces          []LoadBalancer
}

// LoadBalancer is a range of addresses for Services, and where to announce them.
type LoadBalancer struct{ Interface, IPPrefix string }

// Topic implements [Record].
func (ClusterStatus) Topic() pubsub.Topic {
	return pubsub.Topic{Agent: "zedkube", Name: "EdgeNodeClusterStatus"}
}

// Usable reports whether it has all that it takes to enter the cluster.
func (s ClusterStatus) Usable() bool {
	return s.ClusterID != ID{} && s.ClusterInterface != "" && s.ClusterIPIsReady && s.EncryptedClusterToken != "" &&
		s.ClusterIPPrefix.IP.IsGlobalUnicast() && s.JoinServerIP.IsGlobalUnicast()
}

// KubeConfig has the controller's settings of Kubernetes.
type KubeConfig struct {
	// K3sVersion is empty unless it overrides the default.
	K3sVersion string
}

// Topic implements [Record].
func (KubeConfig) Topic() pubsub.Topic {
	return pubsub.Topic{Agent: "zedkube", Name: "KubeConfig", Persistent: true}
}

// Value is what is known of a record. The zero Value means that the publisher has not appeared yet.
type Value[R Record] struct {
	// Record is zero unless it is Present.
	Record          R
	Present, Absent bool
	// Err says why the record cannot be read.
	Err error
}

// Decode makes a value of a reading.
func Decode[R Record](reading pubsub.Reading) Value[R] {
	var record *R
	err := reading.Err
	// The decoder's own message could quote a secret.
	if reading.Data != nil && (json.Unmarshal(reading.Data, &record) != nil || record == nil) {
		err = errors.New("its record is cut short or malformed")
	}
	switch {
	case err != nil:
		var none R
		return Value[R]{Err: fmt.Errorf("the topic %s: %w", none.Topic(), err)}
	case record == nil:
		return Value[R]{Absent: reading.Absent}
	default:
		return Value[R]{Record: *record, Present: true}
	}
}

// Set is the topics that say what the node is to be.
type Set struct {
	Info   Value[NodeInfo]
	Config Value[ClusterConfig]
	Status Value[ClusterStatus]
	Kube   Value[KubeConfig]
}

// Err says which of them cannot be read.
func (s Set) Err() error { return errors.Join(s.Info.Err, s.Config.Err, s.Status.Err, s.Kube.Err) }
