package addon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubetend/kubetend/internal/addon/manifest"
)

func TestGateLooksThroughDependencies(t *testing.T) {
	all := Statuses{
		{Name: "app", Required: true, Standing: Standing{State: Waiting, Reason: "waits for db", WaitsFor: []string{"db"}}},
		{Name: "db", Standing: Standing{State: Progressing}},
		{Name: "extra", Standing: Standing{State: Failed}},
		{Name: "shared", Required: true, Standing: Standing{State: Conflict, Ready: true}},
	}
	if waiting, failures := all.Gate(); waiting != "the add-on app: waits for db" || failures != nil {
		t.Errorf("%q, %v", waiting, failures)
	}
	all[1].set(Failed, "no disk")
	if _, failures := all.Gate(); len(failures) != 1 || failures[0].Message != "the add-on db has failed: no disk" {
		t.Errorf("%v", failures)
	}
}

func TestUnionOfLists(t *testing.T) {
	b := board{lists: map[string][]entry{
		"n1":   {{Name: "same"}, {Name: "a", DependsOn: []string{"b"}}, {Name: "b"}, {Name: "going", Absent: true}, {Name: "newer", Version: "v2.0.0"}},
		"n2":   {{Name: "same"}, {Name: "b", DependsOn: []string{"a"}}, {Name: "going"}, {Name: "newer", Version: "v1.0.0"}},
		"gone": {{Name: "same", Absent: true}},
	}}
	wants := b.wants([]string{"n1", "n2"})
	for name, want := range map[string]string{
		"same": "", "a": "a -> b -> a", "going": "whether it is to be there", "newer": "v2.0.0 and v1.0.0",
	} {
		if got := wants[name].conflict; !strings.HasSuffix(got, want) || want == "" && got != "" {
			t.Errorf("%s: %q, want %q", name, got, want)
		}
	}
}

func TestRetriesGoByTheClassOfError(t *testing.T) {
	for _, c := range []struct {
		err  error
		want int // the try from which it is final
	}{
		{apierrors.NewBadRequest(""), 1},
		{apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("not yet")), refusalRetries + 1},
		{apierrors.NewServiceUnavailable(""), 0},
		{context.DeadlineExceeded, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			all, calls, finalFrom := tries{}, 0, 0
			for range 600 {
				if all.attempt("x", func() error { calls++; return c.err })[0].Final && finalFrom == 0 {
					finalFrom = calls
				}
				time.Sleep(time.Second)
			}
			if finalFrom != c.want || calls < 8 || calls > 30 {
				t.Errorf("%v: final from try %d, and tried %d times in 10 minutes", c.err, finalFrom, calls)
			}
		})
	}
}

func TestFlappingIsNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p progress
		var idle []time.Duration
		for _, reason := range []string{"pulling", "crashing", "pulling", "crashing", "starting"} {
			idle = append(idle, p.idle([]manifest.Finding{{Reason: reason, Detail: time.Now().String()}}))
			time.Sleep(time.Second)
		}
		if got := fmt.Sprint(idle); got != "[0s 0s 1s 2s 0s]" {
			t.Error(got)
		}
	})
}
