package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/admin"
)

func (a *app) certsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "List the certificates in use, and check that the components serve them",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withAdmin(func(n *admin.Admin) error {
				list, err := n.Certificates(cmd.Context())
				if err != nil {
					return err
				}
				return a.print(struct {
					Certificates []pki.Certificate `json:"certificates"`
				}{list}, func(w io.Writer) { writeCertificates(w, list) })
			})
		},
	}
	renew := &cobra.Command{Use: "renew", Short: "Renew all certificates except the CAs, and restart the components that use them"}
	cmd.AddCommand(a.workCommand(renew, func(ctx context.Context, f *follower) error {
		result, err := f.follow(ctx, control.Request{Verb: lifecycle.Renew})
		if err != nil {
			return err
		}
		return f.finish(result, "The certificates are renewed, and the node is "+string(result.State)+".")
	}))
	return cmd
}

func writeCertificates(w io.Writer, list []pki.Certificate) {
	const layout = "2006-01-02 15:04"
	fmt.Fprintln(w, "WHERE\tEXPIRES (UTC)\tRENEWAL\tSERVED")
	for _, c := range list {
		ends, renewal := c.NotAfter.UTC().Format(layout), c.Due.UTC().Format(layout)
		switch {
		case c.NotAfter.IsZero():
			ends, renewal = "unreadable", "-"
		case time.Now().After(c.NotAfter):
			ends += " (expired)"
		}
		if c.Authority {
			renewal = "never: a CA"
		} else if c.Rotates {
			renewal = "by its component"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", cmp.Or(c.Path, c.Address), ends, renewal, cmp.Or(c.Served, "-"))
	}
}
