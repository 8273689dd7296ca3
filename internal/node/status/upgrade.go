package status

import (
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/upgrade"
	"github.com/kubetend/kubetend/internal/state"
)

// SetObstacle says what the node's upgrade waits for. Nil means nothing.
func (b *Board) SetObstacle(obstacle *problem.Problem) { b.locked(func() { b.obstacle = obstacle }) }

// Progress returns the progress of the node's last upgrade.
func (b *Board) Progress(st state.State) cluster.Progress {
	p := ProgressOf(st)
	if obstacle := b.upgradeObstacle(st); obstacle != nil {
		if p.State, p.Detail = state.Waiting, obstacle.Message; obstacle.Code == upgrade.CodeHalted {
			p.State = state.Halted
		}
	}
	return p
}

// ProgressOf is the part of Progress that is stored.
func ProgressOf(st state.State) cluster.Progress {
	j := st.Upgrade
	p := upgrade.Progress(j)
	p.Detail, p.Followed = string(st.Operation.Stage), st.Cluster.Followed
	// Other nodes must not wait for a backup while this node's maintenance window is closed.
	shut := j.Windowed && !st.Node.Config.Upgrade.Window.Opens(time.Now()).IsZero()
	p.BackupDue = st.Node.Config.Role.Votes() && j.LacksBackup() && !shut && st.Node.Config.Version != j.To
	if j.Cause != nil {
		p.Detail = fmt.Sprintf("%.200s", j.Cause[0].Message)
	}
	return p
}

func (b *Board) upgradeObstacle(st state.State) (obstacle *problem.Problem) {
	if st.Upgrade.Phase == state.Upgrading && st.Upgrade.Ready() && st.Operation.Stage == "" {
		b.locked(func() { obstacle = b.obstacle })
	}
	return obstacle
}

// UpgradeProblems lists what the upgrade waits for, or why it has been given up.
func (b *Board) UpgradeProblems(st state.State) problem.List {
	if obstacle := b.upgradeObstacle(st); obstacle != nil {
		return problem.List{*obstacle}
	}
	return upgrade.Problems(st.Upgrade)
}
