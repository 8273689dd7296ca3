package service

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kubetend/kubetend/internal/base/command"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/logfile"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	scriptName   = "kubetend"
	shebang      = "#!/sbin/openrc-run\n"
	scriptHeader = shebang + "# Written by kubetend. Put changes in /etc/conf.d/kubetend, or remove this line.\n"
)

// openRC is the manager of a host that OpenRC has booted.
type openRC struct{ etc string }

func (o openRC) file() string { return filepath.Join(o.etc, "init.d", scriptName) }

// link is what enables the script. rc-update would make it without syncing it.
func (o openRC) link() string { return filepath.Join(o.etc, "runlevels", "default", scriptName) }

func (o openRC) install(_ context.Context, executable string) (bool, error) {
	changed, err := o.provide(executable)
	if err != nil || sameFile(o.link(), o.file()) {
		return changed, err
	}
	return true, durable.Symlink(o.file(), o.link())
}

func (o openRC) provide(executable string) (changed bool, err error) {
	if foreign, err := foreign(o.file(), scriptHeader); foreign || err != nil {
		return false, err
	}
	script, err := OpenRCScript(executable)
	if err != nil {
		return false, err
	}
	script = bytes.Replace(script, []byte(shebang), []byte(scriptHeader), 1)
	return !durable.Holds(o.file(), script, 0o755), durable.WriteFile(o.file(), script, 0o755)
}

func (o openRC) uninstall(context.Context) error {
	if err := durable.Remove(o.link()); err != nil {
		return err
	}
	if foreign, err := foreign(o.file(), scriptHeader); foreign || err != nil {
		return err
	}
	return durable.Remove(o.file())
}

// start restarts, as OpenRC will not start a service that it has seen crash.
func (o openRC) start(ctx context.Context, _ string) error { return o.run(ctx, "restart") }

func (o openRC) stop(ctx context.Context) error {
	if !host.Exists(o.file()) {
		return nil
	}
	return o.run(ctx, "stop")
}

func (o openRC) run(ctx context.Context, verb string) error {
	cmd := command.New(ctx, o.file(), verb)
	cmd.Env = []string{systemPath}
	output, err := cmd.CombinedOutput()
	// A service that this one needs may start too, and keep the pipe open.
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return &problem.Problem{
		Code:     CodeServiceFailed,
		Severity: problem.Error,
		Message:  fmt.Sprintf("OpenRC could not %s %s: %v", verb, scriptName, err),
		Evidence: logfile.Excerpt(string(output)),
		Remedy:   "Read the cause with: rc-service --verbose " + scriptName + " " + verb,
	}
}

// Retire keeps this process from being started again when it ends. systemd tells
// that from the exit status, but OpenRC's supervisor must be ended itself. It
// answers with SIGTERM, which is to end ctx.
func Retire(ctx context.Context) error {
	parent := os.Getppid()
	// A parent that has gone, or is outside this PID namespace, has no name. Of
	// the others' the kernel keeps 15 bytes.
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", parent))
	if strings.TrimSpace(string(name)) != "supervise-daemon"[:15] {
		return nil
	}
	if err := syscall.Kill(parent, syscall.SIGTERM); err != nil {
		return fmt.Errorf("end OpenRC's supervisor: %w", err)
	}
	// If it heard of this process's end first, it would wait for the zombie to go.
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(10 * time.Second):
		return errors.New("OpenRC's supervisor does not answer SIGTERM")
	}
}
