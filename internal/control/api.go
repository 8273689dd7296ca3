// Package control is the daemon's API: versioned HTTP and JSON on a Unix socket
// that only root can use.
package control

import (
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

const (
	statusPath   = "/v1/status"
	eventsPath   = "/v1/events"
	requestsPath = "/v1/requests"

	// versionHeader carries the daemon's version in every reply.
	versionHeader = "Kubetend-Version"
)

// Status describes the node.
type Status struct {
	State lifecycle.State `json:"state"`
	Ready bool            `json:"ready"`
	// Version is that of the node's kubelet.
	Version      string `json:"version"`
	Name         string `json:"name,omitempty"`
	Role         string `json:"role,omitempty"`
	Distribution string `json:"distribution,omitempty"`
	Address      string `json:"address,omitempty"`
	// ControlPlane is the control plane's version, if it differs from Version.
	ControlPlane string `json:"controlPlane,omitempty"`
	// Upgrade is the node's last upgrade, if any.
	Upgrade cluster.Progress `json:"upgrade,omitzero"`
	// Cluster is absent until the daemon has seen it.
	Cluster *cluster.MemberStatus `json:"cluster,omitempty"`
	// Intent is the command that overrides the config's join: "join" or "leave".
	Intent string `json:"intent,omitempty"`
	// Saved is when the node saved the cluster that a leave would restore.
	Saved time.Time `json:"saved,omitzero"`
	// Aside is how much data has been set aside on this host.
	Aside aside.Total `json:"aside,omitzero"`
	// Operation is the one that runs, if any.
	Operation  *Operation          `json:"operation,omitempty"`
	Components []Component         `json:"components,omitempty"`
	Children   []supervisor.Status `json:"children,omitempty"`
	// Addons are the whole cluster's. Only a control plane has them.
	Addons   addon.Statuses `json:"addons,omitempty"`
	Problems problem.List   `json:"problems"`
	Daemon   Daemon         `json:"daemon,omitzero"`
}

// Operation says how far an operation has come.
type Operation struct {
	Name string `json:"name"`
	Step string `json:"step,omitempty"`
	// Detail is what the step does or waits for.
	Detail string `json:"detail,omitempty"`
	// Held is the breakpoint at which the operation is paused.
	Held string `json:"held,omitempty"`
}

// Component is the result of one probe.
type Component struct {
	Name    string `json:"name"`
	Healthy bool   `json:"healthy"`
}

// Daemon identifies the process that answered.
type Daemon struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
}

// Request asks for work.
type Request struct {
	Verb lifecycle.Verb `json:"verb"`
	// Bundle is the absolute path of a bundle for a reconcile, an upgrade, a restore or an adoption to use.
	Bundle string `json:"bundle,omitempty"`
	// Bundles are further bundles, for an upgrade through several minor versions.
	Bundles []string `json:"bundles,omitempty"`
	// Token makes a reconcile join a cluster.
	Token config.Secret `json:"token,omitempty"`
	// ChangeRole lets that token change the node's role in its cluster.
	ChangeRole bool `json:"changeRole,omitempty"`
	// Reapply makes a reconcile write every cluster-wide value of the config to the cluster, even values
	// that another node has changed since.
	Reapply bool `json:"reapply,omitempty"`
	// Fresh and Force are the flags of a leave.
	Fresh bool `json:"fresh,omitempty"`
	Force bool `json:"force,omitempty"`
	// Version is the target of an upgrade. With Stage, the version is only fetched and checked.
	Version string `json:"version,omitempty"`
	Stage   bool   `json:"stage,omitempty"`
	// Unpacked names the backup that 'backup restore' has checked and unpacked.
	Unpacked string `json:"unpacked,omitempty"`
}

// Update is one line of the reply to a request. The first says that it was
// accepted and the last has its result; events come between.
type Update struct {
	Accepted bool         `json:"accepted,omitempty"`
	Event    *event.Event `json:"event,omitempty"`
	Result   *Result      `json:"result,omitempty"`
}

// Result is how a request ended. It succeeded if there are no problems.
type Result struct {
	Changed  bool            `json:"changed"`
	State    lifecycle.State `json:"state"`
	Problems problem.List    `json:"problems,omitempty"`
	// Notes are added by 'apply', and say where the node does not follow the files to the letter.
	Notes problem.List `json:"notes,omitempty"`
	// Revision and Epoch are those with which a recovered or restored cluster goes on.
	Revision int64 `json:"revision,omitempty"`
	Epoch    int   `json:"epoch,omitempty"`
}
