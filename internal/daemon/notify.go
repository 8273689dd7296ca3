package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// keepNotifying keeps systemd's status line current, and pings its watchdog as long as the loop
// responds. It also pings while the node is unhealthy, because restarting the daemon would not help.
func (d *Daemon) keepNotifying(ctx context.Context, notify func(string) error, watchdog time.Duration) {
	// Two pings may be late or lost. Without a watchdog, this channel is nil.
	beats := time.Tick(watchdog / 4)
	var due chan<- struct{}
	var shown string
	var failing bool
	tell := func(assignment string) bool {
		err := notify(assignment)
		if err != nil && !failing {
			d.warn("cannot send the daemon's status to systemd", err)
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

// statusLine contains only names that kubetend defines, because every user of the host can read it.
func (p boardState) statusLine() string {
	line := string(p.shown)
	if p.operation.Name != "" {
		line += ": " + strings.TrimSuffix(p.operation.Name+"/"+p.operation.Step, "/")
	}
	if p.operation.Held != "" {
		line += ", held at a breakpoint"
	}
	problems := p.failure
	if p.shown == lifecycle.Degraded {
		problems = p.report.Problems()
	}
	var codes []string
	if p.workload != nil {
		codes = append(codes, string(p.workload.Code))
	}
	for _, problem := range problems {
		codes = append(codes, string(problem.Code))
	}
	if slices.Sort(codes); codes != nil {
		line += " (" + strings.Join(slices.Compact(codes), ", ") + "); see 'kubetend status'"
	}
	return line
}
