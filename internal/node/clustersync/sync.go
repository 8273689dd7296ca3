// Package clustersync runs the controllers that keep a node in step with its cluster. Each
// controller has its own loop, and requests a job when it finds work that only an operation may do.
package clustersync

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/replacement"
)

// How soon a controller runs again if nothing changes.
const (
	idleInterval = 5 * time.Second
	busyInterval = time.Second
)

// restPerNode, times the number of Nodes, is the pause between two views, so that one view covers
// a burst of changes. Each view reads all Nodes, so one view per change would take quadratic time.
const restPerNode = time.Millisecond

// Sync runs the controllers. Only one goroutine at a time may call its methods.
type Sync struct {
	*member.Deps
	Replacement *replacement.Planner

	stop     func()
	mirror   *cluster.Mirror
	mirrored string // the instance whose cluster the mirror shows
}

// Start runs the controllers for a node, after stopping any that are running.
func (s *Sync) Start(node distro.Node) {
	s.Stop()
	// Keep the mirror across restarts: while the API is down, its last view is the only one available.
	if s.mirror == nil || s.mirrored != node.Cluster.Instance {
		s.mirror, s.mirrored = cluster.NewMirror(), node.Cluster.Instance
	}
	ctx, cancel := context.WithCancel(context.Background())
	m := newManager(s, node)
	s.stop = func() { cancel(); m.running.Wait() }
	m.start(ctx)
}

// Nudge has every controller run once more.
func (s *Sync) Nudge() {
	if s.stop != nil {
		select {
		case s.mirror.Changed <- struct{}{}:
		default:
		}
	}
}

// Stop returns once the controllers have ended.
func (s *Sync) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}
