package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// keepNotifying keeps systemd's status line current, and feeds its watchdog for
// as long as the loop takes messages. A sick node is no reason to starve it: a
// new daemon would not help.
func (d *Daemon) keepNotifying(ctx context.Context, notify func(string) error, watchdog time.Duration) {
	// Two beats may be late or lost. Without a watchdog this is nil.
	beats := time.Tick(watchdog / 4)
	var due chan<- struct{}
	var shown string
	var failing bool
	tell := func(assignment string) bool {
		err := notify(assignment)
		if err != nil && !failing {
			d.warn("systemd cannot be told how the daemon is", err)
		}
		failing = err != nil
		return !failing
	}
	for {
		if line := d.board.read().statusLine(); line != shown && tell("STATUS="+line) {
			shown = line
		}
		select {
		case <-d.board.changed:
		case <-beats:
			due = d.pulse
		case due <- struct{}{}:
			due = nil
			tell(systemd.SdNotifyWatchdog)
		case <-ctx.Done():
			return
		}
	}
}

// statusLine holds only names of kubetend's own, as every user of the host can read it.
func (p postings) statusLine() string {
	line := string(p.state)
	if p.operation.Name != "" {
		line += ": " + strings.TrimSuffix(p.operation.Name+"/"+p.operation.Step, "/")
	}
	if p.operation.Held != "" {
		line += ", held at a breakpoint"
	}
	problems := p.failure
	if p.state == lifecycle.Degraded {
		problems = p.report.Problems()
	}
	var codes []string
	for _, problem := range problems {
		codes = append(codes, string(problem.Code))
	}
	if slices.Sort(codes); codes != nil {
		line += " (" + strings.Join(slices.Compact(codes), ", ") + "); see 'kubetend status'"
	}
	return line
}
