package overlay

import (
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"strconv"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

const (
	// StateMount is where the state volume goes.
	StateMount = "/var/lib"
	// HooksDir has kube-init's hooks.
	HooksDir = "/etc/k3s-supervisor/hooks.d"
)

// The folders of the containerd that EVE's other agents wait for, and load the applications' images into.
const (
	RuntimeRoot  = "/persist/vault/containerd"
	RuntimeState = "/run/containerd-user"
)

// Installed returns the overlay of the stored record. It is a [config.Loader]'s Overlay.
func Installed(files config.Node) (config.Node, error) {
	r, err := Read(RecordFile)
	// Any user may validate a config.
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return config.Node{}, err
	}
	return r.Over(files, runtime.GOARCH), nil
}

// Over returns the config that overrides the operator's files on a machine of the given architecture.
func (r Record) Over(files config.Node, arch string) config.Node {
	n := config.Node{
		Name: r.Name, Version: r.Version.Admitted, Labels: map[string]string{},
		K3s:    config.K3sSettings{Override: r.Override},
		Join:   config.Join{Standalone: r.Withdrawn && !r.Cluster.Entering()},
		Host:   config.Host{WaitFor: config.WaitFor{Mounts: slices.Concat(files.Host.WaitFor.Mounts, []string{StateMount})}},
		Hooks:  config.Hooks{Dirs: slices.Concat(files.Hooks.Dirs, []string{HooksDir})},
		Addons: r.addons(files, arch),
	}
	if files.Runtime.Endpoint == "" {
		n.Runtime.Start = config.Containerd
	}
	// The files' version is only a default, and an override may have taken the node past it.
	if running := r.Version.Running; n.Version == "" && files.Version != "" && running != "" && release.Older(files.Version, running) {
		n.Version = running
	}
	if r.DeviceID != "" {
		n.Labels["node-uuid"] = r.DeviceID
	}
	c := r.Cluster
	if !c.Entering() {
		if !r.Leaving {
			n.K3s.Token = r.Departure.Token
		}
		return n
	}
	n.Network.Address, n.Join.Token, n.K3s.Token = c.Address.String(), c.Token, c.ServerToken
	// A node that is alone has to take workloads.
	if c.TieBreaker != "" && (c.Token != "" || c.Shared) {
		if n.Role = config.ControlPlane; c.TieBreaker == r.DeviceID {
			n.Role = config.TieBreaker
		}
		n.Labels["tie-breaker-node"] = strconv.FormatBool(n.Role == config.TieBreaker)
	}
	return n
}
