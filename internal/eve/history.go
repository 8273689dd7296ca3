package eve

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/eve/sctl"
)

// hookStep comes before a hook's name in the name of its step.
const hookStep = "hook:"

var exitStatus = regexp.MustCompile(`failed: exit status (\d{1,3})`)

// history tells from the events how the hooks of the last restart have ended.
type history struct {
	mu    sync.Mutex
	hooks []sctl.Hook
	// running is the hook whose step has begun, and exit is its exit status.
	running string
	exit    int
}

func (h *history) note(e event.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, name, isHook := strings.Cut(e.Step, hookStep)
	switch {
	case e.Type == event.OperationStarted && slices.ContainsFunc(e.Steps, func(step string) bool { return strings.HasSuffix(step, "end-hooks") }):
		h.hooks = nil
	case e.Type == event.StepStarted:
		h.running, h.exit = name, 0
	// The step of a hook that is not required passes, with a warning.
	case e.Type == event.Warning && h.running != "" && strings.HasPrefix(e.Message, "hook "+h.running+" "):
		h.exit = exitOf(e.Message)
	case isHook && (e.Type == event.StepDone || e.Type == event.StepFailed):
		if e.Type == event.StepFailed {
			h.exit = exitOf(e.Message)
		}
		h.hooks = append(h.hooks, sctl.Hook{Name: path.Base(name), Required: path.Base(path.Dir(name)) == "required", Exit: h.exit})
	}
}

func exitOf(message string) int {
	if match := exitStatus.FindStringSubmatch(message); match != nil {
		status, _ := strconv.Atoi(match[1]) // It has only digits.
		return status
	}
	return -1
}

func (h *history) read() []sctl.Hook {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.hooks)
}
