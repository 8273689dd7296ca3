package checks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of the node's files.
const (
	CodeFilesDamaged    problem.Code = "files-damaged"
	CodeStrayManifest   problem.Code = "stray-manifest"
	CodeProgramsDamaged problem.Code = "programs-damaged"
)

func (c *checker) fileChecks() []upkeep.Check {
	programs := &programWatch{checker: c, read: time.Now()}
	return []upkeep.Check{
		{Name: "programs", Every: 30 * time.Second, Grace: 2 * time.Second, Budget: 10, Detect: programs.find, Repair: programs.repair},
		{Name: repair.StrayManifests, Grace: 3 * time.Second, Detect: c.findStrayManifests, Repair: c.byOperation(repair.StrayManifests, "moved it to "+layout.AsideDir)},
		{Name: "state", Detect: c.findDamagedState, Repair: c.rewriteState},
		{Name: repair.Files, Every: 30 * time.Second, Grace: 3 * time.Second, Budget: 20, Detect: c.findDamagedFiles, Repair: c.byOperation(repair.Files, "replaced them, and kept the old in "+layout.AsideDir)},
	}
}

func (c *checker) findDamagedState(context.Context) error {
	if paths := c.Store.Damaged(); paths != nil {
		return &problem.Problem{
			Code: state.CodeDamaged, Severity: problem.Warning, Message: "kubetend's state is gone or damaged in " + strings.Join(paths, " and "),
			Remedy: "make room on that disk; the node goes by the state that it has in memory or in the other file",
		}
	}
	return nil
}

func (c *checker) rewriteState(context.Context) (string, error) {
	aside := layout.Aside(time.Now(), "state")
	return "wrote it again", errors.Join(c.Storage.SetAside(c.Store.Damaged(), aside), c.Store.Update(func(*state.State) {}))
}

func (c *checker) findDamagedFiles(context.Context) error {
	m := c.Current()
	// A start, or the datastore check, reports files that cannot be rendered again.
	damaged, _ := m.Driver.Damaged(m.Node, true)
	if damaged == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeFilesDamaged, Severity: problem.Error, Message: "files are missing or cannot be trusted: " + strings.Join(damaged, ", "),
		Remedy: "kubetend replaces them by itself; if that has failed, do as the evidence says",
	}
}

func (c *checker) findStrayManifests(context.Context) error {
	strays := c.Current().StrayManifests()
	if len(strays) == 0 {
		return nil
	}
	return &problem.Problem{
		Code: CodeStrayManifest, Severity: problem.Error, Message: "kubelet may run " + strings.Join(strays, ", ") + " in place of the control plane's own manifest",
		Remedy: "move it out of that folder, and run 'kubetend restart'",
	}
}

// programWatch is the check of the programs that kubetend has installed, and of its copy of the bundle.
type programWatch struct {
	*checker
	// read is when the programs were last read in full. A failing disk changes them without a trace.
	read time.Time
	// stamp is that of the runtime when its plugins were last found whole.
	stamp string
}

func (p *programWatch) find(context.Context) error {
	node, m := p.Store.Get().Node, p.Current()
	age := time.Since(p.read)
	thorough := age > day || age > 5*time.Minute && p.Status.UnwellFor() > time.Minute
	if thorough {
		p.read = time.Now()
	}
	damaged := p.Artifacts.Damaged(node.Config.Version, node.Runtime.OwnPrograms, thorough)
	if stamp := p.Runtimes.Stamp(cri.Runtime(node.Runtime), m.NetworkDirs()); !node.Config.Network.CNI.BringsPlugins() && (thorough || stamp != p.stamp) {
		plugins := p.PodNetwork.DamagedPlugins(m.PluginSource(p.Artifacts.Lookup(node.Config.Version)))
		if damaged, p.stamp = append(damaged, plugins...), ""; plugins == nil {
			p.stamp = stamp
		}
	}
	if damaged == nil {
		return nil
	}
	return &problem.Problem{
		Code: CodeProgramsDamaged, Severity: problem.Error, Message: fmt.Sprintf("files that the node needs are gone or damaged (%d), such as %s", len(damaged), damaged[0]),
		Remedy: fmt.Sprintf("kubetend restores them if it has a source; if it has none, bring a bundle of %s before the next boot, and run 'kubetend up --bundle FILE'", node.Config.Version),
	}
}

func (p *programWatch) repair(ctx context.Context) (string, error) {
	return "installed them again", ops.RestorePrograms(ctx, p.Env)
}
