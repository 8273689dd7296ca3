package lifecycle

// Standing says whether the host is a node, and who made it one.
type Standing string

// The standings.
const (
	Fresh     Standing = "fresh"   // it has no cluster
	Partial   Standing = "partial" // kubetend has begun to make one
	Member    Standing = "member"
	Foreign   Standing = "foreign"   // it has a cluster that kubetend did not make
	Stateless Standing = "stateless" // it is a node of kubetend's whose state has been lost
)

// Difference says what it takes to go from the node's config to another.
type Difference int

// The differences.
const (
	Same         Difference = iota
	Live                    // it can take effect while everything runs
	NeedsRestart            // components have to restart
)

// Move is a change of cluster.
type Move int

// The moves.
const (
	Stay Move = iota
	MoveIn
	MoveOut
)

// Desired is what is wanted of the node.
type Desired struct {
	Reset, Recover, Stopped bool
	// Adopt is for a foreign node, and Release hands one back.
	Adopt, Release bool
	Move           Move
	Restore        bool
	// Repair means that a check, or the operator, has requested a repair that needs an operation.
	Repair bool
	// NewAddress means that this repair moves the node to another address.
	NewAddress bool
	// Due is an operation that a ready node should start by itself.
	Due Action
	// Upgrade and RollBack mean that a stage of an upgrade or a rollback may begin.
	Upgrade, RollBack bool
	// Restart means that the operator has asked for a restart that has not yet
	// taken place.
	Restart bool
	// Unknown means that there is no valid config, and never was one.
	Unknown bool
	// Difference compares the config with the one that is in force.
	Difference Difference
}

// Observed is what was found on the node.
type Observed struct {
	Standing Standing
	// Pending is the operation in the journal, if there is one.
	Pending Action
	// PendingOutdated means that the pending operation targets a config that is no longer wanted.
	PendingOutdated bool
	// Departed means that a pending leave has already given up the node's membership.
	Departed bool
	// Removed means that the node has been removed from its cluster.
	Removed bool
	// Settled means that this daemon has brought the node to ready, or to a
	// halt if it is stopped or removed, and has seen nothing go wrong since.
	Settled bool
}

// Action is what to do next. Most name an operation.
type Action string

// The actions.
const (
	Nothing Action = ""
	Refuse  Action = "refuse"
	Resume  Action = "resume"  // go on with the pending operation
	Abandon Action = "abandon" // undo the pending operation, as far as that is possible

	DoInit        Action = "init"
	DoStart       Action = "start"
	DoUpdate      Action = "update"
	DoReconfigure Action = "reconfigure"
	DoRestart     Action = "restart"
	DoStop        Action = "stop"
	DoReset       Action = "reset"
	DoAdopt       Action = "adopt"
	DoRebuild     Action = "rebuild-state"
	DoRelease     Action = "release"
	DoJoin        Action = "join"
	DoLeave       Action = "leave"
	DoRepair      Action = "repair"
	DoConvert     Action = "convert"
	DoRecover     Action = "recover-quorum"
	DoUpgrade     Action = "upgrade" // one stage of it, in either direction
	DoRuntime     Action = "replace-runtime"
	DoRestore     Action = "restore"
	DoWithdraw    Action = "withdraw" // stop serving a cluster that has removed the node
)

// Ends reports whether an operation leaves the host without kubetend.
func (a Action) Ends() bool { return a == DoReset || a == DoRelease }

// OnlyWaits reports whether an operation changes none of the node's files, and so can be
// started over. Such an operation may be waiting for the very fault that a repair would fix.
func (a Action) OnlyWaits() bool { return a == DoStart || a == DoUpdate || a == DoRestart }

// GivesWay reports whether a pending operation is abandoned for a repair. A change of config cannot
// end on an address that the host has lost, so it gives way to a move, and is begun again after that.
func (a Action) GivesWay(toMove bool) bool { return a.OnlyWaits() || toMove && a == DoReconfigure }

// Classify picks the next action. It is asked again after each one, until it
// says Nothing or Refuse.
func Classify(want Desired, have Observed) Action {
	switch {
	case have.Pending == DoReset, have.Pending == DoRelease:
		return Resume
	// Until adoption completes, the node belongs to another tool, and a reset must not remove it.
	case have.Pending == DoAdopt && have.Standing != Member && want.Reset:
		return Abandon
	case have.Pending == DoAdopt && have.Standing != Member:
		return Resume
	// A pending join must be undone in the cluster first.
	case want.Reset && have.Pending == DoJoin:
		return Abandon
	case want.Reset:
		return DoReset
	case want.Adopt && !want.Unknown && (have.Standing == Foreign || have.Standing == Fresh):
		return DoAdopt
	case have.Standing == Foreign:
		return Refuse
	// Until the state is whole, no other operation would know what it acts on.
	case have.Pending == DoRebuild && have.PendingOutdated:
		return Abandon
	case have.Pending == DoRebuild:
		return Resume
	case have.Standing == Stateless && want.Unknown:
		return Refuse
	case have.Standing == Stateless:
		return DoRebuild
	// A restore is allowed whatever state the node is in.
	case have.Pending == DoRestore && !have.PendingOutdated:
		return Resume
	case want.Restore && have.Pending != Nothing:
		return Abandon
	case want.Restore:
		return DoRestore
	case have.Pending == DoLeave && want.Recover && !have.Departed:
		return Abandon
	// A half-finished leave or recovery would leave the node in no cluster.
	case have.Pending == DoLeave, have.Pending == DoRecover && !have.Removed:
		return Resume
	case want.Stopped && have.Settled:
		return Nothing
	case want.Stopped:
		return DoStop
	case have.Removed && !have.Settled && have.Pending != DoJoin:
		return DoWithdraw
	case have.Pending != Nothing && (have.PendingOutdated || want.Recover || want.Repair && have.Pending.GivesWay(want.NewAddress)):
		return Abandon
	case have.Pending != Nothing:
		return Resume
	case want.Unknown:
		return Refuse
	case want.Move == MoveIn:
		return DoJoin
	case want.Move == MoveOut:
		return DoLeave
	case have.Removed:
		return Refuse
	case want.Recover:
		return DoRecover
	case have.Standing != Member:
		return DoInit
	// A rollback goes first, because the new version may be why nothing else works.
	case want.RollBack:
		return DoUpgrade
	case want.Repair:
		return DoRepair
	// One restart serves both a changed config and the operator.
	case want.Difference == NeedsRestart, want.Difference == Live && want.Restart:
		return DoReconfigure
	case want.Release:
		return DoRelease
	case want.Restart:
		return DoRestart
	case want.Difference == Live:
		return DoUpdate
	case !have.Settled:
		return DoStart
	// A due operation goes before an upgrade, because the new Kubernetes may depend on it.
	case want.Due != Nothing:
		return want.Due
	case want.Upgrade:
		return DoUpgrade
	default:
		return Nothing
	}
}
