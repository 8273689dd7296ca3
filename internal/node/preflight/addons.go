package preflight

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
)

// checkAddons checks what the catalogue's entries need of a host that takes workloads.
func (n node) checkAddons(context.Context) (findings problem.List, _ error) {
	for _, a := range n.Config.Addons {
		if entry, known := catalog.Of(a); known && a.State != config.Absent && n.Config.Role != config.TieBreaker {
			findings = slices.Concat(findings, n.checkNeeds(a, entry.Host), n.checkConflicts(a, entry.Host.Conflicts))
		}
	}
	return findings, nil
}

func (n node) checkNeeds(a config.Addon, needs catalog.Host) (findings problem.List) {
	lacks := func(need catalog.Need, what, evidence, remedy string) {
		report := n.unsuitable
		if need.Optional || a.BestEffort {
			report = warning
		}
		findings = append(findings, report(fmt.Sprintf("the add-on %s needs %s for %s", a.Name, what, need.For), evidence, remedy)...)
	}
	for _, need := range needs.Programs {
		if _, has := n.program(need.Name); !has {
			lacks(need, need.Name, "It is neither on PATH nor in an sbin folder.", need.Remedy)
		}
	}
	for _, need := range needs.Paths {
		if _, err := fs.Stat(n.files, strings.TrimPrefix(need.Name, "/")); err != nil {
			lacks(need, need.Name, "The host does not have it.", need.Remedy)
		}
	}
	for _, need := range needs.Modules {
		// An installed module is loaded on first use.
		if n.module(need.Name) == host.ModuleAbsent {
			lacks(need, "the kernel module "+need.Name, "It is neither built in nor installed.", "Install the running kernel's modules.")
		}
	}
	// Allow 10% less, because the kernel reserves part of the memory.
	if n.Facts.Memory < needs.MemoryGiB<<30*9/10 {
		findings = append(findings, warning(fmt.Sprintf("the add-on %s should have %d GiB of memory", a.Name, needs.MemoryGiB),
			fmt.Sprintf("The host has %d MiB.", n.Facts.Memory/mebibyte), "Give the host more memory.")...)
	}
	return findings
}

func (n node) checkConflicts(a config.Addon, conflicts []catalog.Conflict) (findings problem.List) {
	for _, c := range conflicts {
		running, _ := n.processes() // Other checks report a failure to list processes.
		exempt := slices.ContainsFunc(c.Config, func(pattern string) bool { return strings.Contains(n.texts(pattern[1:]), c.Exemption) })
		if !exempt && slices.ContainsFunc(running, func(p process) bool { return p.name == c.Process }) {
			findings = append(findings, warning(fmt.Sprintf("%s runs beside the add-on %s, and %s", c.Process, a.Name, c.Harm), "Its config has no "+c.Exemption+".", c.Remedy)...)
		}
	}
	return findings
}
