package sim

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubetend/kubetend/internal/base/layout"
)

var (
	errDead     = errors.New("the process has been killed")
	errInjected = errors.New("an injected fault")
)

// point is where in a history an effect takes place. Goroutines run in any
// order, so it counts only the same effects within one step of one node.
type point struct {
	host, step, effect string
	count              int
}

func (p point) String() string {
	return fmt.Sprintf("%s %s: %s #%d", p.host, p.step, p.effect, p.count)
}

func (p point) undoing() bool { return strings.HasSuffix(p.step, "/undo") }

// ofState reports whether the effect is part of saving the state.
func (p point) ofState() bool {
	return slices.ContainsFunc([]string{layout.StateFile, layout.StateDir, layout.StateCopy, filepath.Dir(layout.StateCopy)}, func(path string) bool {
		return strings.HasSuffix(p.effect, " "+path)
	})
}

// faultKind is what goes wrong at a point.
type faultKind string

const (
	kill     faultKind = "kill"
	powerCut faultKind = "power cut"
	failure  faultKind = "error"
	// Only the seeds have these.
	shutdown  faultKind = "shutdown of the daemon"
	crash     faultKind = "crash of the main process"
	partition faultKind = "partition"
)

// fault strikes before an effect, or after it and before the daemon hears how it went.
type fault struct {
	point
	kind  faultKind
	after bool
}

func (f fault) timing() string {
	if f.effect == "" {
		return string(f.kind) + " at a random time"
	} else if f.after {
		return string(f.kind) + " after"
	}
	return string(f.kind) + " before"
}

func (f fault) String() string { return f.timing() + " " + f.point.String() }

// reach is how far an effect changes the world.
type reach int

const (
	lasting reach = iota
	// unsynced is a change of the disk that a power cut would take back.
	unsynced
	// unseen is one whose result nothing looks at. All that matters is that it can fail.
	unseen
)

// passage is a point that a history has passed.
type passage struct {
	point
	reach reach
	// follows means that no time has passed since the last effect, which was this host's.
	follows bool
}

// faultsIn lists each fault before and after each effect, but for those that lead to the same history as another.
func faultsIn(passed []passage) (list []fault) {
	for i, p := range passed {
		add := func(after bool, kinds ...faultKind) {
			for _, kind := range kinds {
				list = append(list, fault{p.point, kind, after})
			}
		}
		// A cut before it is otherwise one after the last.
		if add(false, failure); !p.follows {
			add(false, kill, powerCut)
		}
		syncFollows := i+1 < len(passed) && passed[i+1].follows && strings.HasPrefix(passed[i+1].effect, "sync ")
		switch {
		case p.reach == lasting:
			add(true, failure, kill, powerCut)
		case p.reach == unsynced && !syncFollows:
			add(true, failure, kill)
		}
	}
	return list
}

// mostEffects is far more than any history needs. It ends one in which a daemon spins while the clock stands still.
const mostEffects = 50_000

// observe runs what changes nothing.
func (p *process) observe(look func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return errDead
	}
	return look()
}

// effect runs all by which a process changes the world, and lets a fault strike around it.
func (p *process) effect(name string, do func() error) error {
	return p.observe(func() error { return p.pass(name, lasting, do) })
}

func (p *process) unsyncedEffect(name string, do func() error) error {
	return p.observe(func() error { return p.pass(name, unsynced, do) })
}

func (p *process) touch(name string) error {
	return p.observe(func() error { return p.pass(name, unseen, func() error { return nil }) })
}

// pass is effect for a caller that holds the world's lock.
func (p *process) pass(name string, reach reach, do func() error) error {
	at := point{host: p.host.name, step: p.step, effect: name}
	p.counts[at]++
	at.count = p.counts[at]
	last := len(p.passed) - 1
	p.passed = append(p.passed, passage{at, reach, last >= 0 && p.passed[last].host == at.host && p.lastEffect.Equal(time.Now())})
	if p.lastEffect = time.Now(); len(p.passed) > mostEffects {
		p.violate("%s does not come to rest", at)
		p.die()
		return errDead
	}
	if err := p.strike(at, false); err != nil {
		return err
	}
	err := do()
	p.trace(at, err)
	return cmp.Or(p.strike(at, true), err)
}

func (p *process) strike(at point, after bool) error {
	kind := p.choose(at, after)
	if kind == "" {
		return nil
	}
	f := fault{at, kind, after}
	p.struck = append(p.struck, f)
	p.note("FAULT: %s", f)
	switch kind {
	case kill:
		p.die()
	case powerCut:
		p.cutPower(p.host, outage)
	case shutdown:
		p.stop()
		return nil
	default:
		return errInjected
	}
	return errDead
}
