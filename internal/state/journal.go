package state

import (
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// Operation is the journal: the operation under way and what it aims at.
type Operation struct {
	Record
	Started time.Time `json:"started"`
	Target  Settings  `json:"target"`
	Bundle  string    `json:"bundle,omitempty"`
	// Source is the digest of the target before a cluster had its say in it.
	Source string `json:"source,omitempty"`

	// From is where a join, a leave or a recovery started.
	From Life `json:"from,omitzero"`
	// Cluster is the one to found or join, and Keys are the credentials for it.
	Cluster Membership        `json:"cluster,omitzero"`
	Keys    map[string][]byte `json:"keys,omitempty"`
	// PuttingBack means that files of From are on their way back into place.
	PuttingBack bool `json:"puttingBack,omitempty"`
	// Restore is the cluster that a leave brings back.
	Restore Saved `json:"restore,omitzero"`
	// Revision is that of the data which a recovery keeps.
	Revision int64 `json:"revision,omitempty"`

	// Stage is that of an upgrade. OneWay and Snapshot are those of the move that it makes.
	Stage    UpgradeStage `json:"stage,omitempty"`
	OneWay   bool         `json:"oneWay,omitempty"`
	Snapshot bool         `json:"snapshot,omitempty"`
	// UpgradeSerial is the serial of the upgrade, and Back says that the stage takes it back.
	UpgradeSerial string `json:"journey,omitempty"`
	Back          bool   `json:"back,omitempty"`

	// Runtime is what a replacement of the runtime moves.
	Runtime Replacement `json:"runtime,omitzero"`

	// Services are what a release hands the node to, in the order of their start.
	Services []Service `json:"services,omitempty"`

	// Repair names the check that has asked for this one. With NeedsLock, the node was working.
	Repair    string `json:"repair,omitempty"`
	NeedsLock bool   `json:"inTurn,omitempty"`

	// Unpacked is the folder of the backup to restore, and Lift is added to its revision.
	Unpacked string `json:"unpacked,omitempty"`
	Lift     uint64 `json:"lift,omitempty"`
	// Binding means that a restore has no whole node to go back to.
	Binding bool `json:"binding,omitempty"`
}

// The steps that code other than their operation's looks for in the journal.
const (
	StepEnroll           = "enroll"
	StepClaimHost        = "claim-host"
	StepTakeOver         = "take-over"
	StepCommit           = "commit"
	StepInstall          = "install-files"
	StepEndHooks         = "end-hooks"
	StepSaveCluster      = "save-cluster"
	StepPromote          = "promote"
	StepLeaveCluster     = "leave-cluster"
	StepCheckQuorum      = "check-quorum"
	StepSwapDatastore    = "swap-datastore"
	StepStopControlPlane = "stop-control-plane"
	StepBeginEpoch       = "begin-epoch"
)

// StepName returns the name that a step has in this operation.
func (o Operation) StepName(step string) string {
	if o.Stage == "" {
		return step
	}
	return string(o.Stage) + ":" + step
}

// Began reports whether a step was entered.
func (o Operation) Began(step string) bool { return slices.Contains(o.Begun, o.StepName(step)) }

// Did reports whether a step has finished.
func (o Operation) Did(step string) bool { return slices.Contains(o.Done, o.StepName(step)) }

// Record is the journal's account of the one operation that is under way.
type Record struct {
	Name string `json:"name"`
	// Begun lists the steps that were entered. It is written ahead of each.
	Begun []string `json:"begun,omitempty"`
	// Done lists the steps that finished.
	Done []string `json:"done,omitempty"`
	// Undoing means that the operation has turned back, and Cause says why.
	Undoing bool         `json:"undoing,omitempty"`
	Cause   problem.List `json:"cause,omitempty"`
}
