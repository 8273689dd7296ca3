package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process describes a switch or an init. Package guest has their side.
type process struct {
	args       []string
	namespaces uintptr
	log        string
	// setUp runs before the process is told to go on.
	setUp func(pid int) error
}

// spawn starts a process that outlives this one, and waits until it is ready.
func spawn(ctx context.Context, p process) error {
	log, err := os.Create(p.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), p.args[0], p.args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = "/", []string{}, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: p.namespaces}
	goOn, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { ready.Close() })()
	if err = p.setUp(cmd.Process.Pid); err == nil {
		_, err = goOn.Write([]byte{'\n'})
	}
	if err == nil {
		_, err = io.ReadFull(ready, make([]byte, 1))
	}
	if err != nil {
		// How it ends says nothing that err and its log do not.
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if said, _ := os.ReadFile(p.log); len(said) > 0 {
			return errors.New(string(bytes.TrimSpace(said)))
		}
		return errors.Join(ctx.Err(), err)
	}
	go func() { _ = cmd.Wait() }() // it ends by being killed, and must not stay a zombie
	return nil
}

// socket is the path on which a switch or an init listens. The kernel tells who
// listens there, so unlike a PID file it never names a stranger.
type socket string

var errOff = errors.New("not running")

func ignoreOff(err error) error {
	if errors.Is(err, errOff) {
		return nil
	}
	return err
}

func (s socket) dial(ctx context.Context) (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", string(s))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, errOff
	}
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func (s socket) pid(ctx context.Context) (int, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	f, err := conn.File()
	if err != nil {
		return 0, err
	}
	defer f.Close()
	peer, err := unix.GetsockoptUcred(int(f.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, fmt.Errorf("ask who listens on %s: %w", s, err)
	}
	if peer.Pid == 0 {
		return 0, fmt.Errorf("%s belongs to a process in another PID namespace", s)
	}
	return int(peer.Pid), nil
}

// kill ends the listener. An init takes its whole PID namespace along.
func (s socket) kill(ctx context.Context) error {
	pid, err := s.pid(ctx)
	if err != nil {
		return ignoreOff(err)
	}
	if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("kill process %d: %w", pid, err)
	}
	return retry(ctx, func() error {
		if _, err := s.pid(ctx); err != nil {
			return ignoreOff(err)
		}
		return fmt.Errorf("process %d still listens on %s", pid, s)
	})
}

// retry waits for the kernel to finish letting go of something. It fails with
// the last reason that try gave.
func retry(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}
