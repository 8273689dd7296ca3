package state

import (
	"cmp"
	"slices"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// Upgrade is the record of a node's last upgrade. From and To are the versions of the current hop.
type Upgrade struct {
	// Serial distinguishes this upgrade from an earlier one to the same version.
	Serial string `json:"serial,omitempty"`
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Phase  Phase  `json:"phase,omitempty"`
	Bundle string `json:"bundle,omitempty"`
	// Onward has the hops that follow.
	Onward Route `json:"onward,omitempty"`
	// Last is the previous hop of the same route, if any.
	Last *Upgrade `json:"last,omitempty"`
	// Windowed means that it waits for the maintenance window.
	Windowed bool `json:"windowed,omitempty"`

	Prepared bool `json:"prepared,omitempty"`
	// DatastoreTag is the tag of the datastore's image in version To.
	DatastoreTag string `json:"datastoreTag,omitempty"`
	// Backup names the last backup that was made before the control plane was upgraded.
	Backup string `json:"backup,omitempty"`
	// BackupDue means that Backup is from an earlier attempt, and this attempt has made none yet.
	BackupDue bool `json:"backupDue,omitempty"`
	// Cause is why the upgrade was given up. It is nil for a requested rollback.
	Cause problem.List `json:"cause,omitempty"`
}

// Goal returns the version at the end of the last hop.
func (u Upgrade) Goal() string {
	if len(u.Onward) == 0 {
		return u.To
	}
	return u.Onward[len(u.Onward)-1].Version
}

// LacksBackup reports whether this attempt at the hop has yet to make a backup.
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

// Arrive ends a hop. The next hop is prepared again, because only now can it
// be checked against the running version.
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

// Made returns the last hop that changed anything, which is the hop that a rollback reverts.
func (u Upgrade) Made(p Parts) Upgrade {
	if u.Last == nil || u.Phase != Upgrading && u.Phase != Failed || p != (Parts{}).With(u.From) {
		return u
	}
	last := *u.Last
	last.Onward = slices.Concat(Route{{Version: u.To}}, u.Onward)
	return last
}

// Aim returns the upgrade record that results from requesting a route.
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

// TurnBack returns the record of a requested rollback of this upgrade.
func (u Upgrade) TurnBack(serial string) Upgrade {
	u.Serial, u.Phase, u.Cause = serial, RollingBack, nil
	return u
}

// Fail gives the upgrade up. With blameVersion it starts a rollback, unless a rollback is what failed.
func (u *Upgrade) Fail(cause problem.List, blameVersion bool) {
	if !blameVersion || u.Phase == RollingBack {
		u.Phase = Failed
	} else {
		u.Phase = RollingBack
	}
	u.Cause = slices.Concat(u.Cause, cause)
}

// Parts names the Kubernetes releases that a node's parts come from. The
// stored form omits parts that are at the kubelet's release.
type Parts struct {
	Kubelet      string `json:"-"`
	ControlPlane string `json:"controlPlane,omitempty"`
	Datastore    string `json:"datastore,omitempty"`
	// Bridge is an image tag that the datastore runs instead of its release's.
	Bridge string `json:"bridge,omitempty"`
}

// With sets the kubelet's release, and uses it for every part that has none.
func (p Parts) With(kubelet string) Parts {
	return Parts{kubelet, cmp.Or(p.ControlPlane, kubelet), cmp.Or(p.Datastore, kubelet), p.Bridge}
}

// Stored is the inverse of With.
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

// Route lists the hops of an upgrade. The last hop has the target version.
type Route []Hop

// Versions lists the version of each hop.
func (r Route) Versions() (versions []string) {
	for _, hop := range r {
		versions = append(versions, hop.Version)
	}
	return versions
}

// HasBundle reports whether any hop has a bundle.
func (r Route) HasBundle() bool {
	return slices.ContainsFunc(r, func(hop Hop) bool { return hop.Bundle != "" })
}

// Phase is how far an upgrade is.
type Phase string

// The phases. Waiting and Halted are substates of Upgrading.
const (
	Upgrading   Phase = "upgrading"
	Waiting     Phase = "waiting"
	Halted      Phase = "halted" // by another node's failure
	RollingBack Phase = "rolling-back"

	Upgraded   Phase = "upgraded"
	RolledBack Phase = "rolled-back"
	Failed     Phase = "failed"
)

// Final reports whether the upgrade has ended, so that nothing more happens without a new request.
func (p Phase) Final() bool { return p != Upgrading && p != Waiting && p != RollingBack }

// Abortive reports whether the upgrade has been given up.
func (p Phase) Abortive() bool { return p == RollingBack || p == RolledBack || p == Failed }
