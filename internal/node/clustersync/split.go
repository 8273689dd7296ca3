package clustersync

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

const splitRound = 10 * time.Second

// watchForSplit detects a split brain: it checks whether the voters from
// before the last recovery still form a cluster. It runs until ctx is done.
func watchForSplit(ctx context.Context, deps *member.Deps) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if st := deps.Store.Get(); st.Node.Stage != state.Member || st.Operation.Name != "" || !st.Cluster.Belongs() {
			return
		}
		m := deps.Current()
		switch split, stop := findSplit(ctx, m); {
		case ctx.Err() != nil:
		case split == nil:
			deps.Status.Note(status.AboutSplit, nil)
		case stop:
			deps.Status.NoteError(status.AboutSplit, m.Remember(func(membership *state.Membership) { membership.Removed = split }))
			deps.Status.RequestJob()
		default:
			if !deps.Status.Noted(status.AboutSplit) {
				deps.Status.Warn(split.Message)
			}
			deps.Status.Note(status.AboutSplit, problem.List{*split})
		}
	}, splitRound)
}

func findSplit(ctx context.Context, m *member.Member) (split *problem.Problem, stop bool) {
	strangers := m.Node.Cluster.Strangers()
	if len(strangers) == 0 || !m.HasEtcd() {
		return nil, false
	}
	d := m.Datastore()
	defer d.Close()
	rival := d.Survey(ctx, strangers)
	if !rival.Agreed {
		return nil, false
	}
	return cluster.JudgeSplit(m.Node.Cluster, d.SurveyAll(ctx), rival)
}
