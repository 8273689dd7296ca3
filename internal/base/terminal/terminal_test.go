package terminal

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/event"
)

func TestPlain(t *testing.T) {
	if got, want := Plain("é\x1b[2J\r\u202e\n\tok"), `é\x1b[2J\r\u202e`+"\n\tok"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSteps(t *testing.T) {
	const erase, done = "\r\x1b[K", "[ 2/2] b                           ok   1.5s\n"
	for width, want := range map[int]string{
		0:  "init:\n[ 2/2] b: a long wait\n" + done,
		15: erase + "init:\n" + erase + "[ 2/2] b ..." + erase + "[ 2/2] b: a lo" + erase + done,
	} {
		var out strings.Builder
		steps := NewSteps(&out)
		if width > 0 {
			steps.width = func() int { return width }
		}
		steps.Show(event.Event{Type: event.OperationStarted, Operation: "init", Steps: []string{"a", "b"}})
		steps.Show(event.Event{Type: event.StepStarted, Step: "b"})
		steps.Show(event.Event{Type: event.StepProgress, Step: "b", Message: "a long wait"})
		steps.Show(event.Event{Type: event.StepDone, Step: "b", Seconds: 1.5})
		if out.String() != want {
			t.Errorf("width %d: got %q, want %q", width, out.String(), want)
		}
	}
}
