package sim

import (
	"cmp"
	"errors"
	"fmt"
	"time"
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

// faultKind is what goes wrong at a point.
type faultKind string

const (
	kill     faultKind = "kill"
	powerCut faultKind = "power cut"
	failure  faultKind = "error"
)

// fault strikes before an effect, or after it and before the daemon hears how it went.
type fault struct {
	point
	kind  faultKind
	after bool
}

func (f fault) timing() string {
	if f.after {
		return string(f.kind) + " after"
	}
	return string(f.kind) + " before"
}

func (f fault) String() string { return f.timing() + " " + f.point.String() }

// passage is a point that a history has passed.
type passage struct {
	point
	// unsynced means that a power cut would take the effect back.
	unsynced bool
	// follows means that nothing has happened since the host's last effect.
	follows bool
}

// faults lists those that lead to a history which no other fault leads to.
func (p passage) faults() []fault {
	list := []fault{{p.point, failure, false}, {p.point, failure, true}, {p.point, kill, true}}
	if !p.unsynced {
		list = append(list, fault{p.point, powerCut, true})
	}
	if !p.follows {
		list = append(list, fault{p.point, kill, false}, fault{p.point, powerCut, false})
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
	return p.observe(func() error { return p.pass(name, false, do) })
}

func (p *process) unsyncedEffect(name string, do func() error) error {
	return p.observe(func() error { return p.pass(name, true, do) })
}

// pass is effect for a caller that holds the world's lock.
func (p *process) pass(name string, unsynced bool, do func() error) error {
	at := point{host: p.host.name, step: p.step, effect: name}
	p.counts[at]++
	at.count = p.counts[at]
	last := len(p.passed) - 1
	p.passed = append(p.passed, passage{at, unsynced, last >= 0 && p.passed[last].host == at.host && p.lastEffect.Equal(time.Now())})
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
	default:
		return errInjected
	}
	return errDead
}
