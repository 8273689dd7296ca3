package node

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of backups.
const (
	CodeBackupFailed  problem.Code = "backup-failed"
	CodeBackupOverdue problem.Code = "backup-overdue"
	CodeBackupCopy    problem.Code = "backup-not-copied"
)

const (
	// A timer set for the next backup would miss a change of the clock or the config.
	scheduleRound = 2 * time.Second
	backupRetry   = time.Minute
	// backupGrace is how late a backup may be before it is overdue.
	backupGrace = 15 * time.Minute
)

// chore is work that is done once for each input, and tried again if it fails.
type chore struct {
	input   string
	retryAt time.Time
}

// try reports whether it has called do, and how that ended.
func (c *chore) try(input string, do func() error) (tried bool, err error) {
	if input == c.input && (c.retryAt.IsZero() || time.Now().Before(c.retryAt)) {
		return false, nil
	}
	if *c, err = (chore{input: input}), do(); err != nil {
		c.retryAt = time.Now().Add(backupRetry)
	}
	return true, err
}

// KeepBackups follows the schedule, and copies backups off the host, until ctx is done.
func (n *Node) KeepBackups(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	// A slow upload must not hold up the next backup.
	for _, round := range []func(context.Context, *chore){n.backUpIfDue, n.copyNewBackups} {
		var c chore
		wg.Go(func() { wait.UntilWithContext(ctx, func(ctx context.Context) { round(ctx, &c) }, scheduleRound) })
	}
}

// ownBackups reports false for a node that makes none.
func (n *Node) ownBackups(st state.State) (backup.Entries, bool) {
	if _, err := n.member(true); err != nil {
		return nil, false
	}
	// A folder that cannot be read fails the next backup, which says so.
	all, _ := ShelfOf(st.Node.Config).List()
	return all.Of(st.Node.Config.Name, st.Cluster.ID), true
}

func (n *Node) backUpIfDue(ctx context.Context, c *chore) {
	st := n.store.Get()
	var due time.Time
	if own, makes := n.ownBackups(st); makes {
		// A cluster gets its first at once.
		if due = st.Node.Config.Backup.Due(lastScheduled(own, st)); len(own) == 0 && !due.IsZero() {
			due = time.Now()
			n.locked(func() {
				if !n.backupDue.IsZero() && n.backupDue.Before(due) {
					due = n.backupDue
				}
			})
		}
	}
	n.locked(func() { n.backupDue = due })
	if due.IsZero() || time.Now().Before(due) {
		n.note(aboutBackups, nil)
	} else if st.Operation.Name == "" && (n.broughtUp() || st.Stopped) {
		n.scheduling.Lock()
		defer n.scheduling.Unlock()
		tried, err := c.try(fmt.Sprint(due, st.Node.Config.Digest()), func() error {
			// The job that has founded the cluster may just have made it.
			if own, _ := n.ownBackups(st); len(own) > 0 && time.Now().Before(st.Node.Config.Backup.Due(lastScheduled(own, st))) {
				return nil
			}
			_, err := n.CreateBackup(ctx, backup.Scheduled)
			return err
		})
		n.noteChore(ctx, aboutBackups, tried, err, CodeBackupFailed, "remove the cause; 'kubetend backup create' tries one at once")
	}
}

func (n *Node) copyNewBackups(ctx context.Context, c *chore) {
	st := n.store.Get()
	own, makes := n.ownBackups(st)
	if !makes {
		*c = chore{}
		n.note(aboutCopies, nil)
		return
	}
	tried, err := c.try(fmt.Sprint(own, st.Node.Config.Digest()), func() error { return n.CopyBackups(ctx) })
	n.noteChore(ctx, aboutCopies, tried, err, CodeBackupCopy, "check backup.s3 and the way to its server; kubetend keeps trying")
}

func (n *Node) noteChore(ctx context.Context, about topic, tried bool, err error, code problem.Code, remedy string) {
	switch {
	case !tried || ctx.Err() != nil:
	case err == nil:
		n.note(about, nil)
	default:
		if !n.noted(about) {
			n.warn(err.Error())
		}
		n.note(about, problem.List{{Code: code, Message: err.Error(), Remedy: remedy}})
	}
}

// lastScheduled passes over times in the future, which a clock that was set back leaves.
func lastScheduled(own backup.Entries, st state.State) time.Time {
	last := time.Unix(0, 0)
	times := []time.Time{st.Node.Since}
	for _, e := range own {
		if e.Reason == backup.Scheduled {
			times = append(times, e.Created)
		}
	}
	for _, t := range times {
		if t.After(last) && !t.After(time.Now()) {
			last = t
		}
	}
	return last
}

func overdue(due time.Time) problem.List {
	if due.IsZero() || time.Since(due) < backupGrace {
		return nil
	}
	return problem.List{{
		Code: CodeBackupOverdue, Message: "a backup has been due since " + due.Format(time.RFC3339),
		Remedy: "one is made once the node is ready; 'kubetend backup create' shows what is in the way",
	}}
}
