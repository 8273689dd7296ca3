package lifecycle

// Standing is how far a host is a node.
type Standing string

// The standings.
const (
	Fresh   Standing = "fresh"   // it has no cluster
	Partial Standing = "partial" // kubetend has begun to make one
	Member  Standing = "member"
	Foreign Standing = "foreign" // it has a cluster that kubetend did not make
)

// Difference is how far a config is from the one that a node has.
type Difference int

// The differences.
const (
	Same         Difference = iota
	Live                    // it can take effect while everything runs
	NeedsRestart            // components have to restart
)

// Desired is what is wanted of the node.
type Desired struct {
	Reset, Stopped bool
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
	// PendingOutdated means that it aims at a config that is no longer wanted.
	PendingOutdated bool
	// Settled means that this daemon has brought the node to ready, or to a
	// halt if that is desired, and has seen nothing go wrong since.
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
)

// HookReason returns the reason with which the action runs the hooks, if it
// runs them.
func (a Action) HookReason() (Reason, bool) {
	switch a {
	case DoRestart:
		return Operator, true
	case DoReconfigure:
		return ConfigChange, true
	default:
		return "", false
	}
}

// Classify picks the next action. It is asked again after each one, until it
// says Nothing or Refuse.
func Classify(want Desired, have Observed) Action {
	switch {
	case have.Pending == DoReset:
		return Resume
	case want.Reset:
		return DoReset
	case have.Standing == Foreign:
		return Refuse
	case want.Stopped && have.Settled:
		return Nothing
	case want.Stopped:
		return DoStop
	case have.Pending != Nothing && have.PendingOutdated:
		return Abandon
	case have.Pending != Nothing:
		return Resume
	case want.Unknown:
		return Refuse
	case have.Standing != Member:
		return DoInit
	// One restart serves both a changed config and the operator.
	case want.Difference == NeedsRestart, want.Difference == Live && want.Restart:
		return DoReconfigure
	case want.Restart:
		return DoRestart
	case want.Difference == Live:
		return DoUpdate
	case !have.Settled:
		return DoStart
	default:
		return Nothing
	}
}
