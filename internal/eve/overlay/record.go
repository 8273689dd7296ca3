// Package overlay turns EVE's topics into config. Topics can be late or malformed, and do not
// survive a reboot, so they are merged into a record on the state volume. The overlay is made only
// from that record, and so is the same for the daemon and for every command.
package overlay

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/eve/topic"
)

// RecordFile holds the record.
const RecordFile = layout.StateDir + "/eve.json"

// Record has the last valid input from EVE, and the state derived from it.
type Record struct {
	Name     string  `json:"name"`
	DeviceID string  `json:"deviceID"`
	Version  Version `json:"version,omitzero"`
	Cluster  Cluster `json:"cluster,omitzero"`
	// Withdrawn holds from a withdrawal until the next cluster, and Leaving until the node is alone.
	Withdrawn bool      `json:"withdrawn,omitempty"`
	Leaving   bool      `json:"leaving,omitempty"`
	Departure Departure `json:"departure,omitzero"`
	Files
	// Balanced and Registered mean that those add-ons have once been asked for.
	Balanced   bool `json:"balanced,omitempty"`
	Registered bool `json:"registered,omitempty"`
	// Initialized means that the node and its required add-ons have once been ready.
	Initialized bool `json:"initialized,omitempty"`
	// StoppedIn is the boot in which k3s-sctl has stopped the node.
	StoppedIn string `json:"stoppedIn,omitempty"`
}

// Departure locks the former members out when the last node to be withdrawn keeps the cluster.
type Departure struct {
	// From is kubetend's ID of that cluster, and Token is to replace EVE's secret there.
	From  string        `json:"from"`
	Token config.Secret `json:"token"`
}

// Files is what EVE says by files, and not by topics.
type Files struct {
	// Override has the controller's keys for k3s's config.
	Override config.Secret `json:"override,omitempty"`
	// OverrideRefusal says why the file's current content was rejected.
	OverrideRefusal string `json:"overrideRefusal,omitempty"`
	// Registration means that there is a manifest to register the cluster with.
	Registration bool `json:"registration,omitempty"`
	// OwnRegistration is the digest of the last registration manifest for the node's cluster.
	OwnRegistration string `json:"ownRegistration,omitempty"`
	// Converted means that a marker shows the conversion to base mode as done.
	Converted bool `json:"converted,omitempty"`
}

// Version is the override of k3s's version.
type Version struct {
	// Target is what the topic asks for, and Admitted is the same if the node may go there.
	Target   string `json:"target,omitempty"`
	Admitted string `json:"admitted,omitempty"`
	Running  string `json:"running,omitempty"`
	// Refusal says why the target cannot be tried, and Failure how trying it has ended.
	Refusal string `json:"refusal,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// Cluster is the cluster to which EVE has assigned the node.
type Cluster struct {
	ID string `json:"id"`
	// SeenIn is the last boot in which the controller's config named this cluster.
	SeenIn  string        `json:"seenIn,omitempty"`
	Address netip.Addr    `json:"address"`
	Server  netip.Addr    `json:"server"`
	Secret  config.Secret `json:"secret"`
	// Bootstrap marks the node that the others join.
	Bootstrap bool `json:"bootstrap,omitempty"`
	Base      bool `json:"base,omitempty"`
	// TieBreaker is the device ID of the tie-breaker, if any.
	TieBreaker string             `json:"tieBreaker,omitempty"`
	Balancer   topic.LoadBalancer `json:"balancer,omitzero"`

	// ServerToken is the secret as it was when the node last had the cluster to itself.
	ServerToken config.Secret `json:"serverToken,omitempty"`
	// Token comes from the bootstrap node's invitation.
	Token config.Secret `json:"token,omitempty"`
	// Joined means that the node has joined, and Shared that the cluster has at some time had other nodes.
	Joined bool `json:"joined,omitempty"`
	Shared bool `json:"shared,omitempty"`
}

// Entering reports whether the node gets a member's config. A joining node does not until it has a
// token, as that config would change its own single-node cluster.
func (c Cluster) Entering() bool { return c.Bootstrap || c.Token != "" || c.Joined }

// Read returns the stored record, which is zero if there is none.
func Read(path string) (r Record, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	// The decoder's own message could quote a secret.
	if json.Unmarshal(data, &r) != nil {
		return Record{}, fmt.Errorf("%s is damaged; remove it, and it is made again from the topics", path)
	}
	return r, nil
}

// Write stores the record.
func (r Record) Write(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(data, '\n'), 0o600)
}
