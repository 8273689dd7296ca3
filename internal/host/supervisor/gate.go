package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Go cannot run code between fork and exec. So a child begins as a copy of this
// program under the name gateName, waits for one byte on a socket, and only then
// executes the real program. If the daemon dies first, the gate just exits.
const (
	gateName = "kubetend-gate"
	gateFD   = 3
	// openFiles suits a busy node, and is still low enough for programs in
	// containers that loop over every possible descriptor.
	openFiles = 1 << 20
)

//nolint:gochecknoinits // Any binary that can start a gate must be able to act as one.
func init() {
	if len(os.Args) < 2 || os.Args[0] != gateName {
		return
	}
	daemon := os.NewFile(gateFD, "daemon")
	if _, err := daemon.Read(make([]byte, 1)); err == nil {
		_, _ = io.WriteString(daemon, become(os.Args[1:]).Error())
	}
	os.Exit(1)
}

// become replaces this process with the program. It returns only on failure.
func become(argv []string) error {
	syscall.CloseOnExec(gateFD)
	// Setting the limit also keeps Exec from restoring the inherited one.
	limit := syscall.Rlimit{Cur: openFiles, Max: openFiles}
	if syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) != nil && syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		limit.Cur = limit.Max
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) // A low limit is better than no child.
	}
	return fmt.Errorf("execute %s: %w", argv[0], syscall.Exec(argv[0], argv, os.Environ()))
}

// gate is the daemon's side of a child that has yet to execute its program.
type gate struct {
	cmd    *exec.Cmd
	socket *os.File
}

// newGate forks the child. Its output goes to log, or nowhere if that is nil.
func newGate(path string, args, env []string, log *os.File) (*gate, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "gate"), os.NewFile(uintptr(fds[1]), "gate")
	defer theirs.Close()

	cmd := &exec.Cmd{
		Path:        "/proc/self/exe", // Still there after an upgrade replaced the file.
		Args:        append([]string{gateName, path}, args...),
		Env:         env,
		Dir:         "/",
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if log != nil {
		cmd.Stdout, cmd.Stderr = log, log
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return &gate{cmd: cmd, socket: ours}, nil
}

// open lets the child through, and returns once it runs its program.
func (g *gate) open() error {
	if err := g.socket.SetDeadline(time.Now().Add(launchTimeout)); err != nil {
		return err
	}
	if _, err := g.socket.Write([]byte{0}); err != nil {
		return fmt.Errorf("release the new process: %w", err)
	}
	failure, err := io.ReadAll(g.socket)
	if err != nil {
		return fmt.Errorf("wait for the new process to execute its program: %w", err)
	}
	if len(failure) > 0 {
		return errors.New(string(failure))
	}
	return g.socket.Close()
}

// abandon ends a child whose start failed. Its own errors would add nothing.
func (g *gate) abandon() {
	_ = g.socket.Close()
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}
