package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

// This file picks the stage of an upgrade that comes next, and keeps its record.

// nextStage returns the journal entry of the stage that may begin now, if there is one.
func (j *job) nextStage(ctx context.Context) (entry state.Operation, err error) {
	st := j.Store.Get()
	record, staging := st.Upgrade, j.Desired.Staging()
	back := record.Phase == state.RollingBack
	switch {
	case !st.Idle() || !back && !j.settled:
		return entry, nil
	case len(staging) > 0 && j.settled:
		return ops.StageEntry(st, state.Upgrade{}, upgrade.Move{Stage: upgrade.Prepare, Parts: state.Parts{}.With(staging[0].Version), Bundle: staging[0].Bundle}), nil
	case record.Phase.Final() && record.Phase != state.Upgraded:
		return entry, nil
	}
	s := j.Current().Situation(ctx)
	move := upgrade.Next(record, s)
	j.Status.SetObstacle(move.Obstacle)
	if back && move.Obstacle != nil {
		return entry, j.Store.Update(func(s *state.State) { s.Upgrade.Fail(problem.List{*move.Obstacle}, false) })
	}
	if move.BackUp {
		if err := ops.BackUpForUpgrade(ctx, j.Env); ctx.Err() != nil {
			return entry, operation.ErrInterrupted
		} else if err != nil {
			return entry, j.Store.Update(func(s *state.State) {
				s.Upgrade.Fail(problem.From(err, backups.CodeBackupFailed, "remove the cause"), false)
			})
		}
		return j.nextStage(ctx)
	}
	// After a boot, only a start can show whether other nodes need the new control plane.
	if move.Stage == upgrade.ControlPlane && st.Cluster.Others && s.View.Nodes == nil && !j.MainRuns() {
		return entry, nil
	}
	if move.Stage != "" {
		return ops.StageEntry(st, record, move), nil
	}
	if !move.Over() || !j.settled || record.Phase.Final() {
		return entry, nil
	}
	if err := j.arrive(ctx, st, s); err != nil {
		return entry, err
	}
	// There may be another hop.
	return j.nextStage(ctx)
}

// arrive finishes a hop, now that the node is ready on the hop's final version.
func (j *job) arrive(ctx context.Context, st state.State, s upgrade.Situation) error {
	record := st.Upgrade
	if record.Phase == state.RollingBack && s.Parts.ControlPlane != record.From {
		j.Status.Warn(fmt.Sprintf("the control plane stays on %s while these nodes have a newer kubelet; roll them back, then this node again: %v", s.Parts.ControlPlane, s.Ahead(record.From)))
	}
	j.result.Changed = true
	err := j.Store.Update(func(s *state.State) {
		if s.Upgrade.Serial == record.Serial {
			s.Upgrade = s.Upgrade.Arrive()
		}
	})
	needed := []string{record.From, s.Parts.Datastore, cmp.Or(s.View.Addons, record.From), cmp.Or(st.Saved.Node.Config.Version, record.From)}
	return errors.Join(err, j.dropVersions(ctx, needed))
}

// dropVersions frees the disk space of the versions that are older than all needed ones.
func (n *Node) dropVersions(ctx context.Context, needed []string) error {
	before := len(n.Artifacts.Staged())
	if err := n.Artifacts.DropOlder(needed...); err != nil || len(n.Artifacts.Staged()) == before {
		return err
	}
	// Images that stay pinned are no reason to call an upgrade failed.
	if err := n.unpinDropped(ctx); err != nil {
		n.Status.Warn(err.Error())
	}
	return nil
}

func (n *Node) unpinDropped(ctx context.Context) error {
	m, err := n.Inspected(ctx)
	if err != nil {
		return err
	}
	var kept []string
	for _, version := range n.Artifacts.Staged() {
		node := m.Node.As(version)
		node.Programs = n.Artifacts.Lookup(version)
		images, err := m.Driver.Images(ctx, node)
		if err != nil {
			return err
		}
		kept = slices.Concat(kept, images.Required, node.Programs.ImageNames, []string{node.Programs.Bridge})
	}
	// Unpin only other tags of the node's own images. An image that only an
	// earlier bundle had, such as an application's, may be the only copy.
	own := n.Started.Images().Required
	kept = slices.DeleteFunc(kept, func(image string) bool {
		repository, _ := member.SplitTag(image)
		return !slices.ContainsFunc(own, func(needed string) bool { return strings.HasPrefix(needed, repository+":") })
	})
	if err := n.Started.Loading().Acquire(ctx, 1); err != nil {
		return err
	}
	defer n.Started.Loading().Release(1)
	return m.CRI.UnpinOtherTags(ctx, kept)
}

// afterPreparing records the result of the prepare stage. A failure of that stage leaves the node ready.
func (j *job) afterPreparing(entry state.Operation, err error) error {
	if errors.Is(err, operation.ErrInterrupted) {
		return err
	}
	var cause problem.List
	if err != nil {
		cause = problem.From(err, operation.StepFailed, "")
	}
	if entry.UpgradeSerial == "" {
		j.Desired.NoteStaged(entry.Target.Config.Version, cause != nil)
		j.result.Problems, j.result.Changed = cause, cause == nil
		return nil
	}
	return j.Store.Update(func(s *state.State) {
		if cause != nil && s.Upgrade.Serial == entry.UpgradeSerial {
			s.Upgrade.Fail(cause, false)
		}
	})
}

// reportUpgrade makes an upgrade that failed during the job the job's result. If the node is down
// and no undo can help, it gives the upgrade up, so that it does not stay in progress forever.
func (j *job) reportUpgrade(before state.Upgrade) error {
	st := j.Store.Get()
	op, phase := st.Operation, st.Upgrade.Phase
	stuck := op.Name == "" && phase == state.RollingBack || op.Stage != "" && op.Did(state.StepCommit) && !phase.Final()
	if stuck && j.result.Trigger == lifecycle.JobFailed {
		if err := j.Store.Update(func(s *state.State) { s.Upgrade.Fail(j.result.Problems, !j.OneWay(*s)) }); err != nil {
			return err
		}
	}
	if now := j.Store.Get().Upgrade; now.Cause != nil && (now.Serial != before.Serial || len(now.Cause) > len(before.Cause)) {
		j.result.Problems = upgrade.Problems(now)
	}
	return nil
}
