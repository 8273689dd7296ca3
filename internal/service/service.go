// Package service gets the daemon started: as a systemd unit where systemd
// runs, and otherwise as a detached process.
package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/kubetend/kubetend/internal/layout"
	"github.com/kubetend/kubetend/internal/problem"
)

const (
	// Unit is the name of the daemon's systemd unit.
	Unit = "kubetend.service"
	// ConsoleLog receives the output of a daemon that Start detached.
	ConsoleLog = layout.LogDir + "/console.log"
)

// The problems that this package reports.
const (
	CodeServiceFailed problem.Code = "service-failed"
	CodeServiceMasked problem.Code = "service-masked"
)

// Systemd reports whether systemd is the host's init.
func Systemd() bool {
	info, err := os.Stat("/run/systemd/system")
	return err == nil && info.IsDir()
}

// Install makes systemd start the daemon at boot. A unit from a package or from
// the operator is enabled as it is. Without systemd it does nothing.
func Install(ctx context.Context, executable string) (changed bool, err error) {
	if !Systemd() {
		return false, nil
	}
	if changed, err = hostUnits().install(executable); err != nil {
		return changed, fmt.Errorf("install %s: %w", Unit, err)
	}
	return changed, reload(ctx, changed)
}

// Uninstall undoes Install, and leaves a running daemon running.
func Uninstall(ctx context.Context) error {
	if !Systemd() {
		return nil
	}
	changed, err := hostUnits().uninstall()
	if err != nil {
		return fmt.Errorf("uninstall %s: %w", Unit, err)
	}
	return reload(ctx, changed)
}

// reload has systemd read its files again if they changed, be it in an earlier
// call that was cut short.
func reload(ctx context.Context, changed bool) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if !changed {
		stale, err := conn.GetUnitPropertyContext(ctx, Unit, "NeedDaemonReload")
		if err != nil {
			return fmt.Errorf("ask systemd about %s: %w", Unit, err)
		}
		if needed, _ := stale.Value.Value().(bool); !needed {
			return nil
		}
	}
	if err := conn.ReloadContext(ctx); err != nil {
		return fmt.Errorf("reload systemd: %w", err)
	}
	return nil
}

// Start starts the daemon. Under systemd it returns once the daemon's socket is
// up, and otherwise once its process exists.
func Start(ctx context.Context, executable string) error {
	if !Systemd() {
		return startDetached(executable, ConsoleLog)
	}
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := conn.StartUnitContext(ctx, Unit, "replace", done); err != nil {
		return fmt.Errorf("start %s: %w", Unit, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("wait for systemd to start %s: %w", Unit, ctx.Err())
	case result := <-done:
		if result == "done" {
			return nil
		}
		return &problem.Problem{
			Code:     CodeServiceFailed,
			Severity: problem.Error,
			Message:  "systemd could not start " + Unit,
			Evidence: "job result: " + result,
			Remedy:   "Read the cause with: journalctl -u " + Unit + " -n 20",
		}
	}
}

// connect uses systemd's private socket, which needs no D-Bus daemon.
func connect(ctx context.Context) (*systemd.Conn, error) {
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return conn, nil
}

func startDetached(executable, logPath string) error {
	cmd := &exec.Cmd{
		Path:        executable,
		Args:        []string{executable, "run"},
		Env:         []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		Dir:         "/",
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	switch log, err := openLog(logPath); {
	case err == nil:
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	case !errors.Is(err, syscall.ENOSPC): // A full disk is for the daemon to report.
		return fmt.Errorf("open the daemon's console log: %w", err)
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the daemon: %w", err)
	}
	return cmd.Process.Release()
}

func openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
