// Package announce shows a node's problems to kubectl, as a condition of its Node
// and as Events. It writes only when they change.
package announce

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/delay"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// The pause after a round of writes, which doubles with each that fails.
const (
	shortestPause = 500 * time.Millisecond
	longestPause  = 16 * time.Second
)

// ErrNoNode means that the host is in no cluster.
var ErrNoNode = errors.New("the host has no Node")

// Locate returns the Node with the credentials as they are now.
type Locate func() (Target, error)

// Announcer keeps what it is told until the API has taken it.
type Announcer struct {
	// due has a value waiting when the Node may be behind.
	due chan struct{}

	mu      sync.Mutex
	tracker tracker
	state   lifecycle.State
	// inherited means that the tracker has what the Node said when this daemon first saw it.
	inherited bool
}

// New returns an announcer that knows of no problems.
func New() *Announcer {
	return &Announcer{due: make(chan struct{}, 1), tracker: tracker{active: map[problem.Code]active{}}}
}

// Observe takes the problems as they are now. It never waits for the API.
func (a *Announcer) Observe(state lifecycle.State, problems problem.List) {
	busy := state != lifecycle.Ready && state != lifecycle.Degraded && state != lifecycle.Failed && state != lifecycle.Stopped
	a.mu.Lock()
	defer a.mu.Unlock()
	// A job may have put another Node in its place: by a join, a leave or a restore.
	if a.tracker.observe(problems, busy, time.Now()) || state != a.state && !busy {
		select {
		case a.due <- struct{}{}:
		default:
		}
	}
	a.state = state
}

// Run writes until ctx is done. It calls warn once for failures that last although the node is ready.
func (a *Announcer) Run(ctx context.Context, locate Locate, warn func(error)) {
	initial := wait.Backoff{Duration: 2 * shortestPause, Factor: 2, Cap: longestPause, Steps: math.MaxInt}
	backoff, failures := initial, 0
	var retry <-chan time.Time
	for {
		select {
		case <-a.due:
		case <-retry:
		case <-ctx.Done():
			return
		}
		err := a.write(ctx, locate)
		if err == nil || errors.Is(err, ErrNoNode) {
			backoff, failures, retry = initial, 0, nil
		} else {
			retry = time.After(backoff.Step())
			failures = a.countFailure(failures)
		}
		if failures == lastingFailures {
			warn(err)
		}
		if delay.Sleep(ctx, shortestPause) != nil {
			return
		}
	}
}

// lastingFailures in a row take longer than the probes do to notice that the API is down.
const lastingFailures = 6

// countFailure ignores failures while the node is not ready, as its status then says why.
func (a *Announcer) countFailure(before int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state != lifecycle.Ready {
		return 0
	}
	return before + 1
}

func (a *Announcer) write(ctx context.Context, locate Locate) error {
	target, err := locate()
	if err != nil {
		return err
	}
	have, err := target.condition(ctx)
	if err != nil {
		return err
	}
	queue, codes := a.take(codesIn(have))
	// The condition tells the next daemon what has been announced, so the Events go first.
	for len(queue) > 0 {
		if err = target.createEvent(ctx, queue[0]); err != nil {
			a.putBack(queue)
			break
		}
		queue = queue[1:]
	}
	return errors.Join(err, target.setCondition(ctx, have, conditionFor(codes)))
}

// take returns the news, and the problems that stand after it.
func (a *Announcer) take(onNode []problem.Code) ([]news, []problem.Code) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.inherited {
		a.tracker.inherit(onNode, time.Now())
		a.inherited = true
	}
	return a.tracker.take(), a.tracker.codes()
}

func (a *Announcer) putBack(queue []news) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tracker.putBack(queue)
}
