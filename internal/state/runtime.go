package state

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kubetend/kubetend/internal/config"
)

// Runtime is the choice of a container runtime. It is made once and stored.
type Runtime struct {
	Kind     config.RuntimeKind `json:"kind"`
	Endpoint string             `json:"endpoint"`
	// Managed is true if kubetend runs the runtime.
	Managed bool `json:"managed,omitempty"`
	// OwnsData is true if its data folder was empty before kubetend first ran it.
	OwnsData bool `json:"ownsData,omitempty"`
	// OwnPrograms is true if it runs kubetend's containerd and runc, whatever the host has installed.
	OwnPrograms bool `json:"ownPrograms,omitempty"`
	// Within is set for a containerd that the distribution runs, as part of its main process.
	Within Folders `json:"within,omitzero"`
	// At is set for a managed containerd that is not in its usual places.
	At Folders `json:"at,omitzero"`
}

// Embedded reports whether the runtime starts and stops with the distribution's main process.
func (r Runtime) Embedded() bool { return r.Within != Folders{} }

// Folders are where a containerd keeps its data, and its state for one boot.
type Folders struct {
	Root  string `json:"root"`
	State string `json:"state"`
}

// Release is a published file of containerd, runc or the CNI plugins.
type Release struct {
	Component string `json:"component"`
	// Version is empty if it is not known.
	Version string `json:"version,omitempty"`
	// SHA256 is empty for a file that is not at hand.
	SHA256 string `json:"sha256,omitempty"`
}

func (r Release) String() string { return r.Component + " " + cmp.Or(r.Version, "of unknown version") }

// Replacement is a change of some of the runtime's components: From[i] is replaced by To[i].
type Replacement struct {
	From []Release `json:"from"`
	To   []Release `json:"to"`
}

func (r Replacement) String() string {
	var moves []string
	for i, to := range r.To {
		moves = append(moves, fmt.Sprintf("%s by %s", r.From[i], to.Version))
	}
	return strings.Join(moves, ", ")
}

// Digest identifies the new releases.
func (r Replacement) Digest() (digest string) {
	for _, to := range r.To {
		digest += to.SHA256
	}
	return digest
}
