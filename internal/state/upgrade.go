package state

import (
	"cmp"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// Upgrade is the record of a node's last upgrade. From and To are the ends of the hop that it is on.
type Upgrade struct {
	// Serial tells it from an earlier one to the same version.
	Serial string `json:"serial,omitempty"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Phase  Phase  `json:"phase,omitempty"`
	Bundle string `json:"bundle,omitempty"`
	// Onward has the hops that follow.
	Onward Route `json:"onward,omitempty"`
	// Last is the hop before this one, if there was one on the way.
	Last *Upgrade `json:"last,omitempty"`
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
func (u Upgrade) Goal() string {
	if len(u.Onward) == 0 {
		return u.To
	}
	return u.Onward[len(u.Onward)-1].Version
}

// LacksBackup reports whether this attempt at the hop has made none.
func (u Upgrade) LacksBackup() bool {
	return u.Phase == Upgrading && (u.Backup == "" || u.BackupDue)
}

// Unprepared returns the first hop that has yet to be fetched and checked, if there is one.
func (u Upgrade) Unprepared() (_ Hop, found bool) {
	for _, hop := range slices.Concat(Route{{u.To, u.Bundle, u.Prepared}}, u.Onward) {
		if !hop.Prepared {
			return hop, true
		}
	}
	return Hop{}, false
}

// Ready reports whether the node has all that it needs to reach the goal.
func (u Upgrade) Ready() bool {
	_, found := u.Unprepared()
	return !found
}

// NotePrepared records that one of its versions has been fetched and checked.
func (u *Upgrade) NotePrepared(version, datastoreTag string) {
	if version == u.To {
		u.Prepared, u.DatastoreTag = true, datastoreTag
	} else if i := slices.Index(u.Onward.Versions(), version); i >= 0 {
		u.Onward = slices.Clone(u.Onward)
		u.Onward[i].Prepared = true
	}
}

// Arrive ends a hop. The next is prepared once more, as only now can it be checked against what runs.
func (u Upgrade) Arrive() Upgrade {
	switch {
	case u.Phase == RollingBack:
		u.Phase = RolledBack
	case len(u.Onward) == 0:
		u.Phase = Upgraded
	default:
		return Upgrade{
			Serial: u.Serial, From: u.To, To: u.Onward[0].Version, Phase: Upgrading, Bundle: u.Onward[0].Bundle, Onward: u.Onward[1:],
			Last: &Upgrade{Serial: u.Serial, From: u.From, To: u.To, Phase: Upgraded, Prepared: true, DatastoreTag: u.DatastoreTag, Backup: u.Backup},
		}
	}
	return u
}

// Made returns the last hop that has moved anything, which is the one that a rollback takes back.
func (u Upgrade) Made(p Parts) Upgrade {
	if u.Last == nil || u.Phase != Upgrading && u.Phase != Failed || p != (Parts{}).With(u.From) {
		return u
	}
	last := *u.Last
	last.Onward = slices.Concat(Route{{Version: u.To}}, u.Onward)
	return last
}

// Aim returns the record that follows from asking for a route.
func (u Upgrade) Aim(p Parts, route Route, serial string, windowed bool) Upgrade {
	next := Upgrade{Serial: serial, From: p.Kubelet, To: route[0].Version, Phase: Upgrading, Bundle: route[0].Bundle, Onward: route[1:], Windowed: windowed}
	underWay := u.Phase == Upgrading
	switch again := next.To == u.To; {
	case again && len(next.Onward) == 0 && u.Phase == Upgraded:
		return u
	case underWay && next.Goal() == u.Goal() && !route.HasBundle():
		u.Windowed = u.Windowed && windowed
		return u
	case underWay && again && !route.HasBundle():
		u.Onward, u.Windowed = next.Onward, u.Windowed && windowed
		return u
	// The hop is not over until the other nodes and the add-ons have followed.
	case underWay && !again && u.To == p.Kubelet && len(u.Onward) > 0:
		u.Onward = route
		return u
	case again:
		next.From, next.Last = u.From, u.Last
		if p.ControlPlane == u.To {
			next.Backup, next.BackupDue = u.Backup, true
		}
	case next.To != p.Kubelet:
	case u.Phase == Upgraded:
		return u
	case p.ControlPlane != p.Kubelet:
		u.From = p.Kubelet
		return u.TurnBack(serial)
	case u.Last != nil && u.Last.To == p.Kubelet:
		return *u.Last
	default:
		return Upgrade{}
	}
	return next
}

// TurnBack returns the record that takes this one back on request.
func (u Upgrade) TurnBack(serial string) Upgrade {
	u.Serial, u.Phase, u.Cause = serial, RollingBack, nil
	return u
}

// Fail gives the upgrade up. If the new version is to blame, what has moved goes back.
func (u *Upgrade) Fail(cause problem.List, blameVersion bool) {
	if !blameVersion || u.Phase == RollingBack {
		u.Phase = Failed
	} else {
		u.Phase = RollingBack
	}
	u.Cause = slices.Concat(u.Cause, cause)
}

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

// UpgradeStage is one operation of an upgrade. Each leaves a node that works.
type UpgradeStage string

// Hop is an upgrade by at most one minor version.
type Hop struct {
	Version string `json:"version"`
	Bundle  string `json:"bundle,omitempty"`
	// Prepared means that its programs and images have been fetched and checked.
	Prepared bool `json:"prepared,omitempty"`
}

// Route lists the hops to a version, which is that of the last.
type Route []Hop

// Versions lists those of the hops.
func (r Route) Versions() (versions []string) {
	for _, hop := range r {
		versions = append(versions, hop.Version)
	}
	return versions
}

// HasBundle reports whether any hop has one.
func (r Route) HasBundle() bool {
	return slices.ContainsFunc(r, func(hop Hop) bool { return hop.Bundle != "" })
}

// Phase is how far an upgrade is.
type Phase string

// The phases. Waiting and Halted are ways in which an upgrade is Upgrading.
const (
	Upgrading   Phase = "upgrading"
	Waiting     Phase = "waiting"
	Halted      Phase = "halted" // by another node's failure
	RollingBack Phase = "rolling-back"

	Upgraded   Phase = "upgraded"
	RolledBack Phase = "rolled-back"
	Failed     Phase = "failed"
)

// Final reports whether nothing more will happen unasked.
func (p Phase) Final() bool { return p != Upgrading && p != Waiting && p != RollingBack }

// Abortive reports whether the upgrade has been given up.
func (p Phase) Abortive() bool { return p == RollingBack || p == RolledBack || p == Failed }
