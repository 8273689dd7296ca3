// Package addon gets add-ons onto a cluster and keeps them there. Each control
// plane publishes its list in the cluster, with the add-ons' content. The elected
// one applies the union, and keeps a record of each add-on, which all of them report.
package addon

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// The problems of add-ons.
const (
	CodeFailed   problem.Code = "addon-failed"
	CodeConflict problem.Code = "addon-conflict"
	CodeUnlisted problem.Code = "addon-unlisted"
)

// State is where an add-on stands.
type State string

// The states.
const (
	// Pending means that the elected node has not yet seen what this node asks for.
	Pending State = "pending"
	// Waiting is for other add-ons.
	Waiting     State = "waiting"
	Progressing State = "progressing"
	Ready       State = "ready"
	// Failed is still tried again, unless an uninstall has been aborted.
	Failed   State = "failed"
	Removing State = "removing"
	Absent   State = "absent"
	// Conflict and Unlisted add-ons are left as they are.
	Conflict State = "conflict"
	Unlisted State = "unlisted"
)

// Standing is what the elected node says of an add-on.
type Standing struct {
	State State `json:"state"`
	// Ready says that what is installed is healthy, be it what is asked for or not.
	Ready    bool     `json:"ready"`
	Version  string   `json:"version,omitempty"`
	Reason   string   `json:"reason,omitempty"`
	Evidence string   `json:"evidence,omitempty"`
	WaitsFor []string `json:"waitsFor,omitempty"`
	Upgrade  Upgrade  `json:"upgrade,omitzero"`
	// DependsOn are the dependencies in force.
	DependsOn []string `json:"dependsOn,omitempty"`
	Objects   int      `json:"objects"`
	// Kept names the first of the objects that would have been deleted, given consent.
	Kept []string `json:"kept,omitempty"`
}

// set takes the first line for the reason, and the rest for its evidence.
func (s *Standing) set(state State, reason string) {
	s.State, s.WaitsFor = state, nil
	s.Reason, s.Evidence, _ = strings.Cut(reason, "\n")
}

// Upgrade is an add-on's last change of version.
type Upgrade struct {
	From  string       `json:"from"`
	To    string       `json:"to"`
	State UpgradeState `json:"state"`
}

// UpgradeState is how far an upgrade has come.
type UpgradeState string

// The states of an upgrade. One that has failed is completed if the add-on gets ready after all.
const (
	UpgradeWaiting   UpgradeState = "waiting"
	UpgradeRunning   UpgradeState = "in-progress"
	UpgradeCompleted UpgradeState = "completed"
	UpgradeFailed    UpgradeState = "failed"
	UpgradeRefused   UpgradeState = "refused"
)

// Status is an add-on as one control plane sees it.
type Status struct {
	Name string `json:"name"`
	Standing
	// Required means that this node's config lists it, and not as best-effort.
	Required bool `json:"required"`
	// Revision changes with what is installed.
	Revision string `json:"revision,omitempty"`
}

// Statuses are in the order of their names.
type Statuses []Status

func (all Statuses) find(name string) Status {
	if i := slices.IndexFunc(all, func(s Status) bool { return s.Name == name }); i >= 0 {
		return all[i]
	}
	return Status{}
}

// Problems lists the add-ons that need someone's attention.
func (all Statuses) Problems() (list problem.List) {
	for _, s := range all {
		if s.State == Failed || s.State == Conflict || s.State == Unlisted {
			list = append(list, s.problem())
		}
	}
	return list
}

func (s Status) problem() problem.Problem {
	p := problem.Problem{Code: CodeFailed, Severity: problem.Error, Evidence: s.Evidence}
	switch s.State {
	case Conflict:
		p.Code, p.Message, p.Remedy = CodeConflict, "is frozen", "give every control plane the same config and files for it; 'kubetend member remove' drops a dead one's"
	case Unlisted:
		p.Code, p.Message, p.Remedy = CodeUnlisted, "is left running", "list it again; with state: absent it is uninstalled"
	default:
		p.Message, p.Remedy = "has failed", "remove the cause; 'kubetend apply' tries again at once"
	}
	p.Message = fmt.Sprintf("the add-on %s %s: %s", s.Name, p.Message, s.Reason)
	return p
}

// Gate says what a command has to wait for, or why waiting is in vain. With
// neither, every required add-on is as the config wants it.
func (all Statuses) Gate() (waiting string, failures problem.List) {
	var waits []string
	for _, s := range all {
		// While a new config reaches one node after another, they disagree.
		if !s.Required || s.State == Ready || s.State == Absent || s.State == Conflict && s.Ready {
			continue
		}
		waits = append(waits, "the add-on "+s.Name+": "+s.Reason)
		if stuck, found := all.stuck(s, map[string]bool{}); found && !slices.Contains(failures, stuck.problem()) {
			failures = append(failures, stuck.problem())
		}
	}
	return strings.Join(waits, "; "), failures
}

// stuck finds the add-on, or one that it waits for, that will not get on by itself.
func (all Statuses) stuck(s Status, seen map[string]bool) (Status, bool) {
	if seen[s.Name] = true; s.State == Failed || s.State == Conflict && !s.Ready {
		return s, true
	}
	for _, name := range s.WaitsFor {
		if !seen[name] {
			if other, found := all.stuck(all.find(name), seen); found {
				return other, true
			}
		}
	}
	return Status{}, false
}
