package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeNoRollback refuses a rollback when there is nothing to roll back to.
const CodeNoRollback problem.Code = "nothing-to-roll-back"

// CheckRollback fails if the last upgrade cannot be rolled back. With data set, the rollback
// also restores the data, and CheckRollback names the backup from before the upgrade.
func (a *Admin) CheckRollback(ctx context.Context, data bool) (backup string, err error) {
	st := a.Store.Get()
	st.Upgrade = st.Upgrade.Made(st.Node.Parts())
	switch j := st.Upgrade; {
	case j.From == "":
		return "", noRollback("this node has no upgrade to take back")
	case !data && a.OneWay(st) && a.Current().Situation(ctx).OneWay(j.From, j.To):
		return "", &problem.Problem{
			Code: upgrade.CodePath, Severity: problem.Error,
			Message: fmt.Sprintf("%s cannot run on the data of %s", j.From, j.To), Remedy: "'kubetend rollback --data' also restores the backup from before the upgrade",
		}
	case !data:
		return "", nil
	case j.Backup == "":
		return "", noRollback("this node made no backup for its last upgrade")
	default:
		// A restore stops the other control planes, but the workers stay in the cluster.
		s := a.Current().Situation(ctx)
		workers := slices.DeleteFunc(s.Ahead(j.From), func(name string) bool { return s.View.Servers[name] != state.Server{} })
		if len(workers) > 0 {
			return "", &problem.Problem{
				Code: cluster.CodeSkew, Severity: problem.Error,
				Message: fmt.Sprintf("these workers would be ahead of %s: %v", j.From, workers), Remedy: "run 'kubetend rollback' on them first",
			}
		}
		return j.Backup, nil
	}
}

func noRollback(message string) error {
	return &problem.Problem{Code: CodeNoRollback, Severity: problem.Error, Message: message, Remedy: "to go back to earlier data, use 'kubetend backup restore'"}
}

// CheckUpgrade fails if the cluster's state does not allow this node to upgrade to a version now.
func (a *Admin) CheckUpgrade(ctx context.Context, version string, bundles []string, stageOnly bool) error {
	m, err := a.InCluster(false)
	if err != nil {
		return err
	}
	j := a.Store.Get().Upgrade
	underWay := j.Goal() == version && j.Phase == state.Upgrading
	route, err := a.FindRoute(m.Node.Parts(), version, bundles...)
	if err != nil || stageOnly || underWay || version == m.Node.Config.Version {
		return err
	}
	s := m.Situation(ctx)
	// A node that holds the disruption lock is expected to be down, and this node will wait for it.
	if unhealthy := s.CheckHealth(); unhealthy != nil && s.View.Lock.Holder == "" {
		return unhealthy
	}
	if skew := s.CheckSkew(route[0].Version); skew != nil {
		return skew
	}
	return nil
}

// SetTarget sets the cluster's target version, which every node follows unless its config names a version.
func (a *Admin) SetTarget(ctx context.Context, version string, bundles []string) (cluster.Target, error) {
	target := cluster.Target{Version: version, Serial: token.NewID()}
	if route, _ := a.FindRoute(a.Store.Get().Node.Parts(), version, bundles...); len(route) > 1 {
		target.Via = strings.Join(route[:len(route)-1].Versions(), " ")
	}
	_, api, err := a.writer(ctx)
	if err == nil {
		_, err = cluster.Update(ctx, api, func(r *cluster.Record) error { r.Target = target; return nil })
	}
	return target, err
}
