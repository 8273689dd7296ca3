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
	// Source is the digest of the target before the cluster's settings were applied to it.
	Source string `json:"source,omitempty"`

	// From is where a join, a leave or a recovery started.
	From Life `json:"from,omitzero"`
	// Cluster is the cluster to found or join, and Keys are the credentials for it.
	Cluster Membership        `json:"cluster,omitzero"`
	Keys    map[string][]byte `json:"keys,omitempty"`
	// PuttingBack means that a saved cluster's files are being moved back into place.
	PuttingBack bool `json:"puttingBack,omitempty"`
	// Restore is the cluster that a leave brings back.
	Restore Saved `json:"restore,omitzero"`
	// Revision is the revision of the data that a recovery keeps.
	Revision int64 `json:"revision,omitempty"`

	// Stage is the stage of an upgrade. OneWay and Snapshot are copied from the stage's upgrade.Move.
	Stage    UpgradeStage `json:"stage,omitempty"`
	OneWay   bool         `json:"oneWay,omitempty"`
	Snapshot bool         `json:"snapshot,omitempty"`
	// UpgradeSerial identifies the upgrade. Back means that the stage is part of a rollback.
	UpgradeSerial string `json:"journey,omitempty"`
	Back          bool   `json:"back,omitempty"`

	// Runtime lists the releases that a runtime replacement switches from and to.
	Runtime Replacement `json:"runtime,omitzero"`

	// Services are what a release hands the node to, in the order of their start.
	Services []Service `json:"services,omitempty"`

	// Repair names the check that requested this repair. NeedsLock means that the
	// node was working, so the repair needs the disruption lock.
	Repair    string `json:"repair,omitempty"`
	NeedsLock bool   `json:"inTurn,omitempty"`

	// Unpacked is the folder of the backup to restore, and Lift is added to its revision.
	Unpacked string `json:"unpacked,omitempty"`
	Lift     uint64 `json:"lift,omitempty"`
	// Binding means that a restore must not be undone, because there is no complete node to go back to.
	Binding bool `json:"binding,omitempty"`
}

// The names of the steps that code outside their operation looks up in the journal.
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
	// Undoing means that the operation is being undone, and Cause says why.
	Undoing bool         `json:"undoing,omitempty"`
	Cause   problem.List `json:"cause,omitempty"`
}
