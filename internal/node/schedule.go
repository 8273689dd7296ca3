package node

import (
	"context"
	"fmt"
	"time"

	"github.com/kubetend/kubetend/internal/backup"
	"github.com/kubetend/kubetend/internal/problem"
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

// keeper makes the scheduled backups, and copies all backups off the host.
type keeper struct {
	*Node
	making, copying chore
}

// KeepBackups follows the schedule until ctx is done.
func (n *Node) KeepBackups(ctx context.Context) {
	k := keeper{Node: n}
	for tick := time.Tick(scheduleRound); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			k.round(ctx)
		}
	}
}

func (k *keeper) round(ctx context.Context) {
	st := k.store.Get()
	cfg := st.Node.Config
	if _, err := k.member(true); err != nil {
		k.locked(func() { k.backupDue, k.notes[aboutBackups], k.notes[aboutCopies] = time.Time{}, nil, nil })
		k.making, k.copying = chore{}, chore{}
		return
	}
	// A folder that cannot be read fails the backup, which says so.
	all, _ := ShelfOf(cfg).List()
	own := all.Of(cfg.Name, st.Cluster.ID)
	due := cfg.Backup.Due(lastScheduled(own, st))
	k.locked(func() { k.backupDue = due })

	if due.IsZero() || time.Now().Before(due) {
		k.note(aboutBackups, nil)
	} else if st.Operation.Name == "" && (k.broughtUp() || st.Stopped) {
		tried, err := k.making.try(fmt.Sprint(due, cfg.Digest()), func() error {
			_, err := k.CreateBackup(ctx, backup.Scheduled)
			return err
		})
		k.noteChore(ctx, aboutBackups, tried, err, CodeBackupFailed, "remove the cause; 'kubetend backup create' tries one at once")
	}
	tried, err := k.copying.try(fmt.Sprint(own, cfg.Digest()), func() error { return k.CopyBackups(ctx) })
	k.noteChore(ctx, aboutCopies, tried, err, CodeBackupCopy, "check backup.s3 and the way to its server; kubetend keeps trying")
}

func (k *keeper) noteChore(ctx context.Context, about topic, tried bool, err error, code problem.Code, remedy string) {
	switch {
	case !tried || ctx.Err() != nil:
	case err == nil:
		k.note(about, nil)
	default:
		if !k.noted(about) {
			k.warn(err.Error())
		}
		k.note(about, problem.List{{Code: code, Message: err.Error(), Remedy: remedy}})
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
