package cli

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/node/admin"
)

func (a *app) tokenCommand() *cobra.Command {
	return group("token", "Manage the tokens with which nodes join the cluster",
		a.tokenCreateCommand(), a.tokenListCommand(), a.tokenRevokeCommand(), a.tokenGenerateCommand())
}

// lifetime is the value of --ttl.
type lifetime time.Duration

func (l *lifetime) String() string { return time.Duration(*l).String() }
func (l *lifetime) Type() string   { return "duration" }

func (l *lifetime) Set(value string) error {
	d, err := time.ParseDuration(value)
	if err != nil || d < time.Second {
		return errors.New("write a second or more, such as 30m or 720h")
	}
	*l = lifetime(d)
	return nil
}

func ttlFlag(cmd *cobra.Command) (expires func() time.Time) {
	ttl := lifetime(24 * time.Hour)
	cmd.Flags().Var(&ttl, "ttl", "how long the token stays valid")
	return func() time.Time { return time.Now().Add(time.Duration(ttl)) }
}

func (a *app) tokenCreateCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:     "create --role worker|control-plane",
		Short:   "Print a token with which any number of nodes can join until it expires",
		Example: "  kubetend token create --role worker | ssh edge-02 sudo kubetend up --join -",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringVar(&role, "role", "", "the role of the joining nodes: worker or control-plane; a control-plane token gives full control of the cluster")
	expires := ttlFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		kind := token.Kind(role)
		if kind != token.Worker && kind != token.ControlPlane {
			return usageError{errors.New("give --role worker or --role control-plane; a tie-breaker joins with a control-plane token")}
		}
		return withAdmin(func(n *admin.Admin) error {
			t, err := n.CreateToken(cmd.Context(), kind, expires())
			if err != nil {
				return err
			}
			err = n.AwaitGrowth(cmd.Context(), t, func() {
				fmt.Fprintln(a.stderr, "The node restarts once to move its data to etcd, so that control planes can join. Pods keep running.")
			})
			if err != nil {
				return err
			}
			text, err := t.Encode()
			if err != nil {
				return err
			}
			return a.print(struct {
				cluster.Issued
				Token   string `json:"token"`
				Changed bool   `json:"changed"`
			}{cluster.Issued{ID: t.ID, Role: kind, Expires: t.Expires}, text, true}, func(w io.Writer) { fmt.Fprintln(w, text) })
		})
	}
	return cmd
}

func (a *app) tokenListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the tokens that are still valid, without their secrets",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withAdmin(func(n *admin.Admin) error {
				list, err := n.Tokens(cmd.Context())
				if err != nil {
					return err
				}
				return a.print(struct {
					Tokens []cluster.Issued `json:"tokens"`
				}{list}, func(w io.Writer) {
					fmt.Fprintln(w, "ID\tROLE\tEXPIRES")
					for _, t := range list {
						fmt.Fprintf(w, "%s\t%s\t%s\n", t.ID, t.Role, t.Expires.Format(time.RFC3339))
					}
				})
			})
		},
	}
}

var tokenID = regexp.MustCompile(`^[a-z0-9]{6}$`)

func (a *app) tokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID|TOKEN",
		Short: "Revoke a token; nodes that have already joined with it stay in the cluster",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := args[0]
			if !tokenID.MatchString(id) {
				t, err := token.Parse(id)
				if err != nil {
					return usageError{fmt.Errorf("give an ID from 'kubetend token list', or a token: %w", err)}
				}
				id = t.ID
			}
			return withAdmin(func(n *admin.Admin) error {
				found, err := n.RevokeToken(cmd.Context(), id)
				if err == nil && !found {
					fmt.Fprintf(a.stderr, "The cluster has no token %s; 'kubetend token list' shows the valid tokens.\n", id)
				}
				return a.printChange(found, err)
			})
		},
	}
}

// generated is the result of token generate.
type generated struct {
	Cluster      string    `json:"cluster"`
	Expires      time.Time `json:"expires"`
	Founder      string    `json:"founder"`
	ControlPlane string    `json:"controlPlane"`
	Worker       string    `json:"worker"`
}

func (a *app) tokenGenerateCommand() *cobra.Command {
	var endpoints []string
	var dir string
	cmd := &cobra.Command{
		Use:   "generate --endpoint HOST[:PORT]",
		Short: "Make the tokens of a cluster that does not exist yet; needs neither root nor a network",
		Long: "Generate a new cluster's CA and three tokens: founder, control-plane and worker. Give the\n" +
			"founder token to exactly one node, which creates the cluster. The other nodes can boot at\n" +
			"the same time, and wait for that node.",
		Example: "  kubetend token generate --endpoint 192.0.2.11 --ttl 720h --dir tokens",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringSliceVar(&endpoints, "endpoint", nil, "the address that the first node will have; repeat the flag for the other control planes")
	cmd.Flags().StringVar(&dir, "dir", "", "write the tokens into this new folder instead of printing them")
	expires := ttlFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		g, err := generate(endpoints, expires())
		if err != nil {
			return err
		}
		tokens := [][2]string{{string(token.Founder), g.Founder}, {string(token.ControlPlane), g.ControlPlane}, {string(token.Worker), g.Worker}}
		if dir != "" {
			return a.printChange(true, writeTokens(dir, tokens))
		}
		return a.print(g, func(w io.Writer) {
			for _, t := range tokens {
				fmt.Fprintf(w, "%s: %s\n", t[0], t[1])
			}
		})
	}
	return cmd
}

func generate(endpoints []string, expires time.Time) (g generated, err error) {
	if len(endpoints) == 0 {
		return g, usageError{errors.New("give the first node's address with --endpoint")}
	}
	for i, endpoint := range endpoints {
		if _, _, err := net.SplitHostPort(endpoint); err != nil {
			endpoints[i] = net.JoinHostPort(strings.Trim(endpoint, "[]"), strconv.Itoa(config.Default().API.Port))
		}
		if err := token.CheckEndpoint(endpoints[i]); err != nil {
			return g, usageError{err}
		}
	}
	set, err := token.Generate(endpoints, expires)
	if err != nil {
		return g, err
	}
	var errs [3]error
	g.Cluster, g.Expires = set.Founder.Cluster, set.Founder.Expires
	g.Founder, errs[0] = set.Founder.Encode()
	g.ControlPlane, errs[1] = set.ControlPlane.Encode()
	g.Worker, errs[2] = set.Worker.Encode()
	return g, errors.Join(errs[:]...)
}

func writeTokens(dir string, tokens [][2]string) error {
	// An earlier set may be the only copy of another cluster's CA.
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return usageError{fmt.Errorf("%s is not empty; name a new folder", dir)}
	}
	errs := []error{durable.MkdirAll(dir, 0o700)}
	for _, t := range tokens {
		errs = append(errs, durable.WriteFile(filepath.Join(dir, t[0]), []byte(t[1]+"\n"), 0o600))
	}
	return errors.Join(errs...)
}

// joinFlags are the ways to give 'up' a token.
type joinFlags struct{ text, file string }

func (j *joinFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&j.text, "join", "", "join a cluster with this token; use - to read the token from standard input")
	cmd.Flags().StringVar(&j.file, "join-file", "", "join a cluster with the token in this file")
	cmd.MarkFlagsMutuallyExclusive("join", "join-file")
}

// read returns the token, or "" if no flag is given. An empty flag, as from an
// unset variable, must not make the host found a cluster of its own.
func (j joinFlags) read(cmd *cobra.Command, configFile string) (secret config.Secret, err error) {
	text := j.text
	switch {
	case !cmd.Flags().Changed("join") && !cmd.Flags().Changed("join-file"):
		return "", nil
	case (j.text == "-" || j.file == "-") && configFile == "-":
		err = errors.New("the config and the token cannot both be on standard input")
	case j.text == "-" || j.file == "-":
		text, err = config.ReadToken(cmd.InOrStdin())
	case cmd.Flags().Changed("join-file"):
		text, err = readTokenFile(j.file)
	}
	if err == nil {
		_, err = token.Parse(text)
	}
	if err != nil {
		return "", usageError{fmt.Errorf("read the token: %w", err)}
	}
	return config.Secret(token.Clean(text)), nil
}

func readTokenFile(path string) (string, error) {
	if _, err := token.Parse(path); err == nil {
		return "", errors.New("--join-file takes a path; give the token itself with --join")
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return config.ReadToken(file)
}
