package sim

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/node/ops"
)

var (
	share   = flag.Int("sweep.share", 400, "try one in so many of the sweep's faults; 1 tries all")
	only    = flag.String("sweep.fault", "", "try only the faults whose description has this text")
	verbose = flag.Bool("history", false, "print whole histories, with each step and effect")
)

func TestMain(m *testing.M) {
	flag.Parse()
	// The heap is small, and collecting it as often as usual takes a fifth of the time.
	debug.SetGCPercent(800)
	klog.SetLogger(logr.Discard())
	// One of them remembers the time, which begins anew in each bubble.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// dropRoot keeps the core from reaching this host as root, if it ever went around its
// interfaces. It comes after TestMain, as the testing package has files of its own to open.
func dropRoot() {
	const nobody = 65534
	if os.Geteuid() == 0 {
		must(0, errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)))
	}
}

var dropRootOnce = sync.OnceFunc(dropRoot)

// play runs the scenario with a fault, or with none. The operator comes back only once all has come to rest.
func (s sweep) play(t *testing.T, f fault) (w *world, passed []passage) {
	t.Helper()
	w = s.site.get(t).clone()
	h, undone := w.n(s.host), false
	achieved := func() (so bool) {
		w.locked(func() { so = s.achieved(w, h, h.stored()) || w.violations != nil })
		return so
	}
	act := func() {
		if s.act != nil {
			err := s.act(w, h)
			w.locked(func() { w.note("the command returns: %.300v", err) })
		}
	}
	synctest.Test(t, func(*testing.T) {
		w.run(func() {
			w.awaitDaemons()
			w.locked(func() {
				w.choose = func(at point, after bool) faultKind {
					switch undone = undone || at.undoing(); {
					case at == f.point && after == f.after:
						return f.kind
					case s.failing != "" && !undone && after && at.host == h.name && strings.Contains(at.step, "/"+s.failing) && !at.ofState():
						return failure
					}
					return ""
				}
				if s.prepare != nil {
					s.prepare(w)
				}
			})
			act()
			// If the command is the cure, its failure leaves the site as harmed as it was.
			w.checkAtRest(s.prepare == nil || s.act == nil)
			w.locked(func() { passed, w.choose = w.passed, noFaults })
			if !achieved() && w.struck != nil {
				act()
				w.checkAtRest(true)
			}
			if !achieved() {
				w.locked(func() { w.violate("the command has not had its effect") })
			}
			w.checkDaemonRestart()
		})
	})
	return w, passed
}

// TestSweep cuts each scenario before and after each effect of its host.
func TestSweep(t *testing.T) {
	var total tally
	t.Cleanup(func() { t.Log(&total) })
	for _, s := range sweeps() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w, passed := s.play(t, fault{})
			if w.violations != nil || *verbose && *only == "" {
				t.Fatalf("without a fault: %s", w.story())
			}
			ran := func(p passage) bool { return strings.HasPrefix(p.step, s.operation()+"/") }
			if !slices.ContainsFunc(passed, ran) || strings.HasSuffix(s.name, "-undone") && !slices.ContainsFunc(passed, passage.undoing) {
				t.Fatalf("the history is not what the name says: %s", w.story())
			}
			var own tally
			for _, f := range chosen(s, passed) {
				w, _ := s.play(t, f)
				if total.count(w); own.count(w) <= mostReports && w.violations != nil || *verbose {
					t.Errorf("%s\nagain: go test ./test/sim -run 'TestSweep/%s$' -sweep.fault '%s' -history", w.story(), s.name, f)
				}
			}
			t.Log(&own)
		})
	}
}

// operation returns the one that the scenario is named after.
func (s scenario) operation() string {
	_, name, _ := strings.Cut(s.name, "/")
	for _, def := range ops.All() {
		if strings.HasPrefix(name+"-", string(def.Name)+"-") {
			return string(def.Name)
		}
	}
	return ""
}

func TestEveryOperationIsSwept(t *testing.T) {
	for _, def := range ops.All() {
		if !slices.ContainsFunc(sweeps(), func(s sweep) bool { return s.operation() == string(def.Name) }) {
			t.Errorf("no scenario is named after %s", def.Name)
		}
	}
}

// mostReports keeps one bug from burying the others.
const mostReports = 3

// chosen picks the faults of a scenario's host. The state's copy is written in
// the same way at each step, so only the first time in each operation is cut.
func chosen(s sweep, passed []passage) (faults []fault) {
	copied := map[string]bool{}
	passed = slices.DeleteFunc(slices.Clone(passed), func(p passage) bool {
		operation, _, _ := strings.Cut(p.step, "/")
		key := p.host + operation + p.effect
		defer func() { copied[key] = strings.Contains(p.effect, filepath.Dir(layout.StateCopy)) }()
		return copied[key]
	})
	if s.failing != "" {
		passed = passed[slices.IndexFunc(passed, passage.undoing):]
	}
	for _, f := range faultsIn(passed) {
		wanted := *only == "" && hash(s.name, f.String())%*share == 0 || *only != "" && strings.Contains(f.String(), *only)
		if wanted && f.host == fmt.Sprint("n", s.cut) {
			faults = append(faults, f)
		}
	}
	return faults
}

func hash(words ...string) int {
	sum := sha256.Sum256([]byte(strings.Join(words, " ")))
	return int(binary.BigEndian.Uint32(sum[:]) >> 1)
}

// tally counts histories, and the faults in them by kind.
type tally struct {
	mu                        sync.Mutex
	histories, broken, missed int
	faults                    map[string]int
}

// count returns how many have broken an invariant.
func (c *tally) count(w *world) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.histories++; c.faults == nil {
		c.faults = map[string]int{}
	}
	for _, f := range w.struck {
		c.faults[f.timing()]++
	}
	if w.struck == nil {
		c.missed++
	}
	if w.violations != nil {
		c.broken++
	}
	return c.broken
}

func (c *tally) String() string {
	text := fmt.Sprintf("%d histories, %d with a broken invariant, %d without a fault", c.histories, c.broken, c.missed)
	for _, kind := range slices.Sorted(maps.Keys(c.faults)) {
		text += fmt.Sprintf("; %s: %d", kind, c.faults[kind])
	}
	return text
}
