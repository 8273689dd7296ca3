package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// line is one entry of a history.
type line struct {
	at   time.Duration
	text string
}

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, line{at: time.Since(w.began), text: fmt.Sprintf(format, args...)})
}

func (w *world) trace(at point, err error) {
	if *verbose {
		w.history = append(w.history, line{time.Since(w.began), fmt.Sprint("    ", at, " → ", err)})
	}
}

// violate records a broken invariant.
func (w *world) violate(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(w.violations, text) {
		w.violations = append(w.violations, text)
		w.note("VIOLATION: %s", text)
	}
}

// follow is told of each event of a daemon.
func (p *process) follow(e event.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return
	}
	switch e.Type {
	case event.OperationStarted:
		p.operation, p.step = e.Operation, e.Operation
	case event.StepStarted:
		p.step = e.Operation + "/" + e.Step
	case event.StepFailed:
		p.step = e.Operation + "/undo"
	case event.OperationDone, event.OperationFailed:
		p.operation, p.step = "", "after "+e.Operation
	case event.Warning:
		p.host.leftBehind = p.host.leftBehind || strings.HasPrefix(e.Message, "the cluster may still list this node")
	case event.StateChanged:
		p.state, p.stateSince = lifecycle.State(e.Message), time.Now()
	}
	quiet := e.Type == event.StateChanged && e.Message == string(lifecycle.Working) || e.Type == event.StepStarted || e.Type == event.StepDone || e.Type == event.StepSkipped || e.Type == event.StepProgress
	text := strings.Join(strings.Fields(fmt.Sprintf("%s %s %s %s %s %.300s", p.host.name, e.Type, e.Operation, e.Step, e.Repair, e.Message)), " ")
	// A node that keeps failing would fill the history.
	recent := p.history[max(0, len(p.history)-12):]
	if quiet = quiet || slices.ContainsFunc(recent, func(l line) bool { return l.text == text }); !quiet || *verbose {
		p.history = append(p.history, line{time.Since(p.began), text})
	}
}

// shortHistory is the lines that a report has, unless all are asked for.
const shortHistory = 40

// story tells what has gone wrong, and what led to it.
func (w *world) story() string {
	lines := w.history
	if len(lines) > shortHistory && !*verbose {
		first := max(0, slices.IndexFunc(lines, func(l line) bool { return strings.HasPrefix(l.text, "FAULT") })-3)
		if lines = lines[first:]; len(lines) > shortHistory {
			lines = slices.Concat(lines[:shortHistory*2/3], []line{{text: "..."}}, lines[len(lines)-shortHistory/3:])
		}
	}
	var text strings.Builder
	text.WriteString(strings.Join(w.violations, "\n"))
	for _, l := range lines {
		fmt.Fprintf(&text, "\n%7.1fs %s", l.at.Seconds(), l.text)
	}
	return text.String()
}
