package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// otherInit is the manager of a host whose init is left to the operator.
type otherInit struct{}

func (otherInit) install(context.Context, string) (bool, error) { return false, nil }
func (otherInit) uninstall(context.Context) error               { return nil }
func (otherInit) stop(context.Context) error                    { return nil }

func (otherInit) start(_ context.Context, executable string) error {
	return startDetached(executable, []string{"run"}, []string{systemPath}, ConsoleLog)
}

func startDetached(executable string, args, env []string, logPath string) error {
	cmd := &exec.Cmd{
		Path:        executable,
		Args:        append([]string{executable}, args...),
		Env:         env,
		Dir:         "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	switch log, err := openLog(logPath); {
	case err == nil:
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	case !errors.Is(err, syscall.ENOSPC): // A full disk is for the daemon to report.
		return fmt.Errorf("open a console log: %w", err)
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", executable, err)
	}
	return cmd.Process.Release()
}

func openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
