package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/terminal"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/node/admin"
)

// rollout is the result of an upgrade of the cluster.
type rollout struct {
	Changed bool          `json:"changed"`
	Version string        `json:"version"`
	Nodes   []rolloutNode `json:"nodes"`
}

type rolloutNode struct {
	Name    string           `json:"name"`
	Version string           `json:"version"`
	Upgrade cluster.Progress `json:"upgrade,omitzero"`
}

func (f *follower) upgradeCluster(ctx context.Context, request control.Request) error {
	if request.Stage = true; request.Bundles != nil {
		result, err := f.daemon.Follow(ctx, request, f.steps.Show)
		if f.steps.Close(); err != nil || result.Problems != nil {
			return cmp.Or(err, error(result.Problems))
		}
	}
	return withAdmin(func(n *admin.Admin) error {
		before, err := n.Look(ctx)
		if err != nil {
			return err
		}
		target, err := n.SetTarget(ctx, request.Version, request.Bundles)
		if err != nil {
			return err
		}
		view := before
		if !f.noWait {
			if view, err = f.followRollout(ctx, n, target); err != nil {
				return err
			}
		}
		return f.printRollout(before, view, target)
	})
}

func (f *follower) followRollout(ctx context.Context, n *admin.Admin, target cluster.Target) (view cluster.View, err error) {
	shown := map[string]string{}
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		latest, err := n.Look(ctx)
		if err != nil {
			// A lone API server is away for a part of its upgrade.
			f.steps.Waiting(err.Error())
			return false, ctx.Err()
		}
		view = latest
		if view.Target != target {
			return false, errors.New("the cluster has been given another target version")
		}
		for _, member := range view.Nodes {
			if text := nodeProgress(member, target); text != shown[member.Name] {
				shown[member.Name] = text
				f.steps.Waiting(terminal.Plain(member.Name + ": " + text))
			}
		}
		return rolledOut(view), nil
	})
	f.steps.Close()
	return view, err
}

func nodeProgress(n cluster.Node, target cluster.Target) string {
	switch {
	case n.Upgrade.Followed != target.Serial:
		return "has not answered yet"
	case n.Upgrade.Target() == target.Version || !n.Upgrade.State.Final():
		return progressText(n.Upgrade)
	case n.Version == target.Version:
		return "is on " + n.Version
	default:
		return "stays on " + n.Version + ": its config names a version, or it has no upgrade path to the target"
	}
}

// rolledOut reports whether nothing more will happen. The add-ons come last, once all nodes have moved.
func rolledOut(v cluster.View) bool {
	some := func(fits func(cluster.Node) bool) bool { return slices.ContainsFunc(v.Nodes, fits) }
	if v.Lock.Holder != "" || some(func(n cluster.Node) bool { return n.Upgrade.Followed != v.Target.Serial || !n.Upgrade.State.Final() }) {
		return false
	}
	return v.Addons == v.Target.Version || some(func(n cluster.Node) bool { return n.Version != v.Target.Version || n.Upgrade.State.Abortive() })
}

func (f *follower) printRollout(before, view cluster.View, target cluster.Target) error {
	r := rollout{Changed: before.Target.Version != target.Version, Version: target.Version}
	var failures problem.List
	for _, n := range view.Nodes {
		was, _ := before.Node(n.Name)
		r.Nodes, r.Changed = append(r.Nodes, rolloutNode{n.Name, n.Version, n.Upgrade}), r.Changed || was.Version != n.Version
		if p := n.Upgrade; p.Followed == target.Serial && p.Target() == target.Version && p.State.Abortive() {
			failures = append(failures, problem.Problem{
				Code: upgrade.CodeFailed, Severity: problem.Error, Message: n.Name + ": " + progressText(p),
				Remedy: "see 'kubetend status' there, remove the cause, and run this again",
			})
		}
	}
	err := f.print(r, func(w io.Writer) {
		fmt.Fprintln(w, "NAME\tVERSION\tUPGRADE")
		for _, n := range view.Nodes {
			fmt.Fprintf(w, "%s\t%s\t%s\n", n.Name, n.Version, nodeProgress(n, target))
		}
	})
	if failures != nil {
		return failures
	}
	return err
}
