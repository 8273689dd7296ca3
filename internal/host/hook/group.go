package hook

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runGroup runs cmd in a process group that ends with ctx or with the daemon.
func runGroup(ctx context.Context, cmd *exec.Cmd, grace time.Duration) error {
	// The parent-death signal is sent when the forking thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	line, err := newLifeline()
	if err != nil {
		return err
	}
	defer line.close()
	cmd.ExtraFiles = []*os.File{line.hookEnd}
	if err := cmd.Start(); err != nil {
		return err
	}
	group := cmd.Process.Pid
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		// Until it is reaped, the leader keeps the group's ID from being reused.
		for errors.Is(unix.Waitid(unix.P_PID, group, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
	}()

	if err = line.tie(group); err == nil {
		select {
		case <-exited:
			return cmd.Wait()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	_ = unix.Kill(-group, unix.SIGTERM) // Fails only if the group has gone.
	select {
	case <-exited:
	case <-time.After(grace):
	}
	_ = unix.Kill(-group, unix.SIGKILL)
	select {
	case <-exited:
		_ = cmd.Wait() // How it ended is in cmd.ProcessState.
	case <-time.After(maxGrace):
		// It hangs in the kernel, as on a dead mount, and must not hang the daemon.
		go cmd.Process.Wait() //nolint:errcheck // Only to reap it.
	}
	return err
}

// lifeline kills a whole process group when the daemon dies; the parent-death
// signal reaches only its leader. It is a pipe on which nothing is written, and
// whose reading end has SIGKILL as its signal for I/O. The kernel sends that
// when the last writer, the daemon, closes.
type lifeline struct{ hookEnd, daemonEnd *os.File }

func newLifeline() (lifeline, error) {
	r, w, err := os.Pipe()
	return lifeline{hookEnd: r, daemonEnd: w}, err
}

func (l lifeline) tie(group int) error {
	return errors.Join(l.set(unix.F_SETOWN, -group), l.set(unix.F_SETSIG, int(unix.SIGKILL)), l.set(unix.F_SETFL, unix.O_ASYNC))
}

// close unties the group first, so that what a finished hook left running lives on.
func (l lifeline) close() {
	_ = errors.Join(l.set(unix.F_SETFL, 0), l.hookEnd.Close(), l.daemonEnd.Close()) // None can fail on an open pipe.
}

func (l lifeline) set(command, value int) error {
	_, err := unix.FcntlInt(l.hookEnd.Fd(), command, value)
	return os.NewSyscallError("fcntl", err)
}
