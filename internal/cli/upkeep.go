package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host/clock"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/node"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/state"
)

func (a *app) maintenanceCommand() *cobra.Command {
	return group("maintenance", "Pause automatic repairs while you work on the node",
		a.maintenanceSwitch("on", "Pause repairs, also across reboots; faults are still reported", lifecycle.Maintain),
		a.maintenanceSwitch("off", "Resume repairs", lifecycle.Unmaintain))
}

func (a *app) maintenanceSwitch(name, short string, verb lifecycle.Verb) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := requireRoot(); err != nil {
				return err
			}
			store, err := state.OpenInstalled()
			if err != nil {
				return err
			}
			request := control.Request{Verb: verb}
			if err = a.daemon.Submit(cmd.Context(), request); errors.Is(err, control.ErrNoDaemon) {
				err = withNode(cmd.Context(), daemon.Observer{}, func(n *node.Node) error { return daemon.Record(n, request, desired.Input{}) })
			}
			return a.printChange(store.Get().Maintenance != (verb == lifecycle.Maintain), err)
		},
	}
}

func (a *app) clockCommand() *cobra.Command {
	return group("clock", "Manage the recorded time with which the node detects a clock that has gone backwards", &cobra.Command{
		Use:   "forget",
		Short: "Discard the recorded time if it is in the future because the clock was once set wrongly",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if err := requireRoot(); err != nil {
				return err
			}
			return a.printChange(clock.Host().Forget())
		},
	})
}

// checkEtcdCommand runs as a separate process, so that a damaged database page cannot crash the daemon.
func checkEtcdCommand() *cobra.Command {
	return &cobra.Command{
		Use: etcd.CheckCommand + " FOLDER", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return etcd.CheckFiles(args[0]) },
	}
}

// checkContainerdCommand is checkEtcdCommand for containerd's databases.
func checkContainerdCommand() *cobra.Command {
	return &cobra.Command{
		Use: cri.CheckCommand + " ROOT COPIES", Hidden: true, Args: cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error { return cri.CheckCopies(os.Stdout, args[0], args[1]) },
	}
}
