package labcli

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/lab/guest"
)

// guestCommands are how the lab starts its own processes.
func guestCommands() []*cobra.Command {
	return []*cobra.Command{
		{
			Use: "switch SOCKET", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error { return guest.Switch(cmd.Context(), args[0]) },
		},
		{
			Use: "confine ARGS...", Hidden: true,
			RunE: func(_ *cobra.Command, args []string) error {
				return guest.Confine(append([]string{os.Args[0]}, args...))
			},
		},
		{
			Use: "init SPEC", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				var spec guest.Spec
				if err := json.Unmarshal([]byte(args[0]), &spec); err != nil {
					return err
				}
				return guest.Init(cmd.Context(), spec)
			},
		},
	}
}
