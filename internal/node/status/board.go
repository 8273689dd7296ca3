// Package status collects what the parts of a node report, for the status command to read.
package status

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/state"
)

// CodeDutyFailed is the problem of something that a controller could not do.
const CodeDutyFailed problem.Code = "cluster-duty-failed"

// Topic is what a note is about. A new note replaces the last of its topic.
type Topic int

// The topics, in the order in which they are shown. From AboutQuorum on they are about one cluster.
const (
	AboutConfig Topic = iota
	AboutHost
	AboutBackups
	AboutCopies
	AboutQuorum
	AboutSplit
	AboutVersion
	AboutMetadata
	AboutRoutes
	AboutDuties
	topics
)

// longWait is how long a step waits before status shows the reason as a problem.
const longWait = 10 * time.Second

// Board holds the node's reported status. It is safe for concurrent use.
type Board struct {
	// Publish records an event.
	Publish func(event.Event)
	// RequestJob signals that the node's desired state has changed for a reason
	// other than its config. It does not block.
	RequestJob func()

	health  healthRecord
	suspect atomic.Bool

	mu           sync.Mutex
	notes        [topics]problem.List
	members      *cluster.MemberStatus
	nodes        []cluster.Node
	membersOf    string // the node instance that members applies to
	waiting      problem.List
	waitingSince time.Time
	obstacle     *problem.Problem // what an upgrade waits for
}

// New returns the board of a node that is not known to be ready. Either function may be nil.
func New(publish func(event.Event), requestJob func()) *Board {
	b := &Board{Publish: func(event.Event) {}, RequestJob: func() {}}
	if publish != nil {
		b.Publish = publish
	}
	if requestJob != nil {
		b.RequestJob = requestJob
	}
	b.health.unwellSince, b.health.probing, b.health.workloadChanged = time.Now(), semaphore.NewWeighted(1), make(chan struct{})
	return b
}

func (b *Board) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

// Warn publishes a warning.
func (b *Board) Warn(message string) { b.Publish(event.Event{Type: event.Warning, Message: message}) }

// Notice publishes what an operator may want to know.
func (b *Board) Notice(message string) { b.Publish(event.Event{Type: event.Notice, Message: message}) }

// Note replaces the problems of a topic.
func (b *Board) Note(about Topic, problems problem.List) {
	b.locked(func() { b.notes[about] = problems })
}

// NoteError is Note for the result of work that is tried again by itself.
func (b *Board) NoteError(about Topic, err error) {
	var problems problem.List
	if err != nil {
		problems = problem.From(err, CodeDutyFailed, "kubetend keeps trying")
	}
	b.Note(about, problems)
}

// Noted reports whether a topic has problems.
func (b *Board) Noted(about Topic) (has bool) {
	b.locked(func() { has = b.notes[about] != nil })
	return has
}

// Notes lists the problems of all topics.
func (b *Board) Notes() (list problem.List) {
	b.locked(func() { list = slices.Concat(b.notes[:]...) })
	return list
}

// ForgetCluster drops the notes about a cluster that the node is no longer in.
func (b *Board) ForgetCluster() { b.locked(func() { clear(b.notes[AboutQuorum:]); b.nodes = nil }) }

// SetWaiting says what a step has been waiting for since a time. Nil ends the wait.
func (b *Board) SetWaiting(problems problem.List, since time.Time) {
	b.locked(func() { b.waiting, b.waitingSince = problems, since })
}

// Waiting lists what a step has long been waiting for.
func (b *Board) Waiting() problem.List {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.waitingSince) > longWait {
		return b.waiting
	}
	return nil
}

// SetMembers posts the cluster as one instance of the node sees it.
func (b *Board) SetMembers(instance string, members cluster.MemberStatus) {
	b.locked(func() { b.members, b.membersOf, b.notes[AboutQuorum] = &members, instance, members.Problems() })
}

// Members returns the last known member status of the node's cluster, or nil.
func (b *Board) Members(st state.State) *cluster.MemberStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !st.InCluster() || b.membersOf != st.Cluster.Instance {
		return nil
	}
	return b.members
}

// SetNodes posts the cluster's Nodes, in the order of their names.
func (b *Board) SetNodes(nodes []cluster.Node) { b.locked(func() { b.nodes = nodes }) }

// Nodes returns the cluster's Nodes as they were last seen. The caller must not change them.
func (b *Board) Nodes() (nodes []cluster.Node) {
	b.locked(func() { nodes = b.nodes })
	return nodes
}
