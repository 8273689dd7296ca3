package sim

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/member"
)

// These histories need several faults in a row, which seeds would seldom draw.

func history(t *testing.T, start *site, play func(*world) error) {
	t.Helper()
	w := start.get(t).clone()
	synctest.Test(t, func(*testing.T) {
		w.run(func() {
			w.awaitDaemons()
			if err := play(w); err != nil {
				w.locked(func() { w.violate("%v", err) })
			}
			w.checkAtRest(true)
		})
	})
	if w.violations != nil {
		t.Error(w.story())
	}
}

// cutAt cuts a host's power at the first effect of a step.
func (w *world) cutAt(h *machine, step string) {
	w.locked(func() {
		w.choose = func(at point, _ bool) faultKind {
			if at.host == h.name && at.step == step && w.struck == nil {
				return powerCut
			}
			return ""
		}
	})
}

func TestANodeThatIsRemovedInItsCommitCanJoinAgain(t *testing.T) {
	history(t, sitesOf(config.Kubeadm, "").trio, func(w *world) error {
		h := w.n(3)
		w.cutAt(h, "reconfigure/commit")
		if applying(kubeletSetting)(w, h) == nil {
			return errors.New("the power has not been cut")
		}
		w.locked(func() { w.cutPower(h, 2*time.Minute) })
		err := w.removeMember(w.n(1), h.name)
		time.Sleep(3 * time.Minute)
		return errors.Join(err, w.joinThrough(w.n(1), h, token.ControlPlane))
	})
}

func TestAConfigThatGoesBackDuringACommitIsPutInForce(t *testing.T) {
	history(t, sitesOf(config.Kubeadm, "").lone, func(w *world) error {
		h := w.n(1)
		w.cutAt(h, "reconfigure/commit")
		if applying(kubeletSetting)(w, h) == nil {
			return errors.New("the power has not been cut")
		}
		w.set(h, "components: {kubelet: {args: {}}}")
		return nil
	})
}

func TestARecoveryKeepsAnEtcdWhoseDataHasMoved(t *testing.T) {
	trio := sitesOf(config.Kubeadm, "").trio
	history(t, trio, func(w *world) error {
		h := w.n(1)
		err := errors.Join(w.upgrade(w.n(2), newVersion), w.upgrade(w.n(3), newVersion))
		time.Sleep(time.Minute)
		w.locked(func() {
			// The other two go down once the last etcd has been replaced, and before that is committed.
			w.choose = func(at point, _ bool) faultKind {
				if at.host == h.name && at.step == "upgrade/datastore:prove" && at.count == 1 && w.struck == nil {
					switchingOff(2, 3)(w)
					return kill
				}
				return ""
			}
		})
		if w.upgrade(h, newVersion) == nil {
			return errors.New("the daemon has not been killed")
		}
		time.Sleep(time.Minute)
		return errors.Join(err, w.do(h, lifecycle.Recover))
	})
}

func TestAReplacedWorkerLeavesItsNodeAlone(t *testing.T) {
	labelled := sitesOf(config.Kubeadm, "").ready.then("a worker with a label that it may not set", func(w *world) error {
		return joiningAs(config.Worker, "labels: {node-role.kubernetes.io/edge: x}")(w, w.n(4))
	})
	// Its controllers race.
	for range 5 {
		history(t, labelled, func(w *world) (err error) {
			w.locked(func() {
				w.editNode(w.groupOf(w.n(1)), "n4", func(node *corev1.Node) { node.Labels[cluster.InstanceLabel] = "another-host" })
			})
			time.Sleep(time.Minute)
			w.locked(func() {
				if w.n(4).stored().Cluster.Belongs() {
					err = errors.New("the worker has taken its Node back")
				}
			})
			return err
		})
	}
}

func TestCommandsRefuseAHostThatIsNoNode(t *testing.T) {
	history(t, sitesOf(config.Kubeadm, "").empty, func(w *world) error {
		return w.beside(w.n(1), "command", func(ctx context.Context, n *node.Node) (err error) {
			a := n.Admin()
			_, errLook := a.Look(ctx)
			_, errToken := a.CreateToken(ctx, token.Worker, time.Now())
			_, errRevoke := a.RevokeToken(ctx, "abcdef")
			_, errTarget := a.SetTarget(ctx, newVersion, nil)
			_, errMembers := a.Members(ctx)
			for _, refusal := range []error{errLook, errToken, errRevoke, errTarget, errMembers} {
				if !problem.Has(refusal, member.CodeNotAMember) {
					err = errors.Join(err, fmt.Errorf("a command returns %w", refusal))
				}
			}
			return err
		})
	})
}

func TestDeletingABadFlagMendsAFirstStart(t *testing.T) {
	history(t, sitesOf(config.Kubeadm, "").empty, func(w *world) error {
		h := w.n(1)
		if w.set(h, brokenSetting); w.up(h, oldVersion) == nil {
			return errors.New("the flag has done no harm")
		}
		w.set(h)
		return w.up(h, oldVersion)
	})
}

func TestAVoterTakesNoLockInAClusterThatWasRestoredWithoutIt(t *testing.T) {
	// Which API server answers first is a race.
	for range 5 {
		history(t, sitesOf(config.K3s, "").trio, func(w *world) error {
			w.cutAt(w.n(3), "restore/reset-record")
			if restoring(w, w.n(3)) == nil {
				return errors.New("the power has not been cut")
			}
			if err := applying(kubeletSetting)(w, w.n(1)); !problem.Has(err, cluster.CodeSuperseded) {
				return fmt.Errorf("want %s, got: %w", cluster.CodeSuperseded, err)
			}
			return nil
		})
	}
}
