package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/node/admin"
)

func (a *app) kubeconfigCommand() *cobra.Command {
	var server string
	var debugUser bool
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print the administrator's kubeconfig, with an address that other machines can reach",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if server != "" && !isServerURL(server) {
				return usageError{fmt.Errorf("--server %q is not a URL such as https://edge.example.com:6443", server)}
			}
			text, err := ownKubeconfig(cmd.Context(), server, debugUser)
			if err != nil {
				return asUsage(err, admin.CodeServerName)
			}
			asJSON, err := yaml.YAMLToJSON(text)
			if err != nil {
				return err
			}
			return a.print(json.RawMessage(asJSON), func(w io.Writer) { fmt.Fprintf(w, "%s", text) })
		},
	}
	cmd.Flags().StringVar(&server, "server", "", "the API server's URL; its host must be in the server's certificate, see api.extraSANs (default: api.endpoint, else this node's address)")
	cmd.Flags().BoolVar(&debugUser, "debug-user", false, "print the kubeconfig of the debug-user add-on, which is read-only and cannot read Secrets")
	return cmd
}

// isServerURL allows nothing but a host and a port after the scheme.
func isServerURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && strings.TrimSuffix(text, "/") == "https://"+u.Host && token.CheckEndpoint(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))) == nil
}

func ownKubeconfig(ctx context.Context, server string, debugUser bool) (text []byte, err error) {
	err = withAdmin(func(n *admin.Admin) error {
		text, err = n.Kubeconfig(ctx, server, debugUser)
		return err
	})
	return text, err
}

// versions is the result of version.
type versions struct {
	Version string `json:"version"`
	// Kubernetes is the version that a new node gets by default.
	Kubernetes string `json:"kubernetes"`
	Go         string `json:"go"`
	Arch       string `json:"arch"`
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print kubetend's version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := versions{release.Version(), release.NewestKubernetes, runtime.Version(), runtime.GOARCH}
			return a.print(v, func(w io.Writer) {
				fmt.Fprintf(w, "kubetend %s (%s, %s), Kubernetes %s by default\n", v.Version, v.Go, v.Arch, v.Kubernetes)
			})
		},
	}
}
