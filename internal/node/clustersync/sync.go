// Package clustersync keeps a node in step with its cluster, beside the operations. Each
// controller has a loop of its own, and asks for a job when it finds work that only one of those may do.
package clustersync

import (
	"context"
	"time"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/node/member"
	"github.com/kubetend/kubetend/internal/node/replacement"
)

// How soon a controller runs again, when no change calls for that.
const (
	calmRound = 5 * time.Second
	busyRound = time.Second
)

// restPerNode is the pause between two views for each Node, so that one view covers a burst
// of changes. Each goes through all Nodes, and one for every change would cost the square of their number.
const restPerNode = time.Millisecond

// Sync runs the controllers. Only one goroutine at a time may call its methods.
type Sync struct {
	*member.Deps
	Replacement *replacement.Planner

	stop     func()
	mirror   *cluster.Mirror
	mirrored string // the instance whose cluster the mirror shows
}

// Start runs the controllers for a node, in the place of any that run.
func (s *Sync) Start(node distro.Node) {
	s.Stop()
	// While the API is down, the last view is all that there is.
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
