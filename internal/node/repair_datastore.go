package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/operation"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/state"
)

// The problems of a node's copy of the data.
const (
	CodeDatastoreDamaged problem.Code = "datastore-damaged"
	CodeDatastoreFull    problem.Code = "datastore-full"
)

const (
	// Reading all of the data is dear, so it is done only so often.
	readEvery    = 20 * time.Second
	compareEvery = time.Hour
	// suspectAfter is how long SQLite, which never exits, may leave a node unwell before it is read.
	suspectAfter = 20 * time.Second
)

// datastoreWatch is the check of the node's own copy of the data.
type datastoreWatch struct {
	*Node
	read, compared time.Time
	// of is the copy that the verdicts are about.
	of string
	// damage is the last verdict on the files, and strays that on the keys.
	damage string
	strays bool
	// good is the last backup that was found sound.
	good backup.Entry
}

func (d *datastoreWatch) find(ctx context.Context) error {
	w, err := d.inspected(ctx)
	if err != nil || !w.site.Config.Role.Votes() {
		return err
	}
	evidence := d.look(ctx, w)
	if evidence == "" {
		return nil
	}
	p := &problem.Problem{
		Code: CodeDatastoreDamaged, Severity: problem.Error, Message: "this node's copy of the cluster's data is damaged", Evidence: evidence,
		Remedy: "kubetend replaces it once the other voters are all up and have a quorum; failing that, run 'kubetend recover-quorum' on one that is sound",
	}
	if w.servers() == nil {
		p.Message, p.Remedy = "the only copy of the cluster's data is damaged", d.restoreRemedy()
	}
	return p
}

// look returns the evidence of damage, or "".
func (d *datastoreWatch) look(ctx context.Context, w *work) string {
	if of := fmt.Sprint(w.site.Cluster.Instance, w.site.Cluster.Member); of != d.of {
		d.of, d.damage, d.strays = of, "", false
	}
	switch p, _ := errors.AsType[*problem.Problem](w.driver.CheckData(w.site, true)); {
	case p != nil && p.Code == distro.CodeDatastoreMissing:
		return p.Message
	case w.site.Cluster.Learner:
		return "An earlier replacement was given up."
	case d.unwell():
		if d.readFiles(ctx, w); d.damage != "" {
			return d.damage
		}
	}
	d.damage = ""
	if d.compare(ctx, w); d.strays {
		return "Its keys differ from those on which the other voters agree."
	}
	return ""
}

func (d *datastoreWatch) readFiles(ctx context.Context, w *work) {
	// A runtime that is down knows of none.
	deaths, _ := w.driver.Deaths(ctx, w.site, w.running())
	output, died := deaths[distro.Datastore]
	if time.Since(d.read) < readEvery || !died && d.damage == "" && (w.hasMember() || d.unwellFor() < suspectAfter) {
		return
	}
	damage, err := w.driver.Store(w.site).Damage(ctx)
	if err != nil {
		// It runs again, perhaps only to die. The last verdict stands unless it serves.
		if w.hasMember() && w.memberAnswers(ctx) {
			d.damage = ""
		}
		return
	}
	// These are sound files that do not belong together.
	for _, sign := range []string{"raft log corrupted", "failed to recover v3 backend", "has already been bootstrapped", "cannot fetch cluster info"} {
		if damage == "" && strings.Contains(output, sign) {
			damage = output
		}
	}
	// etcd says this too if the damage is another member's.
	if damage == "" && strings.Contains(output, "found data inconsistency with peers") && w.othersAgree(ctx) {
		damage = output
	}
	d.read, d.damage = time.Now(), damage
}

func (w *work) othersAgree(ctx context.Context) bool {
	d := w.datastore()
	defer d.Close()
	s := d.Survey(ctx, d.urls[1:])
	own, _ := d.own(s, w.site.Cluster)
	// A comparison that fails shows nothing.
	agree, _ := d.OthersAgree(ctx, s, own)
	return s.Agreed && agree
}

func (d *datastoreWatch) compare(ctx context.Context, w *work) {
	every := compareEvery
	// A wrong value may be what keeps the API server down.
	if d.unwellFor() > time.Minute {
		every = time.Minute
	} else if d.unwell() && !d.strays {
		return
	}
	if !w.hasMember() || len(w.servers()) < 2 || !d.strays && time.Since(d.compared) < every {
		return
	}
	peers := w.datastore()
	defer peers.Close()
	s := peers.survey(ctx)
	if own, listed := peers.own(s, w.site.Cluster); s.Agreed && listed && own.Up && len(s.Quorum().Down) == 0 {
		// A comparison that fails, as when a compaction cuts in, shows nothing.
		strays, err := peers.Strays(ctx, s, own)
		if d.strays = strays; err == nil {
			d.compared = time.Now()
		}
	}
}

// newestGood passes over backups that are damaged. An encrypted one was checked when it was made.
func (d *datastoreWatch) newestGood() (backup.Entry, bool) {
	own, _ := d.ownBackups(d.store.Get())
	for _, e := range slices.Backward(own) {
		if e != d.good && !e.Encrypted {
			if _, err := d.readBackup(e.Name); err != nil {
				continue
			}
		}
		d.good = e
		return e, true
	}
	return backup.Entry{}, false
}

func (d *datastoreWatch) restoreRemedy() string {
	e, found := d.newestGood()
	if !found {
		return "this host has no good backup; bring one, and run 'kubetend backup restore FILE'"
	}
	return fmt.Sprintf("run 'kubetend backup restore %s'; that is the newest good backup, and is %s old", e.Name, time.Since(e.Created).Round(time.Second))
}

func (d *datastoreWatch) repair(ctx context.Context) (done string, err error) {
	w := d.current()
	if d.findFullDisk(ctx) != nil {
		return "", upkeep.HeldError("the disk is full")
	}
	if d.store.Get().Fitted.DataApart && !w.fit().DataApart {
		return "", upkeep.HeldError(w.driver.Store(w.site).Folder() + " has had a disk of its own, which is not mounted")
	}
	if w.servers() == nil {
		done, err = d.restore(ctx)
	} else if obstacle := w.checkReplaceable(ctx, quiet); obstacle != nil {
		return "", upkeep.HeldError(obstacle.Error())
	} else {
		done, err = "replaced the member from its peers, and kept the old data aside", d.askForRepair(ctx, checkDatastore)
	}
	if err == nil {
		d.damage, d.strays = "", false
	}
	return done, err
}

func (d *datastoreWatch) restore(ctx context.Context) (string, error) {
	st := d.store.Get()
	e, found := d.newestGood()
	switch {
	case !st.Node.Config.Backup.AutoRestore && !st.Operation.Target.Config.Backup.AutoRestore:
		return "", upkeep.HeldError("a restore loses the later writes, and backup.autoRestore is off")
	case !found || e.Encrypted:
		return "", upkeep.HeldError("the node has no backup that it can open")
	case st.Restore.Name != "":
		return "", errBusy
	}
	// This drops writes, so it goes by no earlier verdict.
	if d.read = (time.Time{}); d.find(ctx) == nil {
		return "", upkeep.HeldError("the damage is gone")
	}
	file, err := os.Open(ShelfOf(st.Node.Config).Path(e.Name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	unpacked, err := d.Unpack(file, nil)
	if err == nil {
		err = d.IntendRestore(unpacked, "", Input{Config: st.Node.Asked, FromFile: st.Node.FromFile})
	}
	d.changed()
	return fmt.Sprintf("began to restore %s, which is %s old", e.Name, time.Since(e.Created).Round(time.Second)), err
}

// checkReplaceable makes sure that the others hold all that this node does.
func (w *work) checkReplaceable(ctx context.Context, _ operation.Progress) error {
	d := w.datastore()
	defer d.Close()
	m := w.site.Cluster
	s := d.Survey(ctx, d.urls[1:])
	if verdict := cluster.JudgeByDatastore(m, s); verdict != nil {
		return verdict
	}
	own, _ := s.Find(func(e etcd.Member) bool { return e.Name == w.site.Config.Name })
	others := s.Quorum()
	if own.ID != 0 {
		others = others.Without(own)
	}
	if !s.Agreed || len(others.Down) > 0 || others.Up() < s.Quorum().Needed() {
		return fmt.Errorf("the other voters cannot do without this one: %s", s.Quorum())
	}
	return nil
}

func (w *work) setAsideMember(context.Context, operation.Progress) error {
	if err := w.remember(func(m *state.Membership) { m.Member, m.Learner = 0, true }); err != nil {
		return err
	}
	w.notice("the member's old data is kept in " + w.asideDir())
	return distro.SetAside([]string{w.driver.Datastore(w.site).MemberDir()}, w.asideDir())
}

func (n *Node) findFullDatastore(ctx context.Context) error {
	if w := n.current(); !w.hasMember() || !w.driver.Datastore(w.site).Full(ctx) {
		return nil
	}
	return &problem.Problem{
		Code: CodeDatastoreFull, Severity: problem.Error, Message: "etcd has reached its quota, and takes no writes",
		Remedy: "kubetend frees what is history; if the objects themselves fill it, delete some, and then raise quota-backend-bytes in components.etcd.args",
	}
}

// reclaimSpace is left to the leader's node. The turn would do as well, but cannot be written.
func (n *Node) reclaimSpace(ctx context.Context) (string, error) {
	w := n.current()
	d := w.datastore()
	defer d.Close()
	s := d.survey(ctx)
	if !s.Agreed || !s.Leads(w.site.Cluster.Member) {
		return "", upkeep.HeldError("it is for the node of etcd's leader to make")
	}
	size, err := d.Reclaim(ctx, s)
	return fmt.Sprintf("compacted, defragmented each member in turn to %d MiB, and lifted the alarm", size>>20), err
}
