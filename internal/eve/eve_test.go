package eve

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/eve/invitation"
	"github.com/kubetend/kubetend/internal/eve/overlay"
	"github.com/kubetend/kubetend/internal/eve/pubsub"
	"github.com/kubetend/kubetend/internal/eve/topic"
	"github.com/kubetend/kubetend/internal/state"
)

func TestStatus(t *testing.T) {
	doing := func(name, step string) control.Status {
		return control.Status{State: lifecycle.Working, Operation: &control.Operation{Name: name, Step: step}}
	}
	having := func(state lifecycle.State, code problem.Code) control.Status {
		return control.Status{State: state, Ready: state == lifecycle.Ready, Problems: problem.List{{Code: code, Message: string(code)}}}
	}
	single, leaving := overlay.Record{Initialized: true}, overlay.Record{Initialized: true, Leaving: true}
	joiner := overlay.Record{Initialized: true, Cluster: overlay.Cluster{ID: "c"}}
	bootstrap := overlay.Record{Initialized: true, Cluster: overlay.Cluster{ID: "c", Bootstrap: true, Joined: true}}
	for want, c := range map[string]struct {
		node   control.Status
		record overlay.Record
	}{
		"INSTALLING first-boot Single":                      {doing("init", "fetch-artifacts"), overlay.Record{}},
		"DEPLOYING first-boot Single":                       {control.Status{State: lifecycle.Ready, Ready: true}, overlay.Record{}},
		"RUNNING_HOOKS steady Single":                       {doing("upgrade", "whole:hook:stop-k3s"), single},
		"STOPPING_K3S steady Single":                        {doing("upgrade", "whole:stop-k3s"), single},
		"RUNNING steady JoinPending c Server late":          {having(lifecycle.Ready, "late"), joiner},
		"CLUSTER_TRANSITION recycle Joining c Server learn": {doing("join", "learn"), joiner},
		"RUNNING steady Member c Bootstrap":                 {having(lifecycle.Ready, cluster.CodeTwoVoters), bootstrap},
		"CLUSTER_TRANSITION recycle Leaving drain":          {doing("leave", "drain"), leaving},
		"STARTING_K3S steady Restoring":                     {doing("update", "start-k3s"), leaving},

		"BACKOFF steady Unknown c Bootstrap " + string(cluster.CodeRemoved): {having(lifecycle.Failed, cluster.CodeRemoved), bootstrap},
	} {
		s := statusOf(c.node, c.record, true)
		if got := strings.Join(strings.Fields(fmt.Sprintln(s.State, s.Phase, s.Membership, s.ClusterID, s.Role, s.TransitionStep, s.LastError)), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestUpdate(t *testing.T) {
	cause := problem.List{{Message: "why"}}
	upgrading := func(name string, to addon.UpgradeState) addon.Status {
		return addon.Status{Name: name, Standing: addon.Standing{Reason: "why", Upgrade: addon.Upgrade{State: to}}}
	}
	for name, c := range map[string]struct {
		version overlay.Version
		record  state.Upgrade
		addons  addon.Statuses
		want    string
	}{
		"none":              {want: "6 5 "},
		"downloading":       {record: state.Upgrade{To: "b", Phase: state.Upgrading}, want: "2 1 "},
		"no download":       {record: state.Upgrade{To: "b", Phase: state.Failed, Cause: cause}, want: "2 2 why"},
		"going back":        {record: state.Upgrade{To: "b", Phase: state.RollingBack, Prepared: true, Cause: cause}, want: "2 3 "},
		"failed":            {record: state.Upgrade{To: "b", Phase: state.RolledBack, Prepared: true, Cause: cause}, want: "2 4 why"},
		"no longer asked":   {record: state.Upgrade{To: "c", Phase: state.RolledBack, Prepared: true, Cause: cause}, want: "6 5 "},
		"finished":          {record: state.Upgrade{To: "b", Phase: state.Upgraded, Prepared: true}, want: "6 5 "},
		"refused":           {version: overlay.Version{Target: "a", Refusal: "why"}, want: "2 4 why"},
		"an add-on":         {addons: addon.Statuses{upgrading("cdi", addon.UpgradeWaiting), upgrading("multus", addon.UpgradeRunning)}, want: "3 3 "},
		"an add-on, failed": {addons: addon.Statuses{upgrading("kubevirt", addon.UpgradeFailed), upgrading("shop", addon.UpgradeRunning)}, want: "4 4 why"},
		"add-ons unread":    {addons: addon.Statuses{{Name: "cdi", Standing: addon.Standing{State: addon.Pending}}}, want: "unknown"},
	} {
		var st state.State
		st.Node.Stage, st.Node.Asked.Version, st.Upgrade = state.Member, "b", c.record
		got := "unknown"
		if u, known := updateOf(c.version, st, c.addons); known {
			got = fmt.Sprintf("%d %d %s", u.Component, u.Status, u.Error)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPublishingAnUpdate(t *testing.T) {
	where := topic.UpdateStatus{}.Topic()
	where.Root = t.TempDir()
	stored := func(next topic.UpdateStatus) string {
		if err := publishUpdate(pubsub.NewPublisher(where), "n1", next); err != nil {
			t.Fatal(err)
		}
		return string(where.ReadFile().Data)
	}
	finished, failed := topic.UpdateStatus{Component: topic.Longhorn, Status: topic.Completed}, topic.UpdateStatus{Component: topic.K3s, Status: topic.Failed, Error: "why"}
	if got := stored(finished); got != "" {
		t.Errorf("a device that was never updated has %s", got)
	}
	first := stored(failed)
	if !strings.HasPrefix(first, `{"CurrentNode":"n1","Component":2,"Status":4,"DestinationKubeUpdateVersion":3,"Error":"why","ErrorTime":"2`) || stored(failed) != first {
		t.Errorf("%s, and then %s", first, stored(failed))
	}
	if got := stored(finished); !strings.Contains(got, `"Component":6,"Status":5`) {
		t.Errorf("an earlier daemon's update stays as %s", got)
	}
}

func TestDeparture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d departure
		asked := func(force bool) state.State { return state.State{Intent: state.Intent{Serial: "1", Force: force}} }
		for i, c := range []struct {
			after         time.Duration
			st            state.State
			stuck, cutOff bool
			want          string
		}{
			{0, state.State{}, true, false, ""},
			{0, state.State{Stopped: true}, true, false, "leave"},
			{time.Minute, asked(false), true, false, ""},
			{time.Minute, asked(false), true, false, "force"},
			{time.Minute, asked(true), true, false, ""},
			{0, state.State{}, true, false, ""},
			{time.Minute, state.State{}, true, false, "force"},
			{0, state.State{Stopped: true}, false, false, ""},
			{0, state.State{}, true, true, "force"},
		} {
			time.Sleep(c.after)
			got := ""
			if force, due := d.next(c.st, c.stuck, c.cutOff); due {
				got = map[bool]string{false: "leave", true: "force"}[force]
			}
			if got != c.want {
				t.Errorf("step %d: got %q, want %q", i, got, c.want)
			}
		}
	})
}

func TestHookHistory(t *testing.T) {
	var h history
	for _, e := range []event.Event{
		{Type: event.StepDone, Step: "hook:earlier"},
		{Type: event.OperationStarted, Steps: []string{"end-hooks"}},
		{Type: event.StepStarted, Step: "hook:/d/a"}, {Type: event.Warning, Message: "hook /d/a did not finish within 1s"}, {Type: event.StepDone, Step: "hook:/d/a"},
		{Type: event.StepStarted, Step: "hook:b"}, {Type: event.Warning, Message: "other"}, {Type: event.StepDone, Step: "hook:b"},
		{Type: event.StepStarted, Step: "hook:required/c"}, {Type: event.StepFailed, Step: "hook:required/c", Message: "hook required/c failed: exit status 7"},
		{Type: event.OperationStarted, Steps: []string{"start-k3s"}},
	} {
		h.note(e)
	}
	if got := fmt.Sprint(h.read()); got != "[a:exit-1 b:ok !c:exit7]" {
		t.Error(got)
	}
}

func TestWhenAnInvitationIsRenewed(t *testing.T) {
	set, err := token.Generate([]string{"10.1.0.1:6443"}, time.Now().Add(invitationLife))
	if err != nil {
		t.Fatal(err)
	}
	good := set.ControlPlane
	m := state.Membership{ID: good.Cluster}
	aging := good
	aging.Expires = time.Now().Add(invitationLife/2 - time.Minute)
	if !admits(good, m, "10.1.0.1:6443") {
		t.Error("a new one is renewed")
	}
	for name, kept := range map[string]bool{
		"aging":           admits(aging, m, "10.1.0.1:6443"),
		"another address": admits(good, m, "10.1.0.9:6443"),
		"another cluster": admits(good, state.Membership{ID: "other"}, "10.1.0.1:6443"),
		"declined":        admits(good, state.Membership{ID: good.Cluster, Declined: good.ID}, "10.1.0.1:6443"),
	} {
		if kept {
			t.Errorf("%s: it is kept", name)
		}
	}
	remembered := opener{key: invitation.Key{Cluster: "c", Secret: "old"}, sealed: []byte("sealed"), token: good}
	if _, err := remembered.open(invitation.Key{Cluster: "c", Secret: "new"}, []byte("sealed")); err == nil {
		t.Error("one for another secret is kept")
	}
}
