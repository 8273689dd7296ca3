package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// This file takes requests for upgrades, and picks the stage that comes next.

// CodeNoRollback refuses a rollback of a node that has nowhere to go back to.
const CodeNoRollback problem.Code = "nothing-to-roll-back"

func aim(s *state.State, route state.Route, windowed bool) {
	s.Upgrade = s.Upgrade.Aim(s.Node.Parts(), route, token.NewID(), windowed)
}

// findRoute returns the way to a version, through the releases of the bundles and of the store.
func findRoute(from state.Parts, to string, bundles ...string) (state.Route, error) {
	sources := upgrade.Sources{Staged: artifact.NewStore(layout.ArtifactDir).Staged()}
	for _, path := range bundles {
		manifest, err := bundle.Inspect(path)
		if err != nil {
			return nil, err
		}
		sources.Bundles = append(sources.Bundles, state.Hop{Version: manifest.Version, Bundle: path})
	}
	return upgrade.FindRoute(from, to, sources)
}

// Upgrade records a request for a version. With stageOnly, the next job only
// fetches and checks what it needs, and a restart forgets that.
func (n *Node) Upgrade(version string, bundles []string, stageOnly bool) error {
	w, err := n.member(false)
	if err != nil {
		return err
	}
	if version, err = artifact.ParseVersion(version); err != nil {
		return err
	}
	route, err := findRoute(w.site.Parts(), version, bundles...)
	if err != nil {
		return err
	}
	if stageOnly {
		n.locked(func() { n.toStage = route })
		return nil
	}
	return n.store.Update(func(s *state.State) { aim(s, route, false) })
}

func (n *Node) staging() (route state.Route) {
	n.locked(func() { route = n.toStage })
	return route
}

// RollBack records a request to take back the last upgrade, which CheckRollback has allowed.
func (n *Node) RollBack() error {
	return n.store.Update(func(s *state.State) {
		if parts := s.Node.Parts(); s.Upgrade.Phase != state.RolledBack || parts.ControlPlane != s.Upgrade.From {
			s.Upgrade = s.Upgrade.Made(parts).TurnBack(token.NewID())
		}
	})
}

// CheckRollback says why the last upgrade cannot be taken back, with its data if
// that is asked for, and else names the backup from before it. It needs no daemon.
func (n *Node) CheckRollback(ctx context.Context, data bool) (backup string, err error) {
	st := n.store.Get()
	st.Upgrade = st.Upgrade.Made(st.Node.Parts())
	switch j := st.Upgrade; {
	case j.From == "":
		return "", noRollback("this node has no upgrade to take back")
	case !data && oneWay(st) && n.current().situation(ctx).OneWay(j.From, j.To):
		return "", &problem.Problem{
			Code: upgrade.CodePath, Severity: problem.Error,
			Message: fmt.Sprintf("%s cannot run on the data of %s", j.From, j.To), Remedy: "'kubetend rollback --data' also restores the backup from before the upgrade",
		}
	case !data:
		return "", nil
	case j.Backup == "":
		return "", noRollback("this node made no backup for its last upgrade")
	default:
		// The other control planes stop serving, but workers stay.
		s := n.current().situation(ctx)
		workers := slices.DeleteFunc(s.Ahead(j.From), func(name string) bool { return s.View.Servers[name] != state.Server{} })
		if len(workers) > 0 {
			return "", &problem.Problem{
				Code: cluster.CodeSkew, Severity: problem.Error,
				Message: fmt.Sprintf("these workers would be ahead of %s: %v", j.From, workers), Remedy: "run 'kubetend rollback' on them first",
			}
		}
		return j.Backup, nil
	}
}

// oneWay reports whether the node has come so far that only its old data can take it back.
func oneWay(st state.State) bool {
	return situationOf(st, cluster.View{}, nil).OneWay(st.Upgrade.From, st.Node.Config.Version)
}

func noRollback(message string) error {
	return &problem.Problem{Code: CodeNoRollback, Severity: problem.Error, Message: message, Remedy: "to go back to earlier data, use 'kubetend backup restore'"}
}

// CheckUpgrade says why the cluster cannot have this node go to a version now. It needs no daemon.
func (n *Node) CheckUpgrade(ctx context.Context, version string, bundles []string, stageOnly bool) error {
	w, err := n.member(false)
	if err != nil {
		return err
	}
	j := n.store.Get().Upgrade
	underWay := j.Goal() == version && j.Phase == state.Upgrading
	route, err := findRoute(w.site.Parts(), version, bundles...)
	if err != nil || stageOnly || underWay || version == w.site.Config.Version {
		return err
	}
	s := w.situation(ctx)
	// The holder of the turn may well be down, and this node will wait for it.
	if unhealthy := s.CheckHealth(); unhealthy != nil && s.View.Turn.Holder == "" {
		return unhealthy
	}
	if skew := s.CheckSkew(route[0].Version); skew != nil {
		return skew
	}
	return nil
}

// SetTarget gives every node without a version of its own one to go to. It needs no daemon.
func (n *Node) SetTarget(ctx context.Context, version string, bundles []string) (cluster.Target, error) {
	target := cluster.Target{Version: version, Serial: token.NewID()}
	if route, _ := findRoute(n.store.Get().Node.Parts(), version, bundles...); len(route) > 1 {
		target.Via = strings.Join(route[:len(route)-1].Versions(), " ")
	}
	_, api, err := n.writer(ctx)
	if err == nil {
		_, err = cluster.Update(ctx, api, func(r *cluster.Record) error { r.Target = target; return nil })
	}
	return target, err
}

// Look returns the cluster as it is now. It needs no daemon.
func (n *Node) Look(ctx context.Context) (cluster.View, error) { return n.current().look(ctx) }

func (w *work) look(ctx context.Context) (cluster.View, error) {
	api, err := w.anyAPI(ctx)
	if err != nil {
		return cluster.View{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	return cluster.Look(ctx, api)
}

// situation asks the cluster afresh. An API that does not answer shows in it.
func (w *work) situation(ctx context.Context) upgrade.Situation {
	view, _ := w.look(ctx)
	var survey *etcd.Survey
	if w.hasMember() {
		d := w.datastore()
		defer d.Close()
		survey = new(d.survey(ctx))
	}
	return situationOf(w.store.Get(), view, survey)
}

func situationOf(st state.State, view cluster.View, survey *etcd.Survey) upgrade.Situation {
	cfg := st.Node.Config
	return upgrade.Situation{
		Name: cfg.Name, Votes: cfg.Role.Votes(), Parts: st.Node.Parts(), Whole: driverOf(cfg).Traits().Whole,
		View: view, Survey: survey, Opens: cfg.Upgrade.Window.Opens(time.Now()),
	}
}

// idle reports whether the node is a member on which an upgrade could go on.
func idle(st state.State) bool {
	return st.Node.Stage == state.Member && st.Operation.Name == "" && st.Cluster.Belongs() && !st.Stopped
}

// nextStage returns the journal entry of the stage that may begin now, if there is one.
func (j *job) nextStage(ctx context.Context, st state.State) (entry state.Operation, err error) {
	journey, staging := st.Upgrade, j.staging()
	back := journey.Phase == state.RollingBack
	switch {
	case !idle(st) || !back && !j.settled:
		return entry, nil
	case len(staging) > 0 && j.settled:
		return stageEntry(st, state.Upgrade{}, upgrade.Move{Stage: upgrade.Prepare, Parts: state.Parts{}.With(staging[0].Version), Bundle: staging[0].Bundle}), nil
	case journey.Phase.Final() && journey.Phase != state.Upgraded:
		return entry, nil
	}
	s := j.current().situation(ctx)
	move := upgrade.Next(journey, s)
	j.locked(func() { j.obstacle = move.Obstacle })
	if back && move.Obstacle != nil {
		return entry, j.store.Update(func(s *state.State) { s.Upgrade.Fail(problem.List{*move.Obstacle}, false) })
	}
	if move.BackUp {
		if err := j.current().backUpForUpgrade(ctx, quiet); ctx.Err() != nil {
			return entry, operation.ErrInterrupted
		} else if err != nil {
			return entry, j.store.Update(func(s *state.State) { s.Upgrade.Fail(problem.From(err, CodeBackupFailed, "remove the cause"), false) })
		}
		return j.nextStage(ctx, j.store.Get())
	}
	// After a boot, only a start can show whether other nodes need the new control plane.
	if move.Stage == upgrade.ControlPlane && st.Cluster.Others && s.View.Nodes == nil && !j.mainRuns() {
		return entry, nil
	}
	if move.Stage != "" {
		return stageEntry(st, journey, move), nil
	}
	if !move.Over() || !j.settled || journey.Phase.Final() {
		return entry, nil
	}
	if err := j.arrive(ctx, st, s); err != nil {
		return entry, err
	}
	// There may be another hop.
	return j.nextStage(ctx, j.store.Get())
}

func stageEntry(st state.State, journey state.Upgrade, move upgrade.Move) state.Operation {
	entry := entryFor(lifecycle.DoUpgrade, st, desire{})
	entry.Stage, entry.OneWay, entry.Snapshot = move.Stage, move.OneWay, move.Snapshot
	entry.Journey, entry.Back = journey.Serial, journey.Phase == state.RollingBack
	if move.Snapshot {
		entry.Lift = etcd.SmallLift
	}
	entry.Target.SetParts(move.Parts)
	entry.Bundle = move.Bundle
	return entry
}

// arrive ends a hop, now that the node is ready at its end.
func (j *job) arrive(ctx context.Context, st state.State, s upgrade.Situation) error {
	journey := st.Upgrade
	if journey.Phase == state.RollingBack && s.Parts.ControlPlane != journey.From {
		j.warn(fmt.Sprintf("the control plane stays on %s while these have a newer kubelet; roll them back, then this node again: %v", s.Parts.ControlPlane, s.Ahead(journey.From)))
	}
	j.result.Changed = true
	err := j.store.Update(func(s *state.State) {
		if s.Upgrade.Serial == journey.Serial {
			s.Upgrade = s.Upgrade.Arrive()
		}
	})
	needed := []string{journey.From, s.Parts.Datastore, cmp.Or(s.View.Addons, journey.From), cmp.Or(st.Saved.Node.Config.Version, journey.From)}
	return errors.Join(err, j.dropVersions(ctx, needed))
}

// afterPreparing notes how that stage has ended. Its failure leaves the node ready.
func (j *job) afterPreparing(entry state.Operation, err error) error {
	if errors.Is(err, operation.ErrInterrupted) {
		return err
	}
	var cause problem.List
	if err != nil {
		cause = problem.From(err, operation.StepFailed, "")
	}
	if entry.Journey == "" {
		j.locked(func() {
			// Another request may have taken its place meanwhile.
			if cause != nil {
				j.toStage = nil
			} else if len(j.toStage) > 0 && j.toStage[0].Version == entry.Target.Config.Version {
				j.toStage = j.toStage[1:]
			}
		})
		j.result.Problems, j.result.Changed = cause, cause == nil
		return nil
	}
	return j.store.Update(func(s *state.State) {
		if cause != nil && s.Upgrade.Serial == entry.Journey {
			s.Upgrade.Fail(cause, false)
		}
	})
}

// reportUpgrade makes a failure during the job its result. It gives up a journey
// that has left the node down where no undo helps, so that none stays under way for good.
func (j *job) reportUpgrade(before state.Upgrade) error {
	st := j.store.Get()
	op, phase := st.Operation, st.Upgrade.Phase
	stuck := op.Name == "" && phase == state.RollingBack || op.Stage != "" && op.Began(stepCommit) && !phase.Final()
	if stuck && j.result.Trigger == lifecycle.JobFailed {
		if err := j.store.Update(func(s *state.State) { s.Upgrade.Fail(j.result.Problems, !oneWay(*s)) }); err != nil {
			return err
		}
	}
	if now := j.store.Get().Upgrade; now.Cause != nil && (now.Serial != before.Serial || len(now.Cause) > len(before.Cause)) {
		j.result.Problems = upgrade.Problems(now)
	}
	return nil
}

// Progress says how far the node's last upgrade is.
func (n *Node) Progress() cluster.Progress {
	st := n.store.Get()
	p := ProgressOf(st)
	if obstacle := n.upgradeObstacle(st); obstacle != nil {
		if p.State, p.Detail = state.Waiting, obstacle.Message; obstacle.Code == upgrade.CodeHalted {
			p.State = state.Halted
		}
	}
	return p
}

// ProgressOf is the part of Progress that is stored.
func ProgressOf(st state.State) cluster.Progress {
	j := st.Upgrade
	p := upgrade.Progress(j)
	p.Detail, p.Followed = string(st.Operation.Stage), st.Cluster.Followed
	// The others do not wait for this node's window.
	shut := j.Windowed && !st.Node.Config.Upgrade.Window.Opens(time.Now()).IsZero()
	p.BackupDue = st.Node.Config.Role.Votes() && j.LacksBackup() && !shut && st.Node.Config.Version != j.To
	if j.Cause != nil {
		p.Detail = fmt.Sprintf("%.200s", j.Cause[0].Message)
	}
	return p
}

func (n *Node) upgradeObstacle(st state.State) (obstacle *problem.Problem) {
	if st.Upgrade.Phase == state.Upgrading && st.Upgrade.Ready() && st.Operation.Stage == "" {
		n.locked(func() { obstacle = n.obstacle })
	}
	return obstacle
}

func (n *Node) upgradeProblems(st state.State) problem.List {
	if obstacle := n.upgradeObstacle(st); obstacle != nil {
		return problem.List{*obstacle}
	}
	return upgrade.Problems(st.Upgrade)
}

// followUpgrade answers the cluster's target, asks for a job when a stage may
// begin, and tells the others. It reports whether it has to look again by itself.
func (w *watch) followUpgrade(ctx context.Context, api *kube.Connection, view cluster.View, survey *etcd.Survey) (again bool, err error) {
	if target := view.Target; target.Serial != w.store.Get().Cluster.Followed {
		err = w.store.Update(func(s *state.State) {
			s.Cluster.Followed = target.Serial
			sources := upgrade.Sources{Staged: slices.Concat(strings.Fields(target.Via), w.artifacts.Staged())}
			if route, err := upgrade.FindRoute(s.Node.Parts(), target.Version, sources); err == nil && s.Node.Asked.Version == "" {
				aim(s, route, false)
			}
		})
	}
	st := w.store.Get()
	if idle(st) && w.broughtUp() {
		move := upgrade.Next(st.Upgrade, situationOf(st, view, survey))
		w.locked(func() { w.obstacle = move.Obstacle })
		if move.Stage != "" || move.BackUp || move.Over() && !st.Upgrade.Phase.Final() {
			w.changed()
		}
	}
	if own, found := view.Node(st.Node.Config.Name); found && own.Upgrade != w.Progress() {
		err = errors.Join(err, cluster.Tell(ctx, api, own.Name, w.Progress()))
	}
	return !st.Upgrade.Phase.Final(), err
}

// upgradeSteps lists the steps of all stages.
func (n *Node) upgradeSteps(target state.Settings, alone bool) (names []string, err error) {
	for _, stage := range upgrade.Stages(target.Config.Role.Votes(), driverOf(target.Config).Traits().Whole) {
		op, err := n.newWork(state.Operation{Target: target, Stage: stage, Snapshot: alone}).operation(lifecycle.DoUpgrade)
		if err != nil {
			return nil, err
		}
		names = slices.Concat(names, op.StepNames())
	}
	return names, nil
}
