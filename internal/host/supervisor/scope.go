package supervisor

import (
	"context"
	"fmt"
	"math"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/kubetend/kubetend/internal/base/layout"
)

// enterScope moves a run out of the daemon's unit into a scope of its own. Each
// run gets a new name, because spared processes keep earlier scopes alive.
func enterScope(ctx context.Context, name string, rec record) error {
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()

	scope := fmt.Sprintf("kubetend-%s-%d-%d.scope", name, rec.PID, rec.StartTicks)
	properties := []systemd.Property{
		systemd.PropDescription(name + ", supervised by kubetend"),
		systemd.PropPids(uint32(rec.PID)),
		// At shutdown the daemon stops first, and so restarts nothing.
		systemd.PropBefore(layout.Unit),
		// The child then stops while what it needs is still there.
		systemd.PropAfter("network.target", "containerd.service", "crio.service"),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(rec.StopTimeout.Microseconds()))},
	}
	done := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, scope, "fail", properties, done); err != nil {
		return fmt.Errorf("create %s: %w", scope, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("wait for systemd to create %s: %w", scope, ctx.Err())
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("create %s: systemd's job ended as %q", scope, result)
		}
		return nil
	}
}
