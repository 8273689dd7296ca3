// Package state keeps all that kubetend knows about its node, and the journal
// of the operation under way, in one file. One rename therefore commits both.
package state

import (
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// Format numbers the file's layout, and that of the artifact store beside it. Adding a
// field does not change it. A file of an earlier format keeps its number until an
// operation changes the node, so that the release which wrote it can be put back till then.
const Format = 2

// The problems of reading the file.
const (
	CodeDamaged problem.Code = "state-damaged"
	CodeTooNew  problem.Code = "state-too-new"
)

// State is the content of the file.
type State struct {
	Format int `json:"format"`
	Life
	// Saved is the cluster that the node had to itself before it joined another.
	Saved  Saved  `json:"saved,omitzero"`
	Intent Intent `json:"intent,omitzero"`
	// Bundle is the one that 'up' was given, until the first boot has used it.
	Bundle string `json:"bundle,omitempty"`
	// Adopting holds from 'adopt' until that has ended.
	Adopting bool `json:"adopting,omitempty"`
	// Origin is what ran an adopted node before.
	Origin Origin `json:"origin,omitzero"`
	// Stopped holds from 'stop' until 'start'.
	Stopped bool `json:"stopped,omitempty"`
	// Reapply holds from an 'apply' until the cluster has each cluster-wide value of the config.
	Reapply bool `json:"reapply,omitempty"`
	// Maintenance holds all repairs back.
	Maintenance bool `json:"maintenance,omitempty"`
	// HooksOwed holds from when a restart is asked for until its last hook has
	// passed, so that no change of plan gets around a required one.
	HooksOwed bool        `json:"hooksOwed,omitempty"`
	Rejected  []Rejection `json:"rejected,omitempty"`
	Retry     RetryState  `json:"setback,omitzero"`
	// Rewound holds from a restore or a leave until volumes' data has been compared with the cluster.
	Rewound bool `json:"rewound,omitempty"`
	// Repairs are those that count against the budgets.
	Repairs Ledger `json:"repairs,omitempty"`
	// Restore is the restore that has been asked for, until it has ended.
	Restore   Operation `json:"restore,omitzero"`
	Operation Operation `json:"operation,omitzero"`
}

// InCluster reports whether the node is a member that its cluster still has.
func (s State) InCluster() bool { return s.Node.Stage == Member && s.Cluster.Belongs() }

// Idle reports whether the node is a running member with no operation under way.
func (s State) Idle() bool { return s.InCluster() && s.Operation.Name == "" && !s.Stopped }

// Origin is a main process as kubetend found it, with its version.
type Origin struct {
	Service
	Version string `json:"version"`
}

// Service is a program as it runs without kubetend.
type Service struct {
	// Name is the program's. Verb is its first argument, if it has several uses.
	Name string `json:"name"`
	Verb string `json:"verb,omitempty"`
	Unit string `json:"unit"`
	Path string `json:"path"`
	// Args and Env are for a host without systemd.
	Args []string `json:"args,omitempty"`
	Env  []string `json:"env,omitempty"`
	// Words follow the path in the unit, and may name variables from EnvFiles. Neither has users' text.
	Words    string   `json:"words,omitempty"`
	EnvFiles []string `json:"envFiles,omitempty"`
}

// Ledger has the times at which each check's repairs began.
type Ledger map[string][]time.Time

// Life is a node in one cluster.
type Life struct {
	Node         Node         `json:"node,omitzero"`
	Cluster      Membership   `json:"cluster,omitzero"`
	Upgrade      Upgrade      `json:"upgrade,omitzero"`
	HostSettings HostSettings `json:"fitted,omitzero"`
}

// HostSettings is what the node's files have taken from the host.
type HostSettings struct {
	CgroupDriver string `json:"cgroupDriver"`
	ResolvConf   string `json:"resolvConf"`
	// Link is the one with the node's address.
	Link string `json:"link"`
	// DataOnOwnDisk means that the cluster's data is on another disk than this file.
	DataOnOwnDisk bool `json:"dataApart,omitempty"`
}

// HoldsLastCopy reports whether the node is all that there is of a working cluster.
func (l Life) HoldsLastCopy() bool {
	return l.Node.Stage == Member && l.Node.Config.Role.Votes() && !l.Cluster.Others && l.Cluster.Belongs()
}

// Saved is a life whose files have been set aside.
type Saved struct {
	Life
	Dir  string    `json:"dir"`
	Time time.Time `json:"time"`
}

// Intent is a command that overrides the config's join until that changes.
type Intent struct {
	// Serial tells it from an earlier one that said the same.
	Serial string `json:"serial"`
	// Over identifies what the config said when it was given.
	Over string `json:"over,omitempty"`
	// Token is empty for a leave.
	Token config.Secret `json:"token,omitempty"`
	Fresh bool          `json:"fresh,omitempty"`
	Force bool          `json:"force,omitempty"`
	// ChangeRole lets the token make a former voter a worker, or the other way round.
	ChangeRole bool `json:"changeRole,omitempty"`
	// Before comes back if this one fails.
	Before *Intent `json:"before,omitempty"`
}

// RetryState counts the failures of one request to join or leave.
type RetryState struct {
	// Request is empty once a failed command has been taken back.
	Request  string `json:"wish,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	Rebooted bool   `json:"rebooted,omitempty"`
	// Until puts off a request that could not even begin.
	Until  time.Time    `json:"until,omitzero"`
	GaveUp bool         `json:"gaveUp,omitempty"`
	Cause  problem.List `json:"cause"`
}

// Stage is how far the host has become a node.
type Stage string

// The stages, in order.
const (
	Untouched Stage = ""
	Claimed   Stage = "claimed" // the runtime is chosen and tools may be installed
	Founded   Stage = "founded" // the cluster's files are kubetend's, and may hold data
	Member    Stage = "member"  // the control plane has been healthy
)

// Node is the node as it was last set up.
type Node struct {
	Stage Stage `json:"stage"`
	// Settings are the last good ones.
	Settings
	Addresses []netip.Addr `json:"addresses"`
	Runtime   Runtime      `json:"runtime"`
	// Since is when the host became a node.
	Since time.Time `json:"since,omitzero"`
}

// HasCluster reports whether there may be data to lose.
func (n Node) HasCluster() bool { return n.Stage == Founded || n.Stage == Member }

// Settings are what a node goes by.
type Settings struct {
	// Config has the name, version and role filled in, and the cluster's settings.
	Config config.Config `json:"config"`
	// Asked is what the files said.
	Asked config.Config `json:"asked"`
	// FromFile tells a config file that has gone missing from one that never was.
	FromFile bool `json:"fromFile,omitempty"`
	// Request identifies the token or the leave that these settings serve.
	Request string `json:"wish,omitempty"`
	// ComponentVersions has the parts that are not at the config's version, which is the kubelet's.
	ComponentVersions Parts `json:"apart,omitzero"`
}

// Parts returns the releases of all parts.
func (s Settings) Parts() Parts { return s.ComponentVersions.With(s.Config.Version) }

// SetParts changes them.
func (s *Settings) SetParts(p Parts) { s.Config.Version, s.ComponentVersions = p.Kubelet, p.Stored() }

// Digest identifies the settings.
func (s Settings) Digest() string { return s.Config.Digest()[:32] + s.Asked.Digest()[:32] + s.Request }

// Rejection remembers a config or a runtime that was tried and undone, so that it is not
// tried again unasked.
type Rejection struct {
	Digest string       `json:"digest"`
	Cause  problem.List `json:"cause"`
}
