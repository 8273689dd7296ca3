// Package layout names the places that kubetend uses on a host. They are part
// of its public surface.
package layout

import (
	"strings"
	"time"
)

// Unit is the name of the daemon's systemd unit.
const Unit = "kubetend.service"

// HoldDropIn keeps the unit of an adopted node's kubelet or k3s from starting.
const HoldDropIn = "99-kubetend-hold.conf"

// What the operator writes.
const (
	ConfigDir  = "/etc/kubetend"
	ConfigFile = ConfigDir + "/node.yaml"
	DropInDir  = ConfigFile + ".d"
	HooksDir   = ConfigDir + "/hooks.d"
	// ReleasedDir has the settings that a released node's programs read.
	ReleasedDir = ConfigDir + "/released"
)

// What kubetend keeps across boots.
const (
	StateDir       = "/var/lib/kubetend"
	StateFile      = StateDir + "/state.json"
	BreakpointFile = StateDir + "/breakpoints.json"
	ArtifactDir    = StateDir + "/artifacts"
	// StateCopy lies with the node's own files, so that it outlasts the loss of StateDir.
	StateCopy = KubeletDir + "/kubetend-state.json"
	// TimeFile has the last time that the node has seen.
	TimeFile = StateDir + "/last-time"
	// ObjectsFile has copies of the objects that the cluster cannot work without.
	ObjectsFile = StateDir + "/objects.json"
	// AddonDir keeps the manifests that add-ons have downloaded.
	AddonDir = StateDir + "/addons"
	// RestoreDir holds a backup that has been checked and unpacked.
	RestoreDir = StateDir + "/restore"
	// SnapshotFile holds the datastore while a backup is made of it.
	SnapshotFile = StateDir + "/snapshot.db"
	LogDir       = "/var/log/kubetend"

	// AsideDir receives data that would otherwise be destroyed. It lies outside
	// StateDir so that it outlives a reset.
	AsideDir = "/var/lib/kubetend-aside"
	// BackupDir outlives a reset too.
	BackupDir = "/var/lib/kubetend-backups"
)

// kubelet's own places, which are the same for each distribution.
const (
	KubeletDir = "/var/lib/kubelet"
	PodLogDir  = "/var/log/pods"
)

// SystemPodLogs matches the folders in which kubelet keeps the logs of the pods in kube-system.
const SystemPodLogs = PodLogDir + "/kube-system_*/"

// What lasts for one boot.
const (
	RunDir     = "/run/kubetend"
	Socket     = RunDir + "/control.sock"
	LockFile   = RunDir + "/daemon.lock"
	BackupLock = RunDir + "/backup.lock"
	PIDFile    = RunDir + "/daemon.pid"
	// UnreadyFile lists the API servers that the API proxy should pass over.
	UnreadyFile = RunDir + "/unready-servers"
	ChildrenDir = RunDir + "/children"
)

// Aside returns the folder for what was set aside at a time, and for a reason.
func Aside(at time.Time, why string) string {
	return AsideDir + "/" + at.UTC().Format(asideTime) + "-" + why
}

const asideTime = "20060102-150405"

// ParseAside reads the name of such a folder.
func ParseAside(name string) (at time.Time, why string, ok bool) {
	stamp := name[:min(len(name), len(asideTime))]
	at, err := time.Parse(asideTime, stamp)
	why, ok = strings.CutPrefix(name, stamp+"-")
	return at, why, ok && err == nil
}
