package lifecycle

// Verb is what a job is asked to do.
type Verb string

// The verbs.
const (
	Reconcile Verb = "reconcile" // make the node match its config
	Restart   Verb = "restart"
	Stop      Verb = "stop"
	Start     Verb = "start"
	Reset     Verb = "reset"
	Release   Verb = "release"
	Leave     Verb = "leave"
	Recover   Verb = "recover-quorum"
	Renew     Verb = "renew-certificates"

	// These verbs only record the request. A Reconcile then does the work.
	Adopt      Verb = "adopt"
	Upgrade    Verb = "upgrade"
	Rollback   Verb = "rollback"
	Restore    Verb = "restore"
	Maintain   Verb = "maintenance-on"
	Unmaintain Verb = "maintenance-off"
)

// Verbs lists them all.
func Verbs() []Verb {
	return []Verb{Reconcile, Restart, Stop, Start, Reset, Leave, Recover, Renew, Upgrade, Rollback, Restore, Maintain, Unmaintain, Adopt, Release}
}

// Reason is why a job or a restart takes place. Hooks see it.
type Reason string

// The reasons.
const (
	Boot          Reason = "boot"
	Operator      Reason = "operator"
	ConfigChange  Reason = "config-change"
	Transition    Reason = "transition" // a join, a leave, a conversion, a recovery or a restore
	NewVersion    Reason = "upgrade"
	ClusterChange Reason = "cluster-change"
	Crash         Reason = "crash"
	Retry         Reason = "retry"
)

// RequestID names a request that waits for a reply.
type RequestID uint64

// Job is one piece of work and the requests that it will answer.
type Job struct {
	Verb   Verb
	Reason Reason
	// Goal identifies the config that a Reconcile aims at. Empty means
	// whichever is current.
	Goal     string
	Requests []RequestID
}

// priority orders the queue. All verbs except Reset and Reconcile have the
// same priority, so that they run in the order in which they were requested.
func (j Job) priority() int {
	switch j.Verb {
	case Reset:
		return 2
	case Reconcile:
		return 0
	default:
		return 1
	}
}

// joins reports whether running other also serves j.
func (j Job) joins(other Job) bool {
	return j.Verb == other.Verb && (j.Verb == Reset || j.Verb == Reconcile && j.Goal != "" && j.Goal == other.Goal)
}

// overrules reports whether j makes other pointless.
func (j Job) overrules(other Job) bool {
	switch j.Verb {
	case Reset:
		return other.Verb != Reset
	case Stop:
		return other.Verb == Restart || other.Verb == Start
	default:
		return false
	}
}

// preempts reports whether other has to give way to j. A Reconcile gives way to
// anything, because it may be waiting for the very thing that j fixes.
func (j Job) preempts(other Job) bool {
	return other.Verb == Reconcile || j.overrules(other)
}
