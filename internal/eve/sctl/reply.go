package sctl

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Status is the reply to "status".
type Status struct {
	State, Phase string
	// PID is that of k3s. If it is zero, Absence is stopping, dead or not-started.
	PID             int
	Absence         string
	Uptime, Backoff time.Duration
	Restarts        int
	// Breakpoint is the breakpoint at which the daemon is paused, and Held how long it has been set.
	Breakpoint     string
	Held           time.Duration
	LastError      string
	TransitionStep string
	Hooks          []Hook
}

// Hook is the result of a hook at the last restart.
type Hook struct {
	Name     string
	Required bool
	// Exit is -1 if the hook failed without an exit status.
	Exit int
}

func (s Status) String() string {
	process := s.Absence
	if s.PID != 0 {
		process = fmt.Sprintf("pid:%d uptime=%s", s.PID, s.Uptime.Truncate(time.Second))
	}
	text := fmt.Sprintf("state=%s k3s=%s backoff=%s restarts=%d phase=%s", s.State, process, s.Backoff, s.Restarts, s.Phase)
	if s.Breakpoint != "" {
		text += fmt.Sprintf(" breakpoint=%s held=%s", s.Breakpoint, s.Held.Truncate(time.Second))
	}
	if s.LastError != "" {
		text += fmt.Sprintf(" last-error=%q", s.LastError)
	}
	if s.TransitionStep != "" {
		text += " transition-step=" + s.TransitionStep
	}
	separator := " hooks="
	for _, h := range s.Hooks {
		text, separator = text+separator+h.String(), ","
	}
	return text
}

func (h Hook) String() string {
	if h.Required {
		h.Name = "!" + h.Name
	}
	if h.Exit != 0 {
		return fmt.Sprintf("%s:exit%d", h.Name, h.Exit)
	}
	return h.Name + ":ok"
}

// Graph is the reply to "graph": the add-ons, in the order of their names.
type Graph []Component

// Component is an add-on.
type Component struct {
	Name  string
	After []string
	Ready bool
}

func (g Graph) String() string {
	ready, width := map[string]bool{}, 0
	for _, c := range g {
		ready[c.Name], width = c.Ready, max(width, len(c.Name))
	}
	var edges, signals, blocked strings.Builder
	for _, c := range g {
		fmt.Fprintf(&signals, " %s=%s", signal(c.Name), map[bool]string{true: "met", false: "waiting"}[c.Ready])
		var awaited []string
		for _, first := range c.After {
			verdict := "met"
			if !ready[first] {
				verdict, awaited = "WAITING", append(awaited, signal(first))
			}
			fmt.Fprintf(&edges, "  %-*s → %-*s  signal %s [%s]\n", width, first, width, c.Name, signal(first), verdict)
		}
		if awaited != nil {
			fmt.Fprintf(&blocked, " %s(%s)", c.Name, strings.Join(awaited, ","))
		}
	}
	if edges.Len() == 0 {
		return "graph has no dependency edges\n"
	}
	return fmt.Sprintf("deploy graph\n%ssignals:%s\nblocked:%s\n", &edges, &signals, cmp.Or(blocked.String(), " none"))
}

// signal names a component's readiness, as kube-init does where it has a name for it.
func signal(component string) string {
	return cmp.Or(map[string]string{
		"eve-namespace": "EveKubeAppNamespaceExists", "multus": "MultusCNIReady", "longhorn": "LonghornReady", "cdi": "CDIReady",
	}[component], component+":ready")
}
