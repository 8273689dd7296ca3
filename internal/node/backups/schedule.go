package backups

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/node/status"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of backups.
const (
	CodeBackupFailed  problem.Code = "backup-failed"
	CodeBackupOverdue problem.Code = "backup-overdue"
	CodeBackupCopy    problem.Code = "backup-not-copied"
)

const (
	// Poll, because a timer set for the next backup would miss a change of the clock or the config.
	scheduleRound = 2 * time.Second
	backupRetry   = time.Minute
	// backupGrace is how late a backup may be before it is overdue.
	backupGrace = 15 * time.Minute
)

// task is work that is done once for each input, and retried if it fails.
type task struct {
	input   string
	retryAt time.Time
}

// try reports whether it has called do, and how that ended.
func (c *task) try(input string, do func() error) (tried bool, err error) {
	if input == c.input && (c.retryAt.IsZero() || time.Now().Before(c.retryAt)) {
		return false, nil
	}
	if *c, err = (task{input: input}), do(); err != nil {
		c.retryAt = time.Now().Add(backupRetry)
	}
	return true, err
}

// Run follows the schedule, and copies backups off the host, until ctx is done.
func (k *Keeper) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	// A slow upload must not hold up the next backup.
	for _, round := range []func(context.Context, *task){k.backUpIfDue, k.copyNewBackups} {
		var c task
		wg.Go(func() { wait.UntilWithContext(ctx, func(ctx context.Context) { round(ctx, &c) }, scheduleRound) })
	}
}

// MakeIfDue makes the scheduled backup now, if it is time for one.
func (k *Keeper) MakeIfDue(ctx context.Context) { k.backUpIfDue(ctx, new(task)) }

// Due returns when the next backup is due, or the zero time.
func (k *Keeper) Due() (due time.Time) {
	k.locked(func() { due = k.due })
	return due
}

func (k *Keeper) backUpIfDue(ctx context.Context, c *task) {
	st := k.Store.Get()
	var due time.Time
	if own, makes := k.Own(st); makes {
		// A new cluster gets its first backup at once.
		if due = st.Node.Config.Backup.Due(lastScheduled(own, st)); len(own) == 0 && !due.IsZero() {
			due = time.Now()
			k.locked(func() {
				if !k.due.IsZero() && k.due.Before(due) {
					due = k.due
				}
			})
		}
	}
	k.locked(func() { k.due = due })
	if due.IsZero() || time.Now().Before(due) {
		k.Status.Note(status.AboutBackups, nil)
	} else if st.Operation.Name == "" && (k.Status.BroughtUp() || st.Stopped) {
		if k.scheduling.Acquire(ctx, 1) != nil {
			return
		}
		defer k.scheduling.Release(1)
		tried, err := c.try(fmt.Sprint(due, st.Node.Config.Digest()), func() error {
			// The job that founded the cluster may have just made this backup.
			if own, _ := k.Own(st); len(own) > 0 && time.Now().Before(st.Node.Config.Backup.Due(lastScheduled(own, st))) {
				return nil
			}
			_, err := k.Create(ctx, backup.Scheduled)
			return err
		})
		k.noteTask(ctx, status.AboutBackups, tried, err, CodeBackupFailed, "remove the cause; 'kubetend backup create' retries at once")
	}
}

func (k *Keeper) copyNewBackups(ctx context.Context, c *task) {
	st := k.Store.Get()
	own, makes := k.Own(st)
	if !makes {
		*c = task{}
		k.Status.Note(status.AboutCopies, nil)
		return
	}
	tried, err := c.try(fmt.Sprint(own, st.Node.Config.Digest()), func() error { return k.Copy(ctx) })
	k.noteTask(ctx, status.AboutCopies, tried, err, CodeBackupCopy, "check backup.s3 and the connection to its server; kubetend keeps trying")
}

func (k *Keeper) noteTask(ctx context.Context, about status.Topic, tried bool, err error, code problem.Code, remedy string) {
	switch {
	case !tried || ctx.Err() != nil:
	case err == nil:
		k.Status.Note(about, nil)
	default:
		if !k.Status.Noted(about) {
			k.Status.Warn(err.Error())
		}
		k.Status.Note(about, problem.List{{Code: code, Message: err.Error(), Remedy: remedy}})
	}
}

// lastScheduled ignores times in the future, which appear when the clock is set back.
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

// Overdue returns a problem if a backup is more than backupGrace late.
func Overdue(due time.Time) problem.List {
	if due.IsZero() || time.Since(due) < backupGrace {
		return nil
	}
	return problem.List{{
		Code: CodeBackupOverdue, Message: "a backup has been due since " + due.Format(time.RFC3339),
		Remedy: "a backup is made once the node is ready; 'kubetend backup create' shows what prevents it",
	}}
}
