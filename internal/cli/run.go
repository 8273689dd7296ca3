package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/host/apiproxy"
)

func (a *app) runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run the daemon in the foreground",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := requireRoot(); err != nil {
				return err
			}
			return daemon.Run(cmd.Context(), a.stderr)
		},
	}
}

// apiProxyCommand is a child that the daemon starts.
func (a *app) apiProxyCommand() *cobra.Command {
	var listen, backends string
	cmd := &cobra.Command{
		Use:    "api-proxy",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return apiproxy.Serve(cmd.Context(), listen, backends, layout.UnreadyFile, slog.New(slog.NewTextHandler(a.stderr, nil)))
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "the address to listen on")
	cmd.Flags().StringVar(&backends, "backends", "", "the file that lists the API servers")
	cmd.MarkFlagsRequiredTogether("listen", "backends")
	cmd.MarkFlagsOneRequired("listen")
	return cmd
}
