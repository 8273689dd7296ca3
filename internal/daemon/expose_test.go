package daemon

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/status"
)

func TestTheLogFollowsItsFormat(t *testing.T) {
	var events event.Log
	formats := []config.LogFormat{"", config.LogJSON, "text"}
	for range formats {
		events.Publish(event.Event{Type: event.StepFailed, Step: "a", Message: "two\nlines"})
	}
	history, cancel := context.WithCancel(t.Context())
	cancel()
	var log strings.Builder
	copyEvents(history, &events, &log, func() (m config.Monitoring) {
		m.LogFormat, formats = formats[0], formats[1:]
		return m
	})
	const text, json = `level=ERROR msg=step-failed step=a detail="two\nlines"`, `"level":"ERROR","msg":"step-failed","step":"a","detail":"two\nlines"}`
	lines := strings.Split(log.String(), "\n")
	for i, want := range []string{text, json, text} {
		if !strings.HasSuffix(lines[i], want) {
			t.Errorf("line %d is %s, want %s", i, lines[i], want)
		}
	}
}

func TestAliveAsksTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &process{Daemon: New(Sources{})}
		d.node = &node.Node{Env: ops.Env{Deps: &member.Deps{Status: status.New(nil, nil)}}}
		alive := func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return d.Alive(ctx)
		}
		if !alive() {
			t.Error("a daemon that waits for its storage is not alive")
		}
		if close(d.opened); alive() {
			t.Error("a daemon without a loop is alive")
		}
		l := &loop{Daemon: d.Daemon, machine: lifecycle.New()}
		go func() { l.handle(t.Context(), <-d.inbox) }()
		if !alive() {
			t.Error("a daemon with a loop is not alive")
		}
		if synctest.Wait(); l.machine.State != lifecycle.Starting || d.events.Last() != 0 {
			t.Errorf("asking has led to the state %s, and %d events", l.machine.State, d.events.Last())
		}
	})
}
