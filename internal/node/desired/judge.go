package desired

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/state"
)

// This file rejects configs that are valid, but impossible for this node.

// judge objects to settings that are impossible for a node that is not joining or leaving a cluster.
func (d *Config) judge(st state.State, deps *member.Deps) {
	cfg := d.Config
	alone := !st.Node.HasCluster() && !st.Adopting || st.Node.HasCluster() && !st.Cluster.Others && cfg.Role != st.Node.Config.Role
	if alone && cfg.Role != config.ControlPlane {
		d.object(CodeConfigRefused, "role: a "+string(cfg.Role)+" needs a cluster to join", "", "set join.token, or give 'kubetend up' a --join")
		return
	}
	if !st.Node.HasCluster() {
		return
	}
	d.Changes = config.Diff(st.Node.Config, cfg)
	for _, c := range d.Changes {
		if c.Effect == config.Upgrades {
			c.Effect, c.Reason = config.Refused, "the node has to come up before it can be upgraded"
		}
		if c.Effect == config.Refused {
			d.object(CodeConfigRefused, fmt.Sprintf("%s cannot change from %s to %s: %s", c.Path, cmp.Or(c.From, "unset"), cmp.Or(c.To, "unset"), c.Reason),
				"", "change it back; only a new or reset node can have another value")
		}
	}
	// A mistyped path would otherwise show up only at the next boot, and block it.
	if slices.ContainsFunc(d.Changes, func(c config.Change) bool { return strings.HasPrefix(c.Path, "host.waitFor") }) {
		if err := deps.Storage.Check(cfg.Host.WaitFor); err != nil {
			d.object(CodeConfigRefused, "host.waitFor names a missing mount or path", err.Error(), "provide it first, or correct the path")
		}
	}
	d.judgeAddress(st, deps)
	i := slices.IndexFunc(st.Rejected, func(r state.Rejection) bool { return r.Digest == cfg.Digest() })
	if d.Objections == nil && d.Changes != nil && i >= 0 {
		d.object(CodeConfigRejected, "the config did not work, so the last good one is in force", problem.Quote(st.Rejected[i].Cause),
			"correct it, or try it again with 'kubetend apply'")
	}
}

// judgeVersion acts only when the config's version changes, so that the same file
// neither undoes a command nor tries a failed upgrade again.
func (d *Config) judgeVersion(st state.State, deps *member.Deps) {
	switch to, own := d.Asked.Version, d.Config.Version; {
	case to == "" || to == own:
	case to != st.Node.Asked.Version:
		d.Changes = append(d.Changes, config.Change{Path: "version", From: own, To: to, Effect: config.Upgrades})
		var err error
		if d.Route, err = deps.FindRoute(d.Parts(), to); err != nil {
			d.Objections = slices.Concat(d.Objections, problem.From(err, "", ""))
		}
	case st.Upgrade.Phase.Final() && st.Upgrade.Cause == nil:
		d.Notes = append(d.Notes, problem.Problem{
			Code: CodeConfigOverruled, Severity: problem.Warning,
			Message: fmt.Sprintf("the config's version is %s, and a command has put the node on %s", to, own), Remedy: "set version: " + own,
		})
	}
}

// judgeAddress objects to a new network.address until the host has that address.
func (d *Config) judgeAddress(st state.State, deps *member.Deps) {
	cfg, was := d.Config, st.Node.Config
	// A changed host.interface may itself provide the address.
	if cfg.Network.Address == was.Network.Address || cfg.Host.Interface != was.Host.Interface || st.Node.Stage != state.Member {
		return
	}
	query := host.AddressQuery{Setting: cfg.Network.Address, PodCIDRs: cfg.Network.PodCIDRs}
	if _, err := deps.Network.Address(query); err != nil && query.Setting != "" {
		d.Awaited = &query
		d.object(CodeConfigRefused, "network.address has to wait for the host: "+err.Error(), problem.From(err, "", "")[0].Evidence,
			"give the host that address first, or correct the config; the node keeps its address meanwhile")
	}
}

// judgeFolders checks the data folders after resolving symlinks and mounts, which the loader cannot see.
func (d *Config) judgeFolders(st state.State, deps *member.Deps) {
	accepted := slices.Concat(config.Default().DataFolders(), st.Node.Config.DataFolders())
	folders := d.Config.DataFolders()
	datastore, _ := deps.Storage.Resolve(folders[0].Path)
	for i, f := range folders {
		if slices.ContainsFunc(accepted, func(old config.DataFolder) bool { return old.Path == f.Path }) {
			continue
		}
		resolved, inMemory := deps.Storage.Resolve(f.Path)
		why := config.Perishes(resolved)
		if inMemory {
			why = "lies in memory, which does not outlast a boot"
		} else if i > 0 && strings.HasPrefix(resolved+"/", datastore+"/") {
			why = "lies in etcd's folder, which a restore or a reset replaces"
		}
		if why != "" {
			d.object(CodeConfigRefused, fmt.Sprintf("%s: %s %s", f.Key, resolved, why), "", "choose another folder, or mount its disk first")
		}
	}
}
