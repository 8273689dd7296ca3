package checks

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/repair"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeFilesDamaged is the problem of generated files that are gone or cannot be trusted.
const CodeFilesDamaged problem.Code = "files-damaged"

func (c *checker) fileChecks() []upkeep.Check {
	return []upkeep.Check{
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
