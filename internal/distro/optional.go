package distro

import (
	"context"
	"net/netip"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
)

// This file has what only some drivers do.

// Converter is a driver whose first node uses a single-node datastore. The node's Cluster.Replicated
// says whether the data has moved to etcd.
type Converter interface {
	// Convert fills etcd from the stopped store, which it leaves as it is.
	Convert(ctx context.Context, node Node, aside string) error
	// UndoConversion moves etcd's data into the folder aside. FinishConversion moves the old store there.
	UndoConversion(aside string) error
	FinishConversion(aside string) error
}

// Rotator is a driver with a secret that the running node has to change by itself.
type Rotator interface {
	// Rotates reports whether the change of config requires a rotation.
	Rotates(from, to config.Config) bool
	// Rotate needs the node's API to serve. A restart has to follow.
	Rotate(ctx context.Context, node Node, to config.Config) (changed bool, err error)
}

// NameKeeper is a driver whose clusters tie each node's name to its host.
type NameKeeper interface {
	// FreeName lets another host use the name, and reports whether a host had it. The former host can
	// claim it again.
	FreeName(ctx context.Context, api *kube.Connection, name string) (bool, error)
}

// Seeder is a driver whose datastore has to be there before its first start.
type Seeder interface {
	// Seed creates the datastore unless it exists.
	Seed(context.Context, Node) error
}

// Elector is a driver whose components elect their leaders by Leases, even on a lone node.
type Elector interface {
	// FreeLeases releases the Leases that an earlier run on this node holds, if the node is the only
	// control plane.
	FreeLeases(context.Context, Node, Running, *kube.Connection) (freed []string, err error)
}

// Upgrader is a driver that has to look ahead to a newer release.
type Upgrader interface {
	// CheckUpgrade refuses settings on which the node's release would not start.
	CheckUpgrade(context.Context, Node) error
	// GrantAhead gives the rights that a newer API server needs from its first moment.
	GrantAhead(context.Context, *kube.Connection) error
}

// Swapper is [Files] that can be installed under a running main process.
type Swapper interface {
	Swap(context.Context, Node, Running) error
}

// Encrypter is a driver that can begin to encrypt the Secrets of a cluster that has some.
type Encrypter interface {
	// MayEncrypt reports false if another tool or the operator has decided how the cluster encrypts Secrets.
	MayEncrypt(Node) bool
}

// Recognizer is a driver that can tell a node of kubetend's by its files alone.
type Recognizer interface {
	// Recognize reports false for a node that another tool has made, or that has been released.
	Recognize() (Identity, bool)
}

// Recognize asks the driver that a config names.
func (d Drivers) Recognize(cfg config.Config) (Identity, bool) {
	if recognizer, can := d.Of(cfg).(Recognizer); can {
		return recognizer.Recognize()
	}
	return Identity{}, false
}

// Identity is what a node's files say about it. It is enough to start the node, whose cluster knows the rest.
type Identity struct {
	Name  string
	Votes bool
	// Addresses, ControlPlane and Port are zero if the files do not tell. ControlPlane is a version.
	Addresses    []netip.Addr
	ControlPlane string
	Port         int
	// Replicated means that the data is in etcd.
	Replicated bool
	// Servers are the API servers that a worker has last used.
	Servers []string
}

// StaticPodOwner is a driver whose control plane runs from a folder of manifests.
type StaticPodOwner interface {
	// StrayManifests lists the other files there that describe one of its pods. kubelet would run either.
	StrayManifests(Node) []string
}

// Staggerer is a driver whose control planes must not all start at once.
type Staggerer interface {
	// StartsAfter returns how many control planes start before this node.
	StartsAfter(Node) int
}
