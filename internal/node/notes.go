package node

import (
	"slices"
	"time"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/etcd"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/state"
)

// topic is what a note is about. A new note replaces the last of its topic.
type topic int

// The topics, in the order in which they are shown. From aboutQuorum on they are
// about one cluster.
const (
	aboutConfig topic = iota
	aboutHost
	aboutBackups
	aboutCopies
	aboutQuorum
	aboutSplit
	aboutVersion
	aboutMetadata
	aboutRoutes
	aboutDuties
	topics
)

// longWait is how long a step waits before status shows the reason as a problem.
const longWait = 10 * time.Second

func (n *Node) note(about topic, problems problem.List) {
	n.locked(func() { n.notes[about] = problems })
}

func (n *Node) noteError(about topic, err error) {
	var problems problem.List
	if err != nil {
		problems = problem.From(err, CodeDutyFailed, "kubetend keeps trying")
	}
	n.note(about, problems)
}

func (n *Node) noted(about topic) (has bool) {
	n.locked(func() { has = n.notes[about] != nil })
	return has
}

// forgetCluster drops the notes about a cluster that the node is no longer in.
func (n *Node) forgetCluster() {
	n.locked(func() {
		clear(n.notes[aboutQuorum:])
		n.pods = podnet.Network{}
	})
}

// Problems lists what a step has long been waiting for, and as warnings what is
// amiss without keeping the node from working.
func (n *Node) Problems() problem.List {
	st := n.store.Get()
	upgrade, addons := n.upgradeProblems(st), n.Addons().Problems()
	n.mu.Lock()
	defer n.mu.Unlock()
	list := slices.Concat(upgrade, slices.Concat(n.notes[:]...), overdue(n.backupDue), addons, maintenance(st),
		kubernetesSupport(st, time.Now()), n.outlook.problems(st))
	for i := range list {
		list[i].Severity = problem.Warning
	}
	found := n.keeper.Problems()
	for i := range found {
		// An error is what keeps the node from being ready.
		if n.unwellSince.IsZero() {
			found[i].Severity = problem.Warning
		}
	}
	list = slices.Concat(found, list)
	if time.Since(n.waitingSince) > longWait {
		return slices.Concat(n.waiting, list)
	}
	return list
}

func (n *Node) warn(message string)   { n.publish(event.Event{Type: event.Warning, Message: message}) }
func (n *Node) notice(message string) { n.publish(event.Event{Type: event.Notice, Message: message}) }

// post puts the roster where status finds it.
func (w *work) post(view cluster.View, survey *etcd.Survey, seen bool) {
	if !seen && survey == nil {
		return
	}
	roster := cluster.NewRoster(view, survey)
	roster.Epoch = w.site.Cluster.Epoch
	w.locked(func() { w.roster, w.rosterOf = &roster, w.site.Cluster.Instance })
	w.note(aboutQuorum, roster.Problems())
}

// Roster returns the cluster as it was last seen, or nil.
func (n *Node) Roster() *cluster.Roster {
	st := n.store.Get()
	n.mu.Lock()
	defer n.mu.Unlock()
	if st.Node.Stage != state.Member || n.rosterOf != st.Cluster.Instance || !st.Cluster.Belongs() {
		return nil
	}
	return n.roster
}
