package service

import (
	"context"
	"fmt"

	systemd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/kubetend/kubetend/internal/base/problem"
)

// systemdHost is the manager of a host that systemd has booted.
type systemdHost struct{ units units }

func (s systemdHost) install(ctx context.Context, executable string) (bool, error) {
	changed, err := s.units.install(executable)
	if err != nil {
		return changed, err
	}
	return changed, reload(ctx, changed)
}

func (s systemdHost) uninstall(ctx context.Context) error {
	changed, err := s.units.uninstall()
	if err != nil {
		return err
	}
	return reload(ctx, changed)
}

func (systemdHost) start(ctx context.Context, _ string) error { return startUnit(ctx, Unit) }
func (systemdHost) stop(ctx context.Context) error            { return stopUnit(ctx, Unit) }

func startUnit(ctx context.Context, unit string) error {
	return runJob(ctx, "start", unit, (*systemd.Conn).StartUnitContext)
}

func stopUnit(ctx context.Context, unit string) error {
	// systemd refuses to stop a unit that it does not have, and calls it inactive.
	if state, err := unitProperty(ctx, unit, "ActiveState"); err != nil || state == "inactive" || state == "failed" {
		return err
	}
	return runJob(ctx, "stop", unit, (*systemd.Conn).StopUnitContext)
}

func unitExists(ctx context.Context, unit string) (bool, error) {
	state, err := unitProperty(ctx, unit, "LoadState")
	return state != "not-found" && state != "masked", err
}

func unitProperty(ctx context.Context, unit, name string) (string, error) {
	conn, err := connect(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	property, err := conn.GetUnitPropertyContext(ctx, unit, name)
	if err != nil {
		return "", fmt.Errorf("ask systemd about %s: %w", unit, err)
	}
	text, _ := property.Value.Value().(string)
	return text, nil
}

// unitArguments returns those of a service's command, without the program's name.
func unitArguments(ctx context.Context, unit string) ([]string, error) {
	conn, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	property, err := conn.GetServicePropertyContext(ctx, unit, "ExecStart")
	if err != nil {
		return nil, fmt.Errorf("ask systemd about %s: %w", unit, err)
	}
	// Each command begins with its path and its words.
	if commands, _ := property.Value.Value().([][]any); len(commands) > 0 && len(commands[0]) > 1 {
		if words, _ := commands[0][1].([]string); len(words) > 0 {
			return words[1:], nil
		}
	}
	return nil, nil
}

func enableUnit(ctx context.Context, unit string) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, _, err := conn.EnableUnitFilesContext(ctx, []string{unit}, false, false); err != nil {
		return fmt.Errorf("enable %s: %w", unit, err)
	}
	return nil
}

func runJob(ctx context.Context, verb, unit string, enqueue func(_ *systemd.Conn, _ context.Context, unit, mode string, done chan<- string) (int, error)) error {
	conn, err := connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := enqueue(conn, ctx, unit, "replace", done); err != nil {
		return fmt.Errorf("%s %s: %w", verb, unit, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("wait for systemd to %s %s: %w", verb, unit, ctx.Err())
	case result := <-done:
		if result == "done" {
			return nil
		}
		return &problem.Problem{
			Code:     CodeServiceFailed,
			Severity: problem.Error,
			Message:  "systemd could not " + verb + " " + unit,
			Evidence: "job result: " + result,
			Remedy:   "Read the cause with: journalctl -u " + unit + " -n 20",
		}
	}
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

// connect uses systemd's private socket, which needs no D-Bus daemon.
func connect(ctx context.Context) (*systemd.Conn, error) {
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return conn, nil
}
