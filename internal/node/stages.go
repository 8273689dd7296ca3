package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/state"
)

// The steps in this file are the stages of an upgrade. Only a stage's proof, and
// the start of what it has changed, can blame the new version and undo the stage.

// stepPublishAddons is to the add-ons what stepInstall is to the other stages.
const stepPublishAddons = "publish-addons"

// drainPatience is long, as giving up halts a rollout until someone comes.
const drainPatience = 15 * time.Minute

func (w *work) stageSteps(b blocks) (list steps) {
	if w.entry.Began(stepInstall) {
		// It has worked once, so it is not why a stage that is resumed would fail.
		b.render = patiently(b.render)
	}
	var (
		votes = w.entry.Target.Config.Role.Votes()
		turn  = steps{{Name: "take-turn", Do: w.takeStageTurn}}
		begin = slices.Concat(turn, patiently(slices.Concat(b.host, b.prepare)), b.render)
		// The first stage that changes anything makes it.
		backUp = when(votes && !w.entry.Back, steps{{Name: "back-up", Do: w.backUpForUpgrade}})
		start  = slices.Concat(b.runtime, b.launch)
		end    = slices.Concat(steps{{Name: stepCommit, Do: w.commitStage, NoReturn: true}}, b.serving, b.settle, b.ready)
		prove  = func(do func(context.Context, operation.Progress) error) steps { return steps{{Name: "prove", Do: do}} }
	)
	switch w.entry.Stage {
	case upgrade.Prepare:
		list = slices.Concat(b.host, b.prepare, b.render, steps{{Name: "load-images", Do: w.loadImages}, {Name: "check-upgrade", Do: w.checkUpgrade}, {Name: "note-prepared", Do: w.notePrepared}})
	case upgrade.Datastore:
		b.install[0].Undo = w.restoreDatastore
		list = slices.Concat(begin, backUp,
			when(w.entry.Snapshot, patiently(b.keep), b.stop, steps{
				{Name: stepStopControlPlane, Do: w.stopControlPlane},
				{Name: "snapshot", Do: w.rebuildDatastore, Undo: w.dropRebuilt},
			}), b.install, patiently(start), prove(w.proveDatastore), end)
	case upgrade.ControlPlane:
		swap := steps{{Name: stepInstall, Do: w.swapFiles, Undo: w.restoreFiles}}
		list = slices.Concat(begin, backUp, swap, patiently(start), prove(w.proveNode), end)
	case upgrade.Kubelet:
		b.install[0].Undo = w.restoreKubelet
		list = slices.Concat(begin, backUp, steps{{Name: "drain", Do: w.drainForUpgrade}}, patiently(b.keep), b.stop, b.hooks, b.install, b.runtime,
			when(votes, steps{{Name: stepStopControlPlane, Do: w.clearForKubelet}}), b.launch, prove(w.proveNode), end)
	case upgrade.Whole:
		if b.install[0].Undo = w.restoreDatastore; w.entry.Began("prove") {
			// The new version may have taken writes, which an undo would drop.
			start = patientlyUnless(crashing, start)
		}
		list = slices.Concat(begin, backUp, steps{{Name: "drain", Do: w.drainForUpgrade}}, patiently(b.keep), b.stop, b.hooks,
			when(w.entry.Snapshot, steps{{Name: "snapshot", Do: w.rebuildDatastore, Undo: w.dropRebuilt}}), b.install,
			judged(slices.Concat(start, prove(w.proveWhole)), w.stayIfMoved), end)
	case upgrade.Addons:
		// It needs no undo: the next start publishes what the record names.
		list = slices.Concat(turn, patiently(slices.Concat(b.host, b.prepare, start, steps{{Name: "wait-node", Do: w.proveNode, Volatile: true}})),
			steps{{Name: stepPublishAddons, Do: w.upgradeAddons}}, prove(w.proveAddons), end)
	}
	for i := range list {
		list[i].Name = w.entry.StepName(list[i].Name)
	}
	return list
}

// disturbs reports whether a stage has begun to change what runs.
func disturbs(op state.Operation) bool {
	return slices.ContainsFunc([]string{"stop-" + driverOf(op.Target.Config).Main(), stepInstall, stepPublishAddons}, op.Began)
}

// stageOutdated reports whether a pending stage is better undone than resumed.
func stageOutdated(st state.State, d desire) bool {
	op := st.Operation
	switch {
	// Its first steps need a node that runs, and a cluster as it was then.
	case !disturbs(op):
		return !op.Undoing
	// The new datastore may have taken writes.
	case op.Undoing, op.OneWay && op.Began(stepInstall) && !op.Began(stepCommit):
		return false
	}
	return op.Journey != st.Upgrade.Serial || !op.Back && st.Upgrade.Phase == state.RollingBack ||
		d.Asked.Digest() != op.Target.Asked.Digest() || d.move != lifecycle.Stay || !st.Cluster.Belongs()
}

// failStage is called once a stage has been undone.
func (w *work) failStage(s *state.State, cause problem.List) {
	if cause[0].Code != codePutOff && s.Upgrade.Serial == w.entry.Journey {
		// The undo has struck the steps off the list of those begun.
		changed := disturbs(w.entry) || slices.ContainsFunc([]string{stepInstall, stepPublishAddons}, w.entry.Did)
		s.Upgrade.Fail(cause, changed && !oneWay(*s))
	}
}

// codePutOff ends a stage that may not begin after all. The watch brings it back.
const codePutOff problem.Code = "upgrade-put-off"

func putOff(reason error) error {
	return &problem.Problem{Code: codePutOff, Severity: problem.Error, Message: "put off: " + reason.Error()}
}

// takeStageTurn looks at the cluster again once it has the turn, as the last
// holder may have failed. A rollback waits for the turn, but not for an API.
func (w *work) takeStageTurn(ctx context.Context, progress operation.Progress) error {
	now := w.current()
	if !now.site.Cluster.Others {
		return nil
	}
	if err := w.awaitTurn(ctx, now, progress); err != nil {
		return err
	}
	s := now.situation(ctx)
	if move := upgrade.Next(w.store.Get().Upgrade, s); move.Stage != w.entry.Stage || !w.entry.Back && s.View.Turn.Holder != s.Name {
		return putOff(cmp.Or(move.Obstacle, &problem.Problem{Message: "the cluster has changed"}))
	}
	// Its backup may be from the start of a long wait.
	return w.store.Update(func(st *state.State) {
		if upgrade.Unmoved(st.Upgrade, s) {
			st.Upgrade.Backup = ""
		}
	})
}

func (w *work) awaitTurn(ctx context.Context, now *work, progress operation.Progress) error {
	if w.entry.Back {
		return operation.Later(now.until(ctx, 0, progress, func(ctx context.Context) error {
			if api, err := now.anyAPI(ctx); err == nil && w.children.Status(w.driver.Main()).Running {
				return w.askForTurn(ctx, api)
			}
			return nil
		}))
	}
	err := now.withAPI(ctx, briefly, progress, func(api *kube.Connection) error {
		if err := w.askForTurn(ctx, api); !turnHeld(err) {
			return err
		}
		return nil
	})
	if err != nil {
		return putOff(err)
	}
	return nil
}

func turnHeld(err error) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && p.Code == cluster.CodeTurnHeld
}

// askForTurn fails until the node has the turn. Settling gives it back.
func (w *work) askForTurn(ctx context.Context, api *kube.Connection) error {
	turn := cluster.Turn{Holder: w.site.Config.Name, For: w.entry.Name}
	if w.site.Config.Role.Votes() {
		_, err := cluster.Update(ctx, api, func(r *cluster.Record) error { return r.TakeTurn(turn) })
		return err
	}
	if err := cluster.Ask(ctx, api, turn.Holder, cluster.RequestTurn); err != nil {
		return err
	}
	record, err := cluster.Read(ctx, api)
	if err != nil || record.Turn.Holder == "" {
		return cmp.Or(err, unanswered())
	}
	return record.TakeTurn(turn)
}

func (w *work) backUpForUpgrade(ctx context.Context, _ operation.Progress) error {
	if !w.store.Get().Upgrade.LacksBackup() {
		return nil
	}
	made, err := w.CreateBackup(ctx, backup.Before(string(lifecycle.DoUpgrade)))
	if err != nil {
		return err
	}
	return w.store.Update(func(s *state.State) {
		s.Upgrade.Backup, s.Upgrade.BackupDue = cmp.Or(s.Upgrade.Backup, made.Name), false
	})
}

// swapFiles leaves kubelet running, as one that starts calls every pod unready for a while.
func (w *work) swapFiles(ctx context.Context, progress operation.Progress) error {
	if swapper, swaps := w.files.(distro.Swapper); swaps {
		return swapper.Swap(ctx, w.site, w.running())
	}
	return w.installFiles(ctx, progress)
}

// drainForUpgrade leaves the pods of a node that is the only one to take any.
func (w *work) drainForUpgrade(ctx context.Context, progress operation.Progress) error {
	drain := &cluster.Drain{Returning: true, Notice: w.notice}
	return w.until(ctx, drainPatience, progress, func(ctx context.Context) error {
		if !w.site.Cluster.Others {
			return nil
		}
		api, err := w.anyAPI(ctx)
		if err != nil && w.entry.Back {
			return nil
		}
		var view cluster.View
		if err == nil {
			view, err = cluster.Look(ctx, api)
		}
		if err != nil || !slices.ContainsFunc(view.Hosts(), func(name string) bool { return name != w.site.Config.Name }) {
			return err
		}
		// Without the turn, a worker's request would be taken for that of a leave.
		if !w.site.Config.Role.Votes() && view.Turn.Holder != w.site.Config.Name {
			return nil
		}
		return w.evict(ctx, api, drain)
	})
}

// proveDatastore judges nothing but the datastore, as its failure can cost writes.
func (w *work) proveDatastore(ctx context.Context, progress operation.Progress) error {
	probes := w.serving()
	at := slices.IndexFunc(probes, func(p health.Probe) bool { return p.Name == distro.Datastore })
	if err := w.wait(ctx, probes[:at], progress); err != nil {
		return operation.Later(err)
	}
	return w.stayIfMoved(ctx, w.wait(ctx, probes[at:at+1], progress))
}

// stayIfMoved keeps a failure from undoing the stage once the cluster's data may be in the new format.
func (w *work) stayIfMoved(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || !w.entry.OneWay || w.entry.Snapshot {
		return err
	}
	d := w.datastore()
	defer d.Close()
	_, tag := splitTag(w.images.Datastore)
	peers := d.Survey(ctx, d.urls[1:])
	if !peers.Reached(tag) {
		return err
	}
	// The old one may not be able to run, so the stage stays, and the rollout halts.
	return operation.Later(errors.Join(err, w.store.Update(func(s *state.State) {
		if peers.Agreed && s.Upgrade.Phase != state.Failed {
			s.Upgrade.Fail(problem.From(err, "", ""), false)
		}
	})))
}

// restoreDatastore puts back the old program, and on a lone node the data from just before.
func (w *work) restoreDatastore(ctx context.Context) error {
	if w.entry.Snapshot {
		old, err := w.lastGood(ctx, lifecycle.DoUpgrade)
		if err != nil {
			return err
		}
		if err := old.do(ctx, old.stopMain, old.startRuntime, old.stopControlPlane, old.useRebuilt); err != nil {
			return err
		}
		w.notice("the datastore is back as it was before its upgrade; what the new one left is kept in " + old.asideDir())
		if err := old.remember(func(m *state.Membership) { m.Member = 0 }); err != nil {
			return err
		}
	}
	return w.restoreFiles(ctx)
}

// clearForKubelet ends the control plane ahead of a kubelet of another minor
// version, which would not know those pods for its own, and start them twice.
func (w *work) clearForKubelet(ctx context.Context, progress operation.Progress) error {
	if release.MinorsAhead(w.site.Config.Version, w.store.Get().Node.Config.Version) == 0 {
		return nil
	}
	return w.stopControlPlane(ctx, progress)
}

func (w *work) restoreKubelet(ctx context.Context) error {
	if err := w.restoreFiles(ctx); err != nil || !w.entry.Began("start-"+w.driver.Main()) || !w.site.Config.Role.Votes() {
		return err
	}
	if err := w.chooseRuntime(ctx); err != nil {
		return err
	}
	return w.clearForKubelet(ctx, quiet)
}

func (w *work) proveNode(ctx context.Context, progress operation.Progress) error {
	want := w.site.Config.Version
	reported := w.nodeProbe(func(node *corev1.Node) error {
		// A kubelet need not name its build.
		if have := node.Status.NodeInfo.KubeletVersion; have != want && !strings.HasPrefix(want, have+"+") {
			return health.Failing(fmt.Sprintf("the Node reports kubelet %s, not %s", have, want), "", "see 'kubetend logs "+w.driver.Main()+"'")
		}
		return nil
	})
	if err := w.wait(ctx, append(w.components(), reported), progress); err != nil {
		return err
	}
	if err := w.podNetwork(ctx, progress); err != nil {
		return err
	}
	if w.entry.Stage == upgrade.ControlPlane {
		if err := w.do(ctx, w.freeLeases, w.refreshMirrors); err != nil {
			return err
		}
	}
	return w.waitReady(ctx, progress)
}

// refreshMirrors only saves time, as kubelet gets to them by itself.
func (w *work) refreshMirrors(ctx context.Context, _ operation.Progress) error {
	api, err := w.api()
	if err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	containers, err := w.client.Containers(bounded, metav1.NamespaceSystem)
	for _, c := range containers {
		if c.Running && slices.Contains(w.driver.ControlPlanePods(w.site), c.PodName) {
			err = errors.Join(err, kube.RefreshMirror(bounded, api, c.PodName, c.PodUID))
		}
	}
	if err != nil && ctx.Err() == nil {
		w.warn(err.Error())
	}
	return ctx.Err()
}

// proveWhole lets a version stay whose API serves, if going back would drop the writes
// that it has taken. What else is wrong then fails the stage's last steps.
func (w *work) proveWhole(ctx context.Context, progress operation.Progress) error {
	err := w.proveNode(ctx, progress)
	if err == nil || ctx.Err() != nil || !w.entry.OneWay || crashing(err) {
		return err
	}
	serving, _ := w.driver.Probes(w.site, w.running())
	waiter, done := w.waiter(briefly, progress)
	defer done()
	_, err = waiter.For(ctx, serving)
	return err
}

func crashing(err error) bool { return health.Crashes(problem.From(err, "", "")) != nil }

func (w *work) upgradeAddons(ctx context.Context, progress operation.Progress) error {
	return w.retrying(ctx, progress, func(api *kube.Connection) error { return w.driver.PublishAddons(ctx, w.site, api) })
}

func (w *work) proveAddons(ctx context.Context, progress operation.Progress) error {
	rolledOut := w.apiProbe("addons", func(ctx context.Context, api *kube.Connection) error { return kube.AddonsRolledOut(ctx, api) })
	return w.wait(ctx, append(w.readiness(), rolledOut), progress)
}

func (w *work) commitStage(ctx context.Context, progress operation.Progress) error {
	switch w.entry.Stage {
	case upgrade.Addons:
		return w.retrying(ctx, progress, func(api *kube.Connection) error {
			_, err := cluster.Update(ctx, api, func(r *cluster.Record) error {
				r.Addons = w.site.Config.Version
				w.encryptAfterUpgrade(r)
				return nil
			})
			return err
		})
	case upgrade.Datastore, upgrade.Whole:
		if bridge := w.site.Apart.Bridge; bridge != "" {
			w.notice("etcd runs " + bridge + ", which it has to on its way")
		}
		if err := w.dropRebuilt(ctx); err != nil {
			return err
		}
	}
	return w.store.Update(func(s *state.State) {
		w.record(s, state.Member)
		s.Upgrade.Windowed = false
	})
}
