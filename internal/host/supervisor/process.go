package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"
)

// process is one run of a child.
type process struct {
	record
	ended chan struct{}
	exit  string // valid once ended is closed
	// witnessed says that this daemon saw the run alive. Otherwise it may have
	// ended so long ago that its PID now names somebody else's session.
	witnessed bool
	pidfd     *os.File // only for an adopted run
}

// own watches a process that this daemon started. It reaps it even after Close.
func own(rec record, cmd *exec.Cmd) *process {
	p := &process{record: rec, ended: make(chan struct{}), witnessed: true}
	go func() {
		defer close(p.ended)
		p.exit = "exit status 0"
		if err := cmd.Wait(); err != nil {
			p.exit = err.Error()
		}
	}()
	return p
}

// attach watches a process that an earlier daemon started. It may have ended.
func attach(rec record) (*process, error) {
	p := &process{record: rec, ended: make(chan struct{}), exit: "ended while no daemon was running"}
	fd, err := openProcess(rec.PID, rec.alive)
	if errors.Is(err, os.ErrProcessDone) {
		close(p.ended)
		return p, nil
	}
	if err != nil {
		return nil, err
	}
	if p.pidfd, err = pollable(fd); err != nil {
		return nil, err
	}
	p.witnessed, p.exit = true, "exit status unknown (an earlier daemon started it)"
	go func() {
		if awaitExit(p.pidfd) == nil {
			close(p.ended)
		}
	}()
	return p, nil
}

// AwaitAny returns once one of the processes has ended or cannot be watched, or ctx is done.
func AwaitAny(ctx context.Context, pids []int) {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return
		}
		pidfd, err := pollable(fd)
		if err != nil {
			return
		}
		defer pidfd.Close()
		wg.Go(func() {
			_ = awaitExit(pidfd) // Whatever ends it ends the wait.
			cancel()
		})
	}
	<-ctx.Done()
}

// pollable takes a pidfd over. In non-blocking mode, the runtime's poller does the waiting.
func pollable(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(os.NewSyscallError("fcntl", err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "pidfd"), nil
}

// awaitExit fails if the pidfd is closed first.
func awaitExit(pidfd *os.File) error {
	conn, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(hasExited)
}

func hasExited(pidfd uintptr) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func (p *process) running() bool { return !isClosed(p.ended) }

func (p *process) release() {
	if p.pidfd != nil {
		_ = p.pidfd.Close() // Nothing was written.
	}
}

// openProcess returns a pidfd, or os.ErrProcessDone. It verifies the process
// only once it holds the pidfd, which can never come to mean another one.
func openProcess(pid int, verify func() bool) (int, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	switch {
	case !verify():
		if err == nil {
			_ = unix.Close(fd)
		}
		return 0, os.ErrProcessDone
	case err != nil:
		return 0, fmt.Errorf("open process %d (this needs Linux 5.3 or later): %w", pid, err)
	}
	return fd, nil
}

// signal reaches exactly the process that s describes, if it is still there.
func (s procStat) signal(sig unix.Signal) error {
	fd, err := openProcess(s.pid, func() bool {
		now, err := readStat(s.pid)
		return err == nil && now.startTicks == s.startTicks
	})
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.PidfdSendSignal(fd, sig, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("send %s to %s: %w", unix.SignalName(sig), describe(s.pid), err)
	}
	return nil
}
