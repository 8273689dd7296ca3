package duty

import (
	"context"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host/supervisor"
)

func (d *Duties) helperChecks() []upkeep.Check {
	return []upkeep.Check{
		d.helperCheck(supervisor.Spec{Name: "iscsid", Path: "/usr/sbin/iscsid", Args: []string{"--foreground"}, Env: distro.Environment()}),
		d.helperCheck(supervisor.Spec{
			Name: "cni-dhcp", Path: pluginSource + "/dhcp", Args: []string{"daemon"}, Env: distro.Environment(),
			// The daemon does not start while the socket of its last run exists.
			Clear: func() error { return durable.Remove("/run/cni/dhcp.sock") },
		}),
	}
}

// helperCheck hands a program to the supervisor, which adopts one that an earlier daemon has started.
func (d *Duties) helperCheck(spec supervisor.Spec) upkeep.Check {
	supervised := false
	return upkeep.Check{
		Name: "eve-" + spec.Name, Every: 5 * often,
		Detect: func(context.Context) error {
			switch status := d.helpers.Status(spec.Name); {
			case !durable.Host().Exists(spec.Path):
				return nil
			case !status.Running:
				p := due(spec.Name + " does not run")
				p.Evidence = status.LastOutput
				return p
			case !supervised:
				return due(spec.Name + " has not been adopted")
			}
			return nil
		},
		Repair: func(ctx context.Context) (string, error) {
			err := d.helpers.Start(ctx, spec)
			supervised = supervised || err == nil
			return spec.Name + " runs", err
		},
	}
}
