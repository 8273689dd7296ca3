package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubetend/kubetend/internal/addon/vnc"
	"github.com/kubetend/kubetend/internal/base/terminal"
)

func (a *app) vncCommand() *cobra.Command {
	var namespace, kubeconfig string
	var port uint16
	var caller int
	cmd := &cobra.Command{
		Use:   "vnc VMI",
		Short: "Serve the VNC console of a KubeVirt virtual machine on a local port, until the calling process exits",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, name := range []string{args[0], namespace} {
				if len(validation.IsDNS1123Subdomain(name)) > 0 {
					return usageError{fmt.Errorf("%q is not the name of a VMI or a namespace", name)}
				}
			}
			if caller == 0 {
				caller = os.Getppid()
			}
			ctx, cancel, err := vnc.WhileAlive(cmd.Context(), caller)
			if err != nil {
				return usageError{err}
			}
			defer cancel()
			config, err := clientConfig(ctx, kubeconfig)
			if err != nil {
				return err
			}
			console, err := vnc.NewConsole(config, namespace, args[0])
			if err != nil {
				return err
			}
			return a.serveConsole(ctx, console, port)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&namespace, "namespace", "n", "default", "the namespace of the VirtualMachineInstance (VMI)")
	flags.Uint16Var(&port, "port", 0, "the port on 127.0.0.1 (default: any free port)")
	flags.IntVar(&caller, "caller", 0, "exit when the process with this ID exits (default: the parent process)")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "the kubeconfig file to use (default: this node's administrator kubeconfig)")
	return cmd
}

func clientConfig(ctx context.Context, file string) (*rest.Config, error) {
	if file != "" {
		return clientcmd.BuildConfigFromFlags("", file)
	}
	text, err := ownKubeconfig(ctx, "", false)
	if err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(text)
}

func (a *app) serveConsole(ctx context.Context, console vnc.Console, port uint16) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := console.Check(ctx); err != nil {
		return err
	}
	where := struct {
		Address string `json:"address"`
	}{listener.Addr().String()}
	if err := a.print(where, func(w io.Writer) { fmt.Fprintln(w, where.Address) }); err != nil {
		return err
	}
	return console.Serve(ctx, listener, func(err error) { fmt.Fprintln(a.stderr, "warning:", terminal.Plain(err.Error())) })
}
