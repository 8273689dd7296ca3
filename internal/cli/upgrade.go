package cli

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/artifact/bundle"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/node/admin"
)

func (a *app) upgradeCommand() *cobra.Command {
	request := control.Request{Verb: lifecycle.Upgrade}
	var all bool
	cmd := &cobra.Command{
		Use:   "upgrade VERSION",
		Short: "Upgrade Kubernetes on this node or on the whole cluster; rolls back automatically on failure",
		Long: "Upgrade Kubernetes on this node or on the whole cluster, one minor version at a time.\n" +
			"If the upgrade to a minor version fails, the node rolls back to the previous one.",
		Example: "  kubetend plan --version v1.37.3\n  kubetend upgrade v1.37.3 --cluster\n  kubetend upgrade v1.37.3 --bundle v1.36.8.tar --bundle v1.37.3.tar",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().StringArrayVar(&request.Bundles, "bundle", nil, "take this node's programs and images from this air-gap bundle; repeat the flag for each minor version")
	cmd.Flags().BoolVar(&request.Stage, "stage", false, "fetch and check the new version, but do not upgrade")
	cmd.Flags().BoolVar(&all, "cluster", false, "upgrade all nodes, one at a time, except those whose config sets a version")
	cmd.MarkFlagsMutuallyExclusive("stage", "cluster")
	return a.workCommand(cmd, func(ctx context.Context, f *follower) (err error) {
		if request.Version, err = artifact.ParseVersion(cmd.Flags().Arg(0)); err != nil {
			return usageError{err}
		}
		if request.Bundles, err = bundlesFor(request.Bundles); err != nil {
			return usageError{err}
		}
		if err := f.vetUpgrade(ctx, request); err != nil {
			return err
		}
		if all {
			return f.upgradeCluster(ctx, request)
		}
		result, err := f.follow(ctx, request)
		switch {
		case err != nil:
			return err
		case request.Stage:
			return f.finish(result, request.Version+" is staged.")
		}
		return f.finishUpgrade(ctx, result)
	})
}

// bundleFor returns a bundle's absolute path. Without a version, any will do.
func bundleFor(path, version string) (string, error) {
	if path == "" {
		return "", nil
	}
	manifest, err := bundle.Inspect(path)
	if err != nil {
		return "", err
	}
	if version != "" && manifest.Version != version || manifest.Arch != runtime.GOARCH {
		return "", fmt.Errorf("%s is for Kubernetes %s on %s, and this node needs %s on %s", path, manifest.Version, manifest.Arch, cmp.Or(version, "one"), runtime.GOARCH)
	}
	return filepath.Abs(path)
}

func bundlesFor(given []string) (paths []string, err error) {
	for _, path := range given {
		if path, err = bundleFor(path, ""); err != nil {
			return nil, err
		}
		if path != "" {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (f *follower) vetUpgrade(ctx context.Context, request control.Request) error {
	err := withAdmin(func(n *admin.Admin) error {
		return n.CheckUpgrade(ctx, request.Version, request.Bundles, request.Stage)
	})
	if err != nil {
		return asUsage(err, upgrade.CodePath, cluster.CodeSkew)
	}
	var status control.Status
	// A system pod that has just been moved makes a node degraded for some seconds.
	deadline := time.Now().Add(15 * time.Second)
	err = poll(ctx, func() (_ bool, err error) {
		status, err = f.status(ctx, true)
		return status.State != lifecycle.Degraded || time.Now().After(deadline), err
	})
	// A node that is busy proves its health before its first stage.
	if err != nil || status.Ready || status.Version == request.Version ||
		status.State == lifecycle.Working && (!status.Problems.Blocking() || !status.Upgrade.State.Final()) {
		return err
	}
	return append(problem.List{{
		Code: upgrade.CodeUnhealthy, Severity: problem.Error,
		Message: "the node is " + string(status.State) + ", and only a ready one can be upgraded", Remedy: "see 'kubetend status'",
	}}, status.Problems...)
}

// finishUpgrade follows an upgrade through its waits for the disruption lock. It does not
// wait for other nodes to be upgraded, as a script may do that next.
func (f *follower) finishUpgrade(ctx context.Context, result control.Result) error {
	if f.noWait || result.Problems != nil {
		return f.finish(result, "")
	}
	var status control.Status
	err := poll(ctx, func() (done bool, err error) {
		if status, err = f.status(ctx, false); err != nil {
			return false, err
		}
		needsOthers := slices.ContainsFunc(status.Problems, func(p problem.Problem) bool { return p.Code == upgrade.CodeWaiting || p.Code == cluster.CodeSkew })
		if done = status.Upgrade.State.Final() || needsOthers || status.State == lifecycle.Stopped; !done {
			f.steps.Waiting(progressText(status.Upgrade))
		}
		return done, nil
	})
	if f.steps.Close(); err != nil {
		return err
	}
	if slices.ContainsFunc(status.Problems, func(p problem.Problem) bool { return p.Code == upgrade.CodeFailed || p.Code == upgrade.CodeHalted }) {
		result.Problems, result.State = status.Problems, status.State
	}
	done := "The node is on " + status.Version + "."
	if status.ControlPlane != "" {
		done = fmt.Sprintf("The control plane is on %s, and the kubelet on %s.", status.ControlPlane, status.Version)
	}
	if !status.Upgrade.State.Final() {
		done += " The remaining stages run automatically: " + progressText(status.Upgrade)
	}
	return f.finish(result, done)
}

func progressText(p cluster.Progress) string {
	if p.Goal != "" {
		p.To += " on the way to " + p.Goal
	}
	return strings.TrimSuffix(fmt.Sprintf("%s to %s, %s: %s", p.From, p.To, p.State, p.Detail), ": ")
}

func (a *app) rollbackCommand() *cobra.Command {
	var data bool
	r := restoration{}
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Roll back this node's last Kubernetes upgrade",
		Long: "Take this node's kubelet and control plane back to the version before its last upgrade, by at most one minor version.\n" +
			"etcd keeps its version and its data, unless you pass --data to restore the backup from before the upgrade.",
	}
	cmd.Flags().BoolVar(&data, "data", false, "also restore the data from before the upgrade, and lose all writes since")
	r.identityFlag(cmd)
	r.confirm = a.yesFlag(cmd)
	return a.workCommand(cmd, func(ctx context.Context, f *follower) error {
		err := withAdmin(func(n *admin.Admin) (err error) {
			r.name, err = n.CheckRollback(ctx, data)
			return err
		})
		if err != nil {
			return err
		}
		if data {
			return f.restore(ctx, r)
		}
		result, err := f.follow(ctx, control.Request{Verb: lifecycle.Rollback})
		if err != nil {
			return err
		}
		return f.finishUpgrade(ctx, result)
	})
}
