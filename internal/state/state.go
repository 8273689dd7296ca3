// Package state keeps all that kubetend knows about its node, and the journal
// of the operation under way, in one file. One rename therefore commits both.
package state

import (
	"net/netip"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
)

// Format is the version of the file's layout, and of the artifact store's. Adding
// a field does not change it. A file of an earlier format keeps its number until
// an operation changes the node, so that kubetend can be downgraded until then.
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
	// Bundle is the bundle that was given to 'up', until the first boot has used it.
	Bundle string `json:"bundle,omitempty"`
	// FormerBundle is where the bundle of the node's version was, in case the copy of it is lost.
	FormerBundle string `json:"formerBundle,omitempty"`
	// Adopting is set from 'adopt' until the adoption has ended.
	Adopting bool `json:"adopting,omitempty"`
	// Origin is what ran an adopted node before.
	Origin Origin `json:"origin,omitzero"`
	// Stopped is set from 'stop' until 'start'.
	Stopped bool `json:"stopped,omitempty"`
	// Reapply is set from an 'apply' until the cluster has each cluster-wide value of the config.
	Reapply bool `json:"reapply,omitempty"`
	// Maintenance suspends all repairs.
	Maintenance bool `json:"maintenance,omitempty"`
	// Reserves means that kubelet keeps some of the host from pods. A node from before that begins
	// to at a restart that was asked for.
	Reserves bool `json:"reserves,omitempty"`
	// HooksOwed is set from the request for a restart until its last hook has
	// passed, so that no other operation can skip a required hook.
	HooksOwed bool        `json:"hooksOwed,omitempty"`
	Rejected  []Rejection `json:"rejected,omitempty"`
	Retry     RetryState  `json:"setback,omitzero"`
	// Rewound is set from a restore or a leave until the volumes' data has been compared with the cluster.
	Rewound bool `json:"rewound,omitempty"`
	// Repairs are the recent repairs that count against the budgets.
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
	// Name is the program's name. Verb is its subcommand, if it has one.
	Name string `json:"name"`
	Verb string `json:"verb,omitempty"`
	Unit string `json:"unit"`
	Path string `json:"path"`
	// Args and Env are for a host without systemd.
	Args []string `json:"args,omitempty"`
	Env  []string `json:"env,omitempty"`
	// Words are the arguments in the unit's command line, and may name variables
	// from EnvFiles. Neither contains user-supplied text.
	Words    string   `json:"words,omitempty"`
	EnvFiles []string `json:"envFiles,omitempty"`
}

// Ledger has the times at which each check's repairs began.
type Ledger map[string][]time.Time

// Life is the state of a node that belongs to its time in one cluster.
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
	// Link is the network interface that has the node's address.
	Link string `json:"link"`
	// DataOnOwnDisk means that the cluster's data is on another disk than this file.
	DataOnOwnDisk bool `json:"dataApart,omitempty"`
}

// HoldsLastCopy reports whether the node is the only node of a working cluster.
func (l Life) HoldsLastCopy() bool {
	return l.Node.Stage == Member && l.Node.Config.Role.Votes() && !l.Cluster.Others && l.Cluster.Belongs()
}

// Saved is a Life whose files have been set aside in Dir.
type Saved struct {
	Life
	Dir  string    `json:"dir"`
	Time time.Time `json:"time"`
}

// Intent is a join or leave command. It overrides the config's join section until that section changes.
type Intent struct {
	// Serial distinguishes this command from an identical earlier one.
	Serial string `json:"serial"`
	// Over identifies the config's join request at the time of the command.
	Over string `json:"over,omitempty"`
	// Token is empty for a leave.
	Token config.Secret `json:"token,omitempty"`
	Fresh bool          `json:"fresh,omitempty"`
	Force bool          `json:"force,omitempty"`
	// ChangeRole lets the token make a former voter a worker, or the other way round.
	ChangeRole bool `json:"changeRole,omitempty"`
	// Before is the previous command, which is restored if this one fails.
	Before *Intent `json:"before,omitempty"`
}

// RetryState counts the failures of one request to join or leave.
type RetryState struct {
	// Request is empty once a failed command has been dropped.
	Request string `json:"wish,omitempty"`
	// Dropped names the operation of that command.
	Dropped  string `json:"dropped,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	Rebooted bool   `json:"rebooted,omitempty"`
	// Until is when to retry a request that could not begin.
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

// Settings are the config that a node runs with, and where it came from.
type Settings struct {
	// Config has the name, version and role filled in, and the cluster's settings.
	Config config.Config `json:"config"`
	// Asked is what the files said.
	Asked config.Config `json:"asked"`
	// FromFile distinguishes a config file that has gone missing from one that never existed.
	FromFile bool `json:"fromFile,omitempty"`
	// Request identifies the token or the leave that these settings serve.
	Request string `json:"wish,omitempty"`
	// ComponentVersions has the parts that are not at the config's version, which is the kubelet's.
	ComponentVersions Parts `json:"apart,omitzero"`
}

// Parts returns the releases of all parts.
func (s Settings) Parts() Parts { return s.ComponentVersions.With(s.Config.Version) }

// SetParts sets the releases of all parts.
func (s *Settings) SetParts(p Parts) { s.Config.Version, s.ComponentVersions = p.Kubelet, p.Stored() }

// Digest identifies the settings.
func (s Settings) Digest() string { return s.Config.Digest()[:32] + s.Asked.Digest()[:32] + s.Request }

// Rejection remembers a config or a runtime that failed and was undone, so that it is not retried automatically.
type Rejection struct {
	Digest string       `json:"digest"`
	Cause  problem.List `json:"cause"`
}
