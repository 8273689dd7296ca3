package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ForeignProcess is a process of the host that kubetend did not start.
type ForeignProcess struct {
	// Path is its program, and Args its command line without that.
	Path      string
	Args, Env []string
	// Cgroup is the last part of its cgroup's path: under systemd, its unit.
	Cgroup string

	stat procStat
}

// FindForeign looks outside containers for a process of the named program. If verb
// is not empty, it has to be the first argument.
func FindForeign(name, verb string) (_ ForeignProcess, found bool, err error) {
	live, err := liveProcesses()
	own, _ := os.Readlink("/proc/self/ns/pid")
	for _, s := range live {
		if executable(s.pid) != name {
			continue
		}
		namespace, _ := os.Readlink(procPath(s.pid, "ns/pid"))
		args := arguments(s.pid)
		if namespace != own || verb != "" && (len(args) == 0 || args[0] != verb) {
			continue
		}
		return ForeignProcess{Path: executablePath(s.pid), Args: args, Env: environment(s.pid), Cgroup: cgroupName(s.pid), stat: s}, true, nil
	}
	return ForeignProcess{}, false, err
}

// cgroupName returns the last part of the last hierarchy's path.
func cgroupName(pid int) string {
	cgroups := readProc(pid, procfs.Proc.Cgroups)
	if len(cgroups) == 0 {
		return ""
	}
	return filepath.Base(cgroups[len(cgroups)-1].Path)
}

func arguments(pid int) []string {
	words := readProc(pid, procfs.Proc.CmdLine)
	// A process that has set its own title has it all in one word.
	if len(words) == 1 {
		words = strings.Split(words[0], " ")
	}
	return words[min(1, len(words)):]
}

// Parent describes the process that has started it.
func (s ForeignProcess) Parent() string { return describe(s.stat.parent) }

// End stops it, and no other process.
func (s ForeignProcess) End(ctx context.Context) error {
	const timeout = 30 * time.Second
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		if err := s.stat.signal(signal); err != nil {
			return err
		}
		bounded, cancel := context.WithTimeout(ctx, timeout)
		AwaitAny(bounded, []int{s.stat.pid})
		ended := bounded.Err() == nil
		if cancel(); ended || ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return stuck([]procStat{s.stat})
}
