package announce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// world is a Node in memory, and a daemon that announces to it. Its clock is synctest's.
type world struct {
	kube.API
	t         *testing.T
	core      *fake.FakeCoreV1
	announcer *Announcer
	stop      func()

	mu sync.Mutex
	// refused is a verb that fails, or "*". With lostReplies, an Event is created all the same.
	refused     string
	lostReplies bool
	hang        chan struct{}
	instance    string
	writes      []string
}

func (w *world) CoreV1() typed.CoreV1Interface { return w.core }

func inWorld(t *testing.T, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		objects := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
		w := &world{t: t, core: &fake.FakeCoreV1{Fake: &clienttesting.Fake{}}, instance: "first"}
		if err := objects.Add(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n1", Labels: map[string]string{cluster.InstanceLabel: "first"}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}); err != nil {
			t.Fatal(err)
		}
		w.core.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return w.react(action, clienttesting.ObjectReaction(objects))
		})
		w.restart()
		defer func() { w.stop() }()
		w.see(lifecycle.Ready)
		w.want("False")
		story(w)
	})
}

func (w *world) react(action clienttesting.Action, store clienttesting.ReactionFunc) (bool, runtime.Object, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refused == "*" || w.refused == action.GetVerb() {
		return true, nil, errors.New("refused")
	}
	_, object, err := store(action)
	if err != nil {
		return true, nil, err
	}
	switch object := object.(type) {
	case *corev1.Event:
		w.writes = append(w.writes, fmt.Sprintf("%s x%d %s", object.Type, object.Count, object.Message))
		if w.lostReplies {
			return true, nil, errors.New("no reply")
		}
	case *corev1.Node:
		if action.GetVerb() != "get" {
			w.noteConditions(action.GetSubresource(), object.Status.Conditions)
		}
	}
	return true, object, nil
}

func (w *world) noteConditions(subresource string, conditions []corev1.NodeCondition) {
	ours := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType })
	if subresource != "status" || len(conditions) != 2 || ours < 0 || conditions[1-ours].Status != corev1.ConditionTrue {
		w.t.Errorf("a write to %q has left %+v", subresource, conditions)
	} else if c := conditions[ours]; c.Status == corev1.ConditionTrue {
		w.writes = append(w.writes, "True "+c.Message)
	} else {
		w.writes = append(w.writes, string(c.Status))
	}
}

func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) locate() (target Target, _ error) {
	var hang chan struct{}
	w.set(func() { target, hang = Target{w, "n1", w.instance}, w.hang })
	if hang != nil {
		<-hang
	}
	return target, nil
}

func (w *world) restart() {
	if w.stop != nil {
		w.stop()
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	var wg sync.WaitGroup
	w.announcer, w.stop = New(), func() { cancel(); wg.Wait() }
	wg.Go(func() {
		w.announcer.Run(ctx, w.locate, func(err error) { w.set(func() { w.writes = append(w.writes, "log: "+err.Error()) }) })
	})
}

// see has the daemon look once, and lets a second pass. A problem is "code" or "code:message".
func (w *world) see(state lifecycle.State, problems ...string) {
	var list problem.List
	for _, text := range problems {
		code, message, _ := strings.Cut(text, ":")
		list = append(list, problem.Problem{Code: problem.Code(code), Message: message, Evidence: "for root only"})
	}
	w.announcer.Observe(state, list)
	time.Sleep(time.Second)
}

func (w *world) keepSeeing(span time.Duration, state lifecycle.State, problems ...string) {
	for range span / time.Second {
		w.see(state, problems...)
	}
}

// want checks the writes since it was last called.
func (w *world) want(writes ...string) {
	w.t.Helper()
	synctest.Wait()
	var got []string
	if w.set(func() { got, w.writes = w.writes, nil }); !slices.Equal(got, writes) {
		w.t.Fatalf("writes:\n got %q\nwant %q", got, writes)
	}
}

const ready, gone = lifecycle.Ready, ": this problem is gone"

func TestOnlyChangesAreWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		w.core.ClearActions()
		if w.keepSeeing(time.Hour, ready); len(w.core.Actions()) > 0 {
			w.t.Errorf("a healthy node calls the API: %v", w.core.Actions())
		}
		w.see(ready, "disk-full:9 MiB")
		w.want("Warning x1 disk-full: 9 MiB", "True disk-full")
		w.keepSeeing(time.Hour, ready, "disk-full:8 MiB")
		w.want()
		w.see(ready, "addon-failed:a", "disk-full")
		w.want("Warning x1 addon-failed: a", "True addon-failed, disk-full")
		w.see(ready, "addon-failed:a", "addon-failed:b", "disk-full")
		w.want("Warning x1 addon-failed: a; b")
		w.see(ready)
		w.want("Normal x1 addon-failed"+gone, "Normal x1 disk-full"+gone, "False")
	})
}

func TestANewDaemonRepeatsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.see(ready, "maintenance:on", "swap:on", "two-voters:2")
		w.want("Warning x1 maintenance: on", "Warning x1 swap: on", "Warning x1 two-voters: 2", "True maintenance, swap, two-voters")

		// It knows one at once, finds one later, and one has gone meanwhile.
		w.restart()
		w.see(lifecycle.Working, "maintenance")
		w.keepSeeing(absenceGrace/2, ready, "maintenance")
		w.see(ready, "maintenance", "two-voters")
		w.want()
		w.keepSeeing(absenceGrace, ready, "maintenance", "two-voters")
		w.want("Normal x1 swap"+gone, "True maintenance, two-voters")
	})
}

func TestAJobHidesAProblemOnlyForAWhile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.see(lifecycle.Degraded, "component-unhealthy:etcd")
		w.want("Warning x1 component-unhealthy: etcd", "True component-unhealthy")
		w.keepSeeing(absenceGrace/2, lifecycle.Working)
		w.see(lifecycle.Failed, "component-unhealthy")
		w.want()
		w.keepSeeing(2*absenceGrace, lifecycle.Working)
		w.want("Normal x1 component-unhealthy"+gone, "False")
	})
}

func TestNewsOutlastsAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(func() { w.refused = "*" })
		for range 1000 {
			w.see(lifecycle.Degraded, "component-unhealthy:api", "disk-full:full")
			w.see(lifecycle.Degraded, "component-unhealthy:api")
		}
		w.want()
		w.set(func() { w.refused = "" })
		w.see(ready)
		w.want("Warning x1 component-unhealthy: api", "Warning x1000 disk-full: full", "Normal x1000 disk-full"+gone, "Normal x1 component-unhealthy"+gone)
	})
}

func TestAnAPIThatHangsHoldsNobodyUp(t *testing.T) {
	inWorld(t, func(w *world) {
		hang := make(chan struct{})
		w.set(func() { w.hang = hang })
		w.see(ready, "swap:on")
		w.see(ready)
		w.see(ready, "maintenance:on")
		close(hang)
		w.want("Warning x1 swap: on", "Normal x1 swap"+gone, "Warning x1 maintenance: on", "True maintenance")
	})
}

func TestRefusedEventsAreLoggedOnceAndKept(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(func() { w.refused = "create" })
		w.keepSeeing(time.Hour, ready, "swap:on")
		w.want("True swap", "log: create an Event: refused")
		w.set(func() { w.refused = "" })
		w.keepSeeing(2*longestPause, ready, "swap")
		w.want("Warning x1 swap: on")
	})
}

func TestALostReplyMakesNoSecondEvent(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(func() { w.lostReplies = true })
		w.keepSeeing(time.Minute, ready, "swap:on")
		w.want("Warning x1 swap: on", "True swap")
	})
}

func TestANamesakesNodeIsLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.set(func() { w.instance = "second" })
		w.keepSeeing(time.Minute, lifecycle.Failed, "swap")
		w.want()
	})
}

func TestARestoredNodeIsPutRight(t *testing.T) {
	inWorld(t, func(w *world) {
		w.see(lifecycle.Working)
		target, _ := w.locate()
		if err := target.setCondition(w.t.Context(), corev1.NodeCondition{}, conditionFor([]problem.Code{"swap"})); err != nil {
			w.t.Fatal(err)
		}
		w.see(ready)
		w.want("True swap", "False")
	})
}

func TestMessagesAreShortAndPlain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.see(ready, "swap:\x1b[2J"+strings.Repeat("é", maxMessage))
		events, err := w.core.Events(metav1.NamespaceDefault).List(w.t.Context(), metav1.ListOptions{})
		if err != nil || len(events.Items) != 1 {
			w.t.Fatalf("%+v, %v", events, err)
		}
		if m := events.Items[0].Message; len(m) > maxMessage || !utf8.ValidString(m) || !strings.HasPrefix(m, `swap: \x1b[2Jé`) {
			w.t.Errorf("the message is %q", m)
		}
	})
}
