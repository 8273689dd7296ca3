package hook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeHookFailed means that a hook failed, timed out or could not be run.
const CodeHookFailed problem.Code = "hook-failed"

const (
	// maxGrace is the longest time between TERM and KILL.
	maxGrace = 5 * time.Second
	// outputDelay is how long a background process may hold the hook's output.
	outputDelay   = 500 * time.Millisecond
	evidenceBytes = 2048
	evidenceLines = 10
)

// Run runs the hook to its end and copies its output to log. If ctx ends first,
// it stops the hook and returns ctx's error. Any other failure is a
// *problem.Problem.
func (h Hook) Run(ctx context.Context, reason string, timeout time.Duration, log io.Writer) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := h.check(); err != nil {
		return err
	}
	out := &output{log: log}
	cmd := &exec.Cmd{
		Path: h.Path,
		Dir:  "/",
		Env: []string{
			"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
			"KUBETEND_REASON=" + reason,
			"KUBETEND_HOOK=" + h.Name,
		},
		Stdout:    out,
		Stderr:    out,
		WaitDelay: outputDelay,
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	switch err := runGroup(limited, cmd, min(timeout, maxGrace)); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("hook %s was interrupted: %w", h.Name, ctx.Err())
	case errors.Is(err, context.DeadlineExceeded):
		return h.failure("did not finish within "+timeout.String(), out.evidence(cmd),
			"Make "+h.Path+" finish sooner, or raise hooks.timeout.")
	case cmd.Process == nil:
		return h.failure("could not be started", err.Error(),
			"Check that "+h.Path+" begins with a #! line that names an installed program, and has Unix line endings.")
	default:
		return h.failure("failed: "+err.Error(), out.evidence(cmd), "Fix the cause, or remove "+h.Path+".")
	}
}

func (h Hook) failure(what, evidence, remedy string) error {
	severity := problem.Warning
	if h.Required {
		severity = problem.Error
	}
	return &problem.Problem{
		Code:     CodeHookFailed,
		Severity: severity,
		Message:  "hook " + h.Name + " " + what,
		Evidence: evidence,
		Remedy:   remedy,
	}
}

// output passes on what a hook writes, and remembers the end of it.
type output struct {
	mu   sync.Mutex
	log  io.Writer
	tail []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _ = o.log.Write(p) // A full disk must not fail the hook.
	o.tail = append(o.tail, p...)
	o.tail = o.tail[max(0, len(o.tail)-evidenceBytes):]
	return len(p), nil
}

// evidence gives the exit status and the last lines of output.
func (o *output) evidence(cmd *exec.Cmd) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(strings.ToValidUTF8(string(o.tail), "?")), "\n")
	lines = lines[max(0, len(lines)-evidenceLines):]
	if cmd.ProcessState != nil {
		lines = append(lines, "("+cmd.ProcessState.String()+")")
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
