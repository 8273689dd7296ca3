package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster/backup"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/node/backups"
	"github.com/kubetend/kubetend/internal/node/desired"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/ops"
	"github.com/kubetend/kubetend/internal/node/repair"
)

// The problems of a node's copy of the data.
const (
	CodeDatastoreDamaged problem.Code = "datastore-damaged"
	CodeDatastoreFull    problem.Code = "datastore-full"
)

const (
	// Reading all of the data is expensive, so these intervals limit it.
	readEvery    = 20 * time.Second
	compareEvery = time.Hour
	// suspectAfter is how long a node on SQLite must be unhealthy before its data
	// is read. Unlike etcd, SQLite has no process that exits on damage.
	suspectAfter = 20 * time.Second
)

func (c *checker) datastoreChecks() []upkeep.Check {
	data := &datastoreWatch{checker: c}
	return []upkeep.Check{
		{Name: repair.Datastore, Grace: 5 * time.Second, Window: day, Detect: data.find, Repair: data.repair},
		{Name: "datastore-space", Budget: 10, Detect: c.findFullDatastore, Repair: (&quotaRepair{checker: c}).repair},
		{Name: "clear-secrets", Every: 10 * time.Second, Unhurried: true, Detect: (&backups.ClearText{Keeper: c.Backups}).Find},
	}
}

// datastoreWatch is the check of the node's own copy of the data.
type datastoreWatch struct {
	*checker
	read, compared time.Time
	// of identifies the copy of the data that the results below apply to.
	of string
	// damage is the result of the last check of the files. strays means that the
	// keys differ from those of the other voters.
	damage string
	strays bool
	// good is the last backup that was found intact.
	good backup.Entry
}

func (d *datastoreWatch) find(ctx context.Context) error {
	m, err := d.Inspected(ctx)
	if err != nil || !m.Node.Config.Role.Votes() {
		return err
	}
	evidence := d.look(ctx, m)
	if evidence == "" {
		return nil
	}
	p := &problem.Problem{
		Code: CodeDatastoreDamaged, Severity: problem.Error, Message: "this node's copy of the cluster's data is damaged", Evidence: evidence,
		Remedy: "kubetend replaces it once the other voters are all up and have a quorum; failing that, run 'kubetend recover-quorum' on an undamaged voter",
	}
	if m.Servers() == nil {
		p.Message, p.Remedy = "the only copy of the cluster's data is damaged", d.restoreRemedy()
	}
	return p
}

// look returns the evidence of damage, or "".
func (d *datastoreWatch) look(ctx context.Context, m *member.Member) string {
	if of := fmt.Sprint(m.Node.Cluster.Instance, m.Node.Cluster.Member); of != d.of {
		d.of, d.damage, d.strays = of, "", false
	}
	switch p, _ := errors.AsType[*problem.Problem](m.Driver.CheckData(m.Node, true)); {
	case p != nil && p.Code == distro.CodeDatastoreMissing:
		return p.Message
	case m.Node.Cluster.Learner:
		return "An earlier replacement was given up."
	case d.Status.Unwell():
		if d.readFiles(ctx, m); d.damage != "" {
			return d.damage
		}
	}
	d.damage = ""
	if d.compare(ctx, m); d.strays {
		return "Its keys differ from those on which the other voters agree."
	}
	return ""
}

func (d *datastoreWatch) readFiles(ctx context.Context, m *member.Member) {
	// Ignore the error: a runtime that is down reports no exited containers.
	deaths, _ := m.Driver.Deaths(ctx, m.Node, m.Running())
	output, died := deaths[distro.Datastore]
	if time.Since(d.read) < readEvery || !died && d.damage == "" && (m.HasEtcd() || d.Status.UnwellFor() < suspectAfter) {
		return
	}
	damage, err := m.Driver.Store(m.Node).Damage(ctx)
	if err != nil {
		// The datastore runs again, but may be about to crash. Keep the last result unless it is part of a quorum.
		if m.HasEtcd() && m.InQuorum(ctx) {
			d.damage = ""
		}
		return
	}
	// These messages mean that the files are intact but inconsistent with each other.
	for _, sign := range []string{"raft log corrupted", "failed to recover v3 backend", "has already been bootstrapped", "cannot fetch cluster info"} {
		if damage == "" && strings.Contains(output, sign) {
			damage = output
		}
	}
	// etcd also logs this when another member is the damaged one.
	if damage == "" && strings.Contains(output, "found data inconsistency with peers") && othersAgree(ctx, m) {
		damage = output
	}
	d.read, d.damage = time.Now(), damage
}

func othersAgree(ctx context.Context, m *member.Member) bool {
	d := m.Datastore()
	defer d.Close()
	s := d.Survey(ctx, d.URLs[1:])
	own, _ := d.Own(s, m.Node.Cluster)
	// A failed comparison proves nothing.
	agree, _ := d.OthersAgree(ctx, s, own)
	return s.Agreed && agree
}

func (d *datastoreWatch) compare(ctx context.Context, m *member.Member) {
	every := compareEvery
	// Compare more often, because a corrupt value may be what keeps the API server down.
	if d.Status.UnwellFor() > time.Minute {
		every = time.Minute
	} else if d.Status.Unwell() && !d.strays {
		return
	}
	if !m.HasEtcd() || len(m.Servers()) < 2 || !d.strays && time.Since(d.compared) < every {
		return
	}
	peers := m.Datastore()
	defer peers.Close()
	s := peers.SurveyAll(ctx)
	if own, listed := peers.Own(s, m.Node.Cluster); s.Agreed && listed && own.Up && len(s.Quorum().Down) == 0 {
		// A failed comparison, such as one interrupted by a compaction, proves nothing.
		strays, err := peers.Strays(ctx, s, own)
		if d.strays = strays; err == nil {
			d.compared = time.Now()
		}
	}
}

// newestGood skips damaged backups. It trusts an encrypted backup, which was verified when it was made.
func (d *datastoreWatch) newestGood() (backup.Entry, bool) {
	own, _ := d.Backups.Own(d.Store.Get())
	for _, e := range slices.Backward(own) {
		if e != d.good && !e.Encrypted {
			if _, err := d.Backups.Read(e.Name); err != nil {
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
	m := d.Current()
	if d.findFullDisk(ctx) != nil {
		return "", upkeep.HeldError("the disk is full")
	}
	if d.Store.Get().HostSettings.DataOnOwnDisk && !m.HostSettings().DataOnOwnDisk {
		return "", upkeep.HeldError(m.Driver.Store(m.Node).Folder() + " has had a disk of its own, which is not mounted")
	}
	if m.Servers() == nil {
		done, err = d.restore(ctx)
	} else if obstacle := m.CheckReplaceable(ctx); obstacle != nil {
		return "", upkeep.HeldError(obstacle.Error())
	} else {
		done, err = "replaced the member from its peers, and kept the old data aside", d.Repairs.Ask(ctx, repair.Datastore)
	}
	if err == nil {
		d.damage, d.strays = "", false
	}
	return done, err
}

func (d *datastoreWatch) restore(ctx context.Context) (string, error) {
	st := d.Store.Get()
	e, found := d.newestGood()
	switch {
	case !st.Node.Config.Backup.AutoRestore && !st.Operation.Target.Config.Backup.AutoRestore:
		return "", upkeep.HeldError("a restore loses the later writes, and backup.autoRestore is off")
	case !found || e.Encrypted:
		return "", upkeep.HeldError("the node has no backup that it can open")
	case st.Restore.Name != "":
		return "", repair.ErrBusy
	}
	// A restore loses writes, so check for damage again instead of trusting the last result.
	if d.read = (time.Time{}); d.find(ctx) == nil {
		return "", upkeep.HeldError("the damage is gone")
	}
	file, err := d.Disk.Open(backups.DirOn(d.Disk, st.Node.Config).Path(e.Name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	unpacked, err := ops.Unpack(d.Env, file, nil)
	if err == nil {
		err = ops.IntendRestore(d.Env, unpacked, "", desired.Input{Config: st.Node.Asked, FromFile: st.Node.FromFile})
	}
	d.Status.RequestJob()
	return fmt.Sprintf("began to restore %s, which is %s old", e.Name, time.Since(e.Created).Round(time.Second)), err
}
