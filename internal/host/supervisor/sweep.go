package supervisor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// CodeProcessStuck means that a process has survived SIGKILL.
const CodeProcessStuck problem.Code = "process-stuck"

const (
	killTimeout  = 10 * time.Second
	pollInterval = 20 * time.Millisecond
)

// terminate asks the run's process group to end, and kills all that remains of
// the run once its main process has gone or its time is up.
func (p *process) terminate(ctx context.Context) error {
	family, err := p.family(nil)
	if err != nil {
		return err
	}
	// One by one, because the group may have members that must be spared.
	for _, member := range family {
		if member.group != p.PID {
			continue
		}
		// A stopped process handles TERM only once it continues.
		if err := errors.Join(member.signal(unix.SIGTERM), member.signal(unix.SIGCONT)); err != nil {
			return err
		}
	}
	if err := p.awaitEnd(ctx, p.StopTimeout); err != nil {
		return err
	}
	if err := p.sweep(ctx, family); err != nil {
		return err
	}
	// A process looks dead in /proc while its last threads still hold its files.
	if err := p.awaitEnd(ctx, killTimeout); err != nil {
		return err
	}
	if p.running() {
		return stuck([]procStat{{pid: p.PID}})
	}
	return nil
}

func (p *process) awaitEnd(ctx context.Context, timeout time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.ended:
	case <-time.After(timeout):
	}
	return nil
}

// sweep kills the run's family until none is left, since they may be forking.
func (p *process) sweep(ctx context.Context, known []procStat) error {
	deadline := time.Now().Add(killTimeout)
	for {
		family, err := p.family(known)
		if err != nil || len(family) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return stuck(family)
		}
		for _, member := range family {
			if err := member.signal(unix.SIGKILL); err != nil {
				return err
			}
		}
		if err := delay.Sleep(ctx, pollInterval); err != nil {
			return err
		}
		known = family
	}
}

// family lists the run's live processes, but for the spared ones. An orphan is
// recognised by its session, by its environment, or as known from before.
func (p *process) family(known []procStat) ([]procStat, error) {
	live, err := liveProcesses()
	if err != nil {
		return nil, err
	}
	live = slices.DeleteFunc(live, func(s procStat) bool { return s.startTicks < p.StartTicks })
	related := withDescendants(live, func(s procStat) bool {
		return p.witnessed && s.session == p.PID ||
			slices.ContainsFunc(known, func(k procStat) bool { return k.pid == s.pid && k.startTicks == s.startTicks }) ||
			p.marks(environment(s.pid))
	})
	spared := withDescendants(related, p.spares)
	return slices.DeleteFunc(related, func(s procStat) bool { return slices.Contains(spared, s) }), nil
}

func (p *process) spares(s procStat) bool {
	if s.pid == p.PID {
		return false
	}
	name := executable(s.pid)
	for _, pattern := range p.Spare {
		// A malformed pattern errs on the side of the workloads.
		if ok, err := path.Match(pattern, name); ok || err != nil {
			return true
		}
	}
	// Killing a FUSE server would break a volume under its pod.
	return hasOpen(s.pid, "/dev/fuse")
}

// withDescendants returns the processes that match, and all that are under them.
func withDescendants(all []procStat, match func(procStat) bool) []procStat {
	var found []procStat
	rest := map[int][]procStat{} // by parent
	for _, s := range all {
		if match(s) {
			found = append(found, s)
		} else {
			rest[s.parent] = append(rest[s.parent], s)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, rest[found[i].pid]...)
	}
	return found
}

func stuck(survivors []procStat) error {
	names := make([]string, len(survivors))
	for i, s := range survivors {
		names[i] = describe(s.pid)
	}
	return &problem.Problem{
		Code:     CodeProcessStuck,
		Severity: problem.Error,
		Message:  fmt.Sprintf("still running %s after SIGKILL: %s", killTimeout, strings.Join(names, ", ")),
		Remedy:   "Look in dmesg for a failing disk or a hung network mount. If it cannot be repaired, reboot.",
	}
}
