// Package service gets the daemon started: by systemd or OpenRC where one of
// them runs, and otherwise as a detached process.
package service

import (
	"context"
	"fmt"
	"os"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/host"
)

const (
	// Unit is the name of the daemon's systemd unit.
	Unit = layout.Unit
	// ConsoleLog receives the output of a daemon that systemd did not start.
	ConsoleLog = layout.LogDir + "/console.log"

	systemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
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

// Managed reports whether Install knows the host's init.
func Managed() bool {
	_, other := hostManager().(otherInit)
	return !other
}

// manager is an init system.
type manager interface {
	install(ctx context.Context, executable string) (changed bool, err error)
	uninstall(ctx context.Context) error
	start(ctx context.Context, executable string) error
	stop(ctx context.Context) error
}

func hostManager() manager {
	switch {
	case Systemd():
		return systemdHost{hostUnits()}
	case host.Exists("/run/openrc/softlevel"):
		return openRC{etc: "/etc"}
	}
	return otherInit{}
}

// Install makes the host's init start the daemon at boot. A unit or script from a
// package or from the operator is enabled as it is.
func Install(ctx context.Context, executable string) (changed bool, err error) {
	if changed, err = hostManager().install(ctx, executable); err != nil {
		return changed, fmt.Errorf("install the service: %w", err)
	}
	return changed, nil
}

// Uninstall undoes Install, and leaves a running daemon running.
func Uninstall(ctx context.Context) error {
	if err := hostManager().uninstall(ctx); err != nil {
		return fmt.Errorf("uninstall the service: %w", err)
	}
	return nil
}

// Start starts the daemon. Under systemd it returns once the daemon's socket is
// up, and otherwise once its process exists.
func Start(ctx context.Context, executable string) error {
	return hostManager().start(ctx, executable)
}

// Stop has the host's init end the daemon, and start no other before the next boot.
func Stop(ctx context.Context) error { return hostManager().stop(ctx) }
