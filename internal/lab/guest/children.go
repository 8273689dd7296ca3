package guest

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
)

// children starts init's children and reaps them along with the host's orphans.
// Nothing else in init may wait for a process: it would lose the race.
type children struct {
	mu    sync.Mutex
	exits map[int]chan<- int
}

func adoptChildren() *children {
	c := &children{exits: map[int]chan<- int{}}
	// Handling these keeps init alive. Ignoring them would pass to its children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			c.reap()
		}
	}()
	return c
}

// start runs a command in a session of its own. The channel gives its exit
// status, the way a shell would.
func (c *children) start(args, env []string, streams []uintptr) (int, <-chan int, error) {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return 0, nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{
		Env:   append(environment(), env...),
		Files: streams,
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return 0, nil, &exec.Error{Name: args[0], Err: err}
	}
	exit := make(chan int, 1)
	c.exits[pid] = exit
	return pid, exit, nil
}

// signal signals a child's process group, unless the child has ended.
func (c *children) signal(pid int, sig syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, running := c.exits[pid]; running {
		_ = syscall.Kill(-pid, sig) // fails only if the group is exiting anyway
	}
}

func (c *children) reap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if err != nil || pid == 0 {
			return
		}
		exit, ours := c.exits[pid]
		if !ours {
			continue
		}
		delete(c.exits, pid)
		if status.Signaled() {
			exit <- 128 + int(status.Signal())
		} else {
			exit <- status.ExitStatus()
		}
	}
}
