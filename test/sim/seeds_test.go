package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

var (
	firstSeed = flag.Int("seed", 1, "the first seed")
	seedCount = flag.Int("seeds", 40, "how many seeds to try")
	seedTime  = flag.Duration("seeds.time", 0, "try seeds for this long, instead of counting them")
	mustWork  = flag.Bool("seeds.strict", false, "also report a history that ends with a node which names a problem")
)

// move is something that an operator or the site does to a host.
type move func(*world, *machine) error

func (w *world) joinThrough(server, h *machine, kind token.Kind) error {
	text, err := w.token(server, kind)
	if err != nil {
		return err
	}
	return w.join(h, text)
}

// commands lists what an operator may do, sensible or not. Some need a second host.
func commands(other *machine) []move {
	upgradingAll := func(version string) move {
		return func(w *world, h *machine) error { return w.upgradeCluster(h, w.release(version)) }
	}
	return []move{
		applying(), applying("labels: {a: b}"), applying(kubeletSetting), applying(brokenSetting), applying(clusterSetting),
		command(lifecycle.Restart), command(lifecycle.Stop), command(lifecycle.Start), command(lifecycle.Renew),
		upgrading(newVersion), upgrading(brokenVersion), upgradingAll(newVersion), command(lifecycle.Rollback),
		offering(newRuntime), offering(brokenRuntime),
		command(lifecycle.Leave), ending(lifecycle.Reset), command(lifecycle.Recover), restoring,
		(*world).leaveByForce, ending(lifecycle.Release), (*world).adopt,
		func(w *world, h *machine) error { return w.joinThrough(other, h, token.Worker) },
		func(w *world, h *machine) error { return w.joinThrough(other, h, token.ControlPlane) },
		func(w *world, h *machine) error { return w.removeMember(h, other.name) },
		func(w *world, h *machine) error {
			_, err := w.backUp(h)
			return err
		},
	}
}

// mishap does something to a host from outside, at any moment.
func (w *world) mishap(h *machine, which int, lasts time.Duration) {
	kind := []faultKind{kill, shutdown, powerCut, crash, partition}[which%5]
	w.locked(func() {
		f := fault{point: point{host: h.name}, kind: kind}
		w.struck = append(w.struck, f)
		w.note("FAULT: %s of %s, for %s", kind, h.name, lasts)
		switch main := h.main(); {
		case kind == kill && h.daemon != nil:
			h.daemon.die()
		case kind == shutdown && h.daemon != nil:
			h.daemon.stop()
		case kind == powerCut:
			w.cutPower(h, lasts)
		case kind == crash && main != nil:
			w.crash(h, main.spec.Name)
		case kind == partition:
			h.isolated = true
		}
	})
	if kind == partition {
		time.Sleep(lasts)
		w.locked(func() { h.isolated = false })
	}
}

// mix starts commands and mishaps at random times, and waits for their ends.
func (w *world) mix(seed int, random *rand.Rand) {
	// Each fault at an effect follows from the seed and the point alone, whatever the order of the goroutines.
	rarity := 100 << random.IntN(5)
	w.locked(func() {
		w.choose = func(at point, after bool) faultKind {
			if kinds, drawn := []faultKind{kill, powerCut, failure, shutdown}, hash(fmt.Sprint(seed, at, after))%(4*rarity); drawn < len(kinds) && len(w.struck) < 12 {
				return kinds[drawn]
			}
			return ""
		}
	})
	var moves sync.WaitGroup
	for range 2 + random.IntN(7) {
		// Most pauses are short, so that one command meets another.
		time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second<<random.IntN(5))))
		h, other, which := w.hosts[random.IntN(len(w.hosts))], w.hosts[random.IntN(3)], random.Int()
		if lasts := time.Duration(5+random.IntN(100)) * time.Second; random.IntN(3) == 0 {
			moves.Go(func() { w.mishap(h, which, lasts) })
			continue
		}
		moves.Go(func() {
			list := commands(other)
			err := list[which%len(list)](w, h)
			w.locked(func() { w.note("a command on %s returns: %.300v", h.name, err) })
		})
	}
	moves.Wait()
	time.Sleep(calm)
	w.locked(func() { w.choose = noFaults })
}

// checkRescue makes sure that no node is stranded: with a sound config, it can at least be made to stand alone.
func (w *world) checkRescue(troubled []*machine) {
	var rescues sync.WaitGroup
	for _, h := range troubled {
		rescues.Go(func() {
			w.set(h)
			for _, remedy := range []move{command(lifecycle.Start), applying(), command(lifecycle.Rollback), (*world).leaveByForce, (*world).startAfresh, (*world).adopt} {
				if w.troubleOf(h) == "" {
					return
				}
				err := remedy(w, h)
				w.locked(func() { w.note("a remedy on %s returns: %.300v", h.name, err) })
			}
			if trouble := w.troubleOf(h); trouble != "" {
				w.locked(func() { w.violate("no command helps %s, which %s", h.name, trouble) })
			}
		})
	}
	rescues.Wait()
	w.locked(w.checkData)
}

func playSeed(t *testing.T, starts []*site, seed int) *world {
	t.Helper()
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	start := starts[random.IntN(len(starts))]
	w := start.get(t).clone()
	synctest.Test(t, func(*testing.T) {
		w.run(func() {
			w.awaitDaemons()
			w.locked(func() { w.note("%s, with %s", start.name, w.kept.version) })
			w.mix(seed, random)
			w.checkRescue(w.checkAtRest(*mustWork))
		})
	})
	return w
}

// replays is how often a history with a broken invariant is played again, to show how much of it the seed fixes.
const replays = 5

// TestSeeds mixes commands and faults.
func TestSeeds(t *testing.T) {
	var starts []*site
	for _, distribution := range []config.Distribution{config.Kubeadm, config.K3s} {
		s := sitesOf(distribution, "")
		four := s.trio.then("three control planes and a worker", func(w *world) error { return w.join(w.n(4), w.kept.worker) })
		starts = append(starts, s.lone, s.pair, s.trio, four, four, releasableSites(distribution).trio)
	}
	var total tally
	for seed, began := *firstSeed, time.Now(); time.Since(began) < *seedTime || *seedTime == 0 && seed < *firstSeed+*seedCount; seed++ {
		w := playSeed(t, starts, seed)
		if total.count(w); w.violations == nil && !*verbose {
			continue
		}
		again := 0
		for range replays {
			if playSeed(t, starts, seed).violations != nil {
				again++
			}
		}
		t.Errorf("seed %d fails again in %d of %d replays: %s\nagain: go test ./test/sim -run TestSeeds -seed %[1]d -seeds 1 -history", seed, again, replays, w.story())
	}
	t.Log(&total)
}
