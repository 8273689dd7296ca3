package terminal

import (
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/term"

	"github.com/kubetend/kubetend/internal/base/event"
)

// Steps shows operations as a list of steps. On a terminal, the step that runs
// is one line that changes in place; elsewhere each change is a line.
type Steps struct {
	w io.Writer
	// width returns that of the terminal. It is nil if there is none.
	width func() int

	names   []string
	current string
}

// NewSteps returns a list that writes to w.
func NewSteps(w io.Writer) *Steps {
	s := &Steps{w: w}
	if file, ok := w.(*os.File); ok && Redraws(w) {
		s.width = func() int {
			if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 1 {
				return width
			}
			return 80
		}
	}
	return s
}

// Current says what is being done or waited for, or "" if nothing is.
func (s *Steps) Current() string { return s.current }

// Show adds an event to the list.
func (s *Steps) Show(e event.Event) {
	step := fmt.Sprintf("[%2d/%d] %s", slices.Index(s.names, e.Step)+1, len(s.names), e.Step)
	switch e.Type {
	case event.OperationStarted:
		s.names = e.Steps
		s.line(e.Operation + ":")
	case event.StepStarted:
		if s.current = e.Step; s.width != nil {
			s.passing(step + " ...")
		}
	case event.StepProgress:
		s.current = e.Step + ": " + e.Message
		s.passing(step + ": " + e.Message)
	case event.Held:
		s.current = "held at the breakpoint " + e.Message
		s.passing(step + ": " + s.current)
	case event.StepDone:
		s.line(fmt.Sprintf("%-34s ok %5.1fs", step, e.Seconds))
	case event.StepSkipped:
		s.line(fmt.Sprintf("%-34s done before", step))
	case event.StepFailed:
		s.line(fmt.Sprintf("%-34s FAILED", step))
	case event.StepUndone:
		s.line(fmt.Sprintf("%-34s undone", step))
	case event.Notice:
		s.line(e.Message)
	case event.Warning, event.ChildExited:
		s.line("warning: " + e.Message)
	}
}

// Waiting shows a wait that belongs to no operation.
func (s *Steps) Waiting(text string) {
	if text != s.current {
		s.current = text
		s.passing(text)
	}
}

// Close takes away the line that changes in place.
func (s *Steps) Close() {
	if s.width != nil {
		fmt.Fprint(s.w, "\r\x1b[K")
	}
}

func (s *Steps) line(text string) {
	s.Close()
	fmt.Fprintln(s.w, Plain(text))
}

// passing shows text that the next line replaces. It must not wrap, or only its
// last row would be replaced.
func (s *Steps) passing(text string) {
	if s.width == nil {
		s.line(text)
		return
	}
	runes := []rune(Line(text))
	s.Close()
	fmt.Fprint(s.w, string(runes[:min(len(runes), s.width()-1)]))
}
