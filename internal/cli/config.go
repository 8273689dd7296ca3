package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/node/admin"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/linux"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/state"
)

func fileFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVarP(file, "file", "f", "", "a config file, or - for standard input (default: the installed config)")
}

// candidate is a config that a command was given, or the installed one.
type candidate struct {
	desired.Input
	// text is the file to install. It is nil for the installed config.
	text []byte
	// found is the installed file as it was then.
	found []byte
}

// readCandidate loads a file together with the drop-ins in dropInDir.
func (a *app) readCandidate(file, dropInDir string) (c candidate, err error) {
	switch file {
	case "":
		c.found, _ = config.ReadFile(layout.ConfigFile) // A node may have none.
		if c.Input = daemon.ReadInput(); c.Err != nil {
			return c, usageError{c.Err}
		}
		return c, nil
	case "-":
		file = "(standard input)"
		c.text, err = config.Read(a.stdin)
	default:
		c.text, err = config.ReadFile(file)
	}
	if err == nil {
		// An empty file is a fault, which nil would hide.
		c.text = append([]byte{}, c.text...)
		c.FromFile = true
		c.Config, err = daemon.Loader().Parse(file, c.text, dropInDir)
	}
	if err != nil {
		return c, usageError{err}
	}
	return c, nil
}

// install writes the candidate as the node's config, and reports whether it differed.
func (c candidate) install() (bool, error) {
	const mode = 0o600 // It may hold secrets.
	if !c.differs() {
		return false, nil
	}
	return true, durable.WriteFile(layout.ConfigFile, c.text, mode)
}

// differs reports whether the candidate is another file than the installed one.
func (c candidate) differs() bool {
	installed, err := config.ReadFile(layout.ConfigFile)
	return c.text != nil && (err != nil || !slices.Equal(installed, c.text))
}

// replaced reports whether another file has taken the place of a candidate that has been installed.
func (c candidate) replaced() bool {
	if c.text == nil {
		installed, _ := config.ReadFile(layout.ConfigFile)
		return !slices.Equal(installed, c.found)
	}
	return c.differs()
}

// plan asks what the candidate would do. A plan with problems comes with an error.
func (c candidate) plan(request control.Request) (admin.Plan, error) {
	n, err := daemon.OpenAdmin(nil)
	if err != nil {
		return admin.Plan{}, err
	}
	defer n.Close()
	plan, err := n.Plan(c.Input, daemon.OfferOf(request))
	switch {
	case err != nil || len(plan.Problems) == 0:
		return plan, err
	case slices.ContainsFunc(plan.Problems, func(p problem.Problem) bool {
		return p.Code == ops.CodeForeign || p.Code == cluster.CodeRemoved || p.Code == cluster.CodeSuperseded || p.Code == cluster.CodeSplit
	}):
		return plan, plan.Problems
	default:
		return plan, usageError{plan.Problems}
	}
}

func dropInsBeside(file string) string {
	if file == "-" {
		return ""
	}
	return file + ".d"
}

func (a *app) validateCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check a config file and its drop-ins in FILE.d; needs neither root nor a daemon",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A node may have nothing but drop-ins.
			if file == layout.ConfigFile && !host.Exists(file) && host.Exists(layout.DropInDir) {
				file = ""
			}
			c, err := a.readCandidate(file, dropInsBeside(file))
			if err != nil {
				return err
			}
			if unreadable := admin.CheckAddons(cmd.Context(), c.Config); unreadable != nil {
				return usageError{unreadable}
			}
			return a.print(struct {
				Valid bool `json:"valid"`
			}{true}, func(w io.Writer) { fmt.Fprintln(w, "The config is valid.") })
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", layout.ConfigFile, "the config file, or - for standard input")
	return cmd
}

func (a *app) planCommand() *cobra.Command {
	var file, version string
	var bundles []string
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what applying a config would change, and the steps that would run",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.readCandidate(file, layout.DropInDir)
			if err != nil {
				return err
			}
			if err := linux.CheckStorage(c.Config.Host.WaitFor); err != nil {
				return err
			}
			if version != "" {
				if c.Config.Version, err = artifact.ParseVersion(version); err != nil {
					return usageError{err}
				}
			}
			var plan admin.Plan
			if bundles == nil {
				plan, err = c.plan(control.Request{Reapply: true})
				if unreadable := admin.CheckAddons(cmd.Context(), c.Config); err == nil && unreadable != nil {
					plan.Problems, err = unreadable, usageError{unreadable}
				}
			} else {
				plan, err = planUpgrade(c.Config.Version, bundles)
			}
			if err != nil && len(plan.Problems) == 0 {
				return err
			}
			return errors.Join(err, a.print(plan, func(w io.Writer) { writePlan(w, plan) }))
		},
	}
	fileFlag(cmd, &file)
	cmd.Flags().StringVar(&version, "version", "", "plan for this Kubernetes version instead of the config's version")
	cmd.Flags().StringArrayVar(&bundles, "bundle", nil, "plan 'kubetend upgrade' to --version with this bundle; repeat the flag for each minor version")
	cmd.MarkFlagsMutuallyExclusive("bundle", "file")
	return cmd
}

func planUpgrade(version string, bundles []string) (plan admin.Plan, err error) {
	if version == "" {
		return plan, usageError{errors.New("--bundle needs --version")}
	}
	if bundles, err = bundlesFor(bundles); err != nil {
		return plan, usageError{err}
	}
	err = withAdmin(func(n *admin.Admin) (err error) {
		if plan, err = n.PlanUpgrade(version, bundles); err == nil && len(plan.Problems) > 0 {
			return usageError{plan.Problems}
		}
		return err
	})
	return plan, err
}

func writePlan(w io.Writer, plan admin.Plan) {
	for _, c := range plan.Changes {
		fmt.Fprintf(w, "%s\t%s -> %s\t(%s)\n", c.Path, cmp.Or(c.From, "unset"), cmp.Or(c.To, "unset"), c.Effect)
	}
	switch {
	case len(plan.Route) > 1:
		fmt.Fprintf(w, "Operation %s, to each of %s in turn:\n", plan.Operation, strings.Join(plan.Route, ", "))
	case plan.Operation != "":
		fmt.Fprintf(w, "Operation %s, on Kubernetes %s:\n", plan.Operation, cmp.Or(plan.Version, "at the cluster's version"))
	case len(plan.Problems) == 0:
		fmt.Fprintln(w, "Nothing to do.")
	}
	for i, step := range plan.Steps {
		fmt.Fprintf(w, "%4d. %s\n", i+1, step)
	}
	writeProblems(w, plan.Notes)
}

func (a *app) applyCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{Use: "apply", Short: "Install a config and apply it to the node"}
	fileFlag(cmd, &file)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		c, err := a.readCandidate(file, layout.DropInDir)
		if err != nil {
			return err
		}
		if _, err := a.daemon.Status(ctx, false); errors.Is(err, control.ErrNoDaemon) {
			return fmt.Errorf("%w; 'kubetend up -f FILE' installs a config and starts the daemon", err)
		} else if err != nil {
			return err
		}
		request := control.Request{Verb: lifecycle.Reconcile, Reapply: true}
		plan, err := c.vet(ctx, &request, a.stderr)
		if err != nil {
			return err
		}
		written, err := c.install()
		if err != nil {
			return err
		}
		result, err := f.reconcile(ctx, c, request)
		if err != nil {
			return err
		}
		if result.Changed = result.Changed || written; result.Problems == nil {
			result.Notes = plan.Notes
			f.warn(plan.Notes)
		}
		if result.State == lifecycle.Stopped {
			return f.finish(result, "The node is stopped. The config takes effect at 'kubetend start'.")
		}
		done := "The config is in force, and the node is ready."
		if status, err := a.daemon.Status(ctx, false); err == nil && status.Upgrade.State != "" && status.Upgrade.State != state.Upgraded {
			done += " Upgrade: " + progressText(status.Upgrade)
		}
		return f.finish(result, done)
	})
}

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the config's JSON Schema",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			schema, err := config.Schema()
			if err == nil {
				_, err = a.stdout.Write(schema)
			}
			return err
		},
	}
}
