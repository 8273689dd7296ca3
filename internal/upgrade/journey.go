// Package upgrade decides how a node gets from one Kubernetes version to
// another, and back: in which stages, and when each may begin. It has no I/O.
package upgrade

import (
	"cmp"
	"slices"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/problem"
)

// Parts names the Kubernetes releases that a node's parts come from. When
// stored, those that are the kubelet's own are left out.
type Parts struct {
	Kubelet      string `json:"-"`
	ControlPlane string `json:"controlPlane,omitempty"`
	Datastore    string `json:"datastore,omitempty"`
	// Bridge is an image tag that the datastore runs instead of its release's.
	Bridge string `json:"bridge,omitempty"`
}

// With fills in the kubelet's release.
func (p Parts) With(kubelet string) Parts {
	return Parts{kubelet, cmp.Or(p.ControlPlane, kubelet), cmp.Or(p.Datastore, kubelet), p.Bridge}
}

// Stored undoes With.
func (p Parts) Stored() Parts {
	for _, part := range []*string{&p.ControlPlane, &p.Datastore, &p.Kubelet} {
		if *part == p.Kubelet {
			*part = ""
		}
	}
	return p
}

// Stage is one operation of an upgrade. Each leaves a node that works.
type Stage string

// The stages, in their order.
const (
	Prepare      Stage = "prepare" // fetches and checks, and stops nothing
	Datastore    Stage = "datastore"
	ControlPlane Stage = "control-plane"
	Kubelet      Stage = "kubelet"
	Whole        Stage = "whole"  // in place of those three, where one program is all of them
	Addons       Stage = "addons" // of the whole cluster
)

// Stages lists those that a node goes through.
func Stages(votes, whole bool) []Stage {
	switch {
	case whole:
		return []Stage{Prepare, Whole, Addons}
	case !votes:
		return []Stage{Prepare, Kubelet}
	default:
		return []Stage{Prepare, Datastore, ControlPlane, Kubelet, Addons}
	}
}

// Journey is a node's last upgrade. From and To are the ends of the hop that it is on.
type Journey struct {
	// Serial tells it from an earlier one to the same version.
	Serial string        `json:"serial,omitempty"`
	From   string        `json:"from,omitempty"`
	To     string        `json:"to,omitempty"`
	Phase  cluster.Phase `json:"phase,omitempty"`
	Bundle string        `json:"bundle,omitempty"`
	// Onward has the hops that follow.
	Onward Route `json:"onward,omitempty"`
	// Last is the hop before this one, if there was one on the way.
	Last *Journey `json:"last,omitempty"`
	// Windowed means that it waits for the maintenance window.
	Windowed bool `json:"windowed,omitempty"`

	Prepared bool `json:"prepared,omitempty"`
	// DatastoreTag is that of the datastore's image in To.
	DatastoreTag string `json:"datastoreTag,omitempty"`
	// Backup names the last one that was made before the control plane moved.
	Backup string `json:"backup,omitempty"`
	// BackupDue means that this attempt has made none yet, although an earlier one has.
	BackupDue bool `json:"backupDue,omitempty"`
	// Cause is why it was given up, unless that was asked for.
	Cause problem.List `json:"cause,omitempty"`
}

// Goal returns the version at the end of the last hop.
func (j Journey) Goal() string {
	if len(j.Onward) == 0 {
		return j.To
	}
	return j.Onward[len(j.Onward)-1].Version
}

// Progress is what other nodes need to know of it.
func (j Journey) Progress() cluster.Progress {
	p := cluster.Progress{From: j.From, To: j.To, State: j.Phase, Preparing: j.Phase == cluster.Upgrading && !j.Ready()}
	if len(j.Onward) > 0 {
		p.Goal = j.Goal()
	}
	return p
}

// LacksBackup reports whether this attempt at the hop has made none.
func (j Journey) LacksBackup() bool {
	return j.Phase == cluster.Upgrading && (j.Backup == "" || j.BackupDue)
}

// unprepared returns the first hop that has yet to be fetched and checked, if there is one.
func (j Journey) unprepared() (_ Hop, found bool) {
	for _, hop := range slices.Concat(Route{{j.To, j.Bundle, j.Prepared}}, j.Onward) {
		if !hop.Prepared {
			return hop, true
		}
	}
	return Hop{}, false
}

// Ready reports whether the node has all that it needs to reach the goal.
func (j Journey) Ready() bool {
	_, found := j.unprepared()
	return !found
}

// NotePrepared records that one of its versions has been fetched and checked.
func (j *Journey) NotePrepared(version, datastoreTag string) {
	if version == j.To {
		j.Prepared, j.DatastoreTag = true, datastoreTag
	} else if i := slices.Index(j.Onward.Versions(), version); i >= 0 {
		j.Onward = slices.Clone(j.Onward)
		j.Onward[i].Prepared = true
	}
}

// Arrive ends a hop. The next is prepared once more, as only now can it be checked against what runs.
func (j Journey) Arrive() Journey {
	switch {
	case j.Phase == cluster.RollingBack:
		j.Phase = cluster.RolledBack
	case len(j.Onward) == 0:
		j.Phase = cluster.Upgraded
	default:
		return Journey{
			Serial: j.Serial, From: j.To, To: j.Onward[0].Version, Phase: cluster.Upgrading, Bundle: j.Onward[0].Bundle, Onward: j.Onward[1:],
			Last: &Journey{Serial: j.Serial, From: j.From, To: j.To, Phase: cluster.Upgraded, Prepared: true, DatastoreTag: j.DatastoreTag, Backup: j.Backup},
		}
	}
	return j
}

// Made returns the last hop that has moved anything, which is the one that a rollback takes back.
func (j Journey) Made(p Parts) Journey {
	if j.Last == nil || j.Phase != cluster.Upgrading && j.Phase != cluster.Failed || p != (Parts{}).With(j.From) {
		return j
	}
	last := *j.Last
	last.Onward = slices.Concat(Route{{Version: j.To}}, j.Onward)
	return last
}

// The problems of upgrades.
const (
	CodePath      problem.Code = "upgrade-path"
	CodeUnhealthy problem.Code = "upgrade-unhealthy"
	CodeWaiting   problem.Code = "upgrade-waiting"
	CodePreparing problem.Code = "upgrade-preparing"
	CodeSettings  problem.Code = "upgrade-settings"
	CodeHalted    problem.Code = "upgrade-halted"
	CodeFailed    problem.Code = "upgrade-failed"
)

func refusal(code problem.Code, message, remedy string) *problem.Problem {
	return &problem.Problem{Code: code, Severity: problem.Error, Message: message, Remedy: remedy}
}

// Aim returns the journey that follows from asking for a route.
func (j Journey) Aim(p Parts, route Route, serial string, windowed bool) Journey {
	next := Journey{Serial: serial, From: p.Kubelet, To: route[0].Version, Phase: cluster.Upgrading, Bundle: route[0].Bundle, Onward: route[1:], Windowed: windowed}
	underWay := j.Phase == cluster.Upgrading
	switch again := next.To == j.To; {
	case again && len(next.Onward) == 0 && j.Phase == cluster.Upgraded:
		return j
	case underWay && next.Goal() == j.Goal() && !route.hasBundle():
		j.Windowed = j.Windowed && windowed
		return j
	case underWay && again && !route.hasBundle():
		j.Onward, j.Windowed = next.Onward, j.Windowed && windowed
		return j
	// The hop is not over until the other nodes and the add-ons have followed.
	case underWay && !again && j.To == p.Kubelet && len(j.Onward) > 0:
		j.Onward = route
		return j
	case again:
		next.From, next.Last = j.From, j.Last
		if p.ControlPlane == j.To {
			next.Backup, next.BackupDue = j.Backup, true
		}
	case next.To != p.Kubelet:
	case j.Phase == cluster.Upgraded:
		return j
	case p.ControlPlane != p.Kubelet:
		j.From = p.Kubelet
		return j.TurnBack(serial)
	case j.Last != nil && j.Last.To == p.Kubelet:
		return *j.Last
	default:
		return Journey{}
	}
	return next
}

// TurnBack returns the journey that takes this one back on request.
func (j Journey) TurnBack(serial string) Journey {
	j.Serial, j.Phase, j.Cause = serial, cluster.RollingBack, nil
	return j
}

// Fail gives the journey up. If the new version is to blame, what has moved goes back.
func (j *Journey) Fail(cause problem.List, blameVersion bool) {
	if !blameVersion || j.Phase == cluster.RollingBack {
		j.Phase = cluster.Failed
	} else {
		j.Phase = cluster.RollingBack
	}
	j.Cause = slices.Concat(j.Cause, cause)
}

// Problems says why the journey was given up.
func (j Journey) Problems() problem.List {
	if j.Cause == nil {
		return nil
	}
	outcome := map[cluster.Phase]string{cluster.RollingBack: ", and is being rolled back", cluster.RolledBack: ", and was rolled back"}[j.Phase]
	otherwise := "go back with 'kubetend rollback'"
	if j.Phase == cluster.RolledBack || !j.Ready() {
		otherwise = "stay with 'kubetend upgrade " + j.From + "'"
	}
	at := ""
	if hop, unprepared := j.unprepared(); unprepared && len(j.Onward) > 0 {
		at = " while preparing " + hop.Version
	} else if len(j.Onward) > 0 {
		at = " at " + j.To
	}
	return append(problem.List{*refusal(CodeFailed, "the upgrade to "+j.Goal()+" has failed"+at+outcome,
		"remove the cause and run 'kubetend upgrade "+j.Goal()+"', or "+otherwise)}, j.Cause...)
}
