package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubetend/kubetend/internal/node/desired"
)

const (
	// tick is how often the kubelets and the controllers act.
	tick = 500 * time.Millisecond
	// outage is how long a power cut lasts, and respawn how long the host's init takes to start a daemon again.
	outage  = 10 * time.Second
	respawn = 2 * time.Second
	// writeBack is how often the kernel puts on disk what nobody has synced.
	writeBack   = 30 * time.Second
	dialTimeout = 5 * time.Second
)

// world is the hosts and their network, during one history.
type world struct {
	// mu guards all of it. Nobody waits while holding that.
	mu    sync.Mutex
	hosts []*machine
	// replicas has each copy of a datastore. A file on a disk stands for one by its index.
	replicas []replica
	// acknowledged counts the workload's writes to each history of a cluster's data.
	acknowledged map[string]int
	serial       uint64
	// kept is what the operator has noted down for later commands.
	kept notes
	// changed is closed and replaced when a watch may have something to tell.
	changed chan struct{}
	running sync.WaitGroup

	// choose says which fault strikes at a point, if any.
	choose     func(at point, after bool) faultKind
	struck     []fault
	counts     map[point]int
	passed     []passage
	lastEffect time.Time
	began      time.Time
	history    []line
	violations []string
}

// machine is one host.
type machine struct {
	name       string
	address    netip.Addr
	disk       *disk
	resolvConf string
	input      desired.Input
	// boots counts them, and back is when a host that has lost its power gets it again.
	boots int
	back  time.Time
	// isolated cuts it off from all others.
	isolated bool

	daemon   *process
	commands []*process
	// lockedByCommand means that one of those holds the lock that a daemon needs.
	lockedByCommand bool
	children        map[string]*child
	services        map[string]stockService
	pods            map[string]*staticPod
	// starts counts those of its children and pods.
	starts    int
	heartbeat time.Time
	// apiLost is when it last had no API to ask.
	apiLost time.Time
	// runtimeAtHand is the release of containerd that its store has.
	runtimeAtHand string
	// mayFound means that it has never been a member, or that its operator has told it to be none.
	mayFound bool
	// leftBehind means that it has said that its cluster may still list it.
	leftBehind bool
}

func newWorld() *world {
	w := &world{acknowledged: map[string]int{}}
	for i := range 4 {
		w.hosts = append(w.hosts, &machine{
			name: fmt.Sprint("n", i+1), address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), disk: newDisk(), resolvConf: "/etc/resolv.conf",
			children: map[string]*child{}, services: map[string]stockService{}, pods: map[string]*staticPod{}, runtimeAtHand: oldRuntime, mayFound: true,
		})
	}
	return w
}

// clone copies a world that has ended, so that many histories can go on from it.
func (w *world) clone() *world {
	c := &world{replicas: slices.Clone(w.replicas), acknowledged: maps.Clone(w.acknowledged), serial: w.serial, kept: w.kept, began: w.lastEffect}
	for _, h := range w.hosts {
		copied := *h
		copied.disk, copied.daemon, copied.commands, copied.services = h.disk.afterPowerCut(), nil, nil, maps.Clone(h.services)
		copied.children, copied.pods = clonePointers(h.children), clonePointers(h.pods)
		c.hosts = append(c.hosts, &copied)
	}
	return c
}

func clonePointers[T any](from map[string]*T) map[string]*T {
	to := map[string]*T{}
	for name, value := range from {
		to[name] = new(*value)
	}
	return to
}

// run plays one history within a bubble, and returns when all of its goroutines have ended.
func (w *world) run(play func()) {
	// Certificates and releases have dates, and a bubble begins in 2000.
	time.Sleep(time.Until(cmp.Or(w.began, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))))
	w.began, w.lastEffect, w.changed, w.counts = time.Now(), time.Now(), make(chan struct{}), map[point]int{}
	w.choose = noFaults
	ctx, stop := context.WithCancel(context.Background())
	w.running.Go(func() {
		for ticks := 0; ctx.Err() == nil; ticks++ {
			w.locked(func() { w.step(ticks) })
			time.Sleep(tick)
		}
	})
	play()
	stop()
	w.locked(func() {
		for _, h := range w.hosts {
			if h.disk.flush(); h.daemon != nil {
				h.daemon.die()
			}
		}
		w.lastEffect = time.Now()
	})
	w.running.Wait()
}

func noFaults(point, bool) faultKind { return "" }

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// step is all that happens in a tick without any daemon's doing.
func (w *world) step(ticks int) {
	every := func(period time.Duration) bool { return ticks%int(period/tick) == 0 }
	for _, h := range w.hosts {
		if !h.on() {
			continue
		}
		if every(writeBack) {
			h.disk.flush()
		}
		w.runInit(h)
		w.runChildren(h)
		w.runPods(h)
	}
	for _, h := range w.hosts {
		w.report(h)
		if w.serves(h) {
			w.runControllers(h)
			if every(2 * time.Second) {
				w.writeAsWorkload(h)
			}
		}
	}
	w.wake()
}

func (w *world) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *world) nextSerial() uint64 {
	w.serial++
	return w.serial
}

func (h *machine) on() bool { return !time.Now().Before(h.back) }

func (w *world) cutPower(h *machine, lasts time.Duration) {
	if h.daemon != nil {
		h.daemon.die()
	}
	for _, p := range h.commands {
		p.die()
	}
	h.disk, h.back, h.boots = h.disk.afterPowerCut(), time.Now().Add(lasts), h.boots+1
	h.children, h.pods = map[string]*child{}, map[string]*staticPod{}
	for name, s := range h.services {
		s.running = s.enabled && !s.held
		h.services[name] = s
	}
}

// hostAt returns the host that an address or a URL leads to from another, or nil if that gives no answer.
func (w *world) hostAt(from *machine, address string) *machine {
	if _, rest, isURL := strings.Cut(address, "://"); isURL {
		address = rest
	}
	at, _ := netip.ParseAddrPort(address)
	for _, h := range w.hosts {
		if (h.address == at.Addr() || at.Addr().IsLoopback() && h == from) && reaches(from, h) {
			return h
		}
	}
	return nil
}

func reaches(from, to *machine) bool {
	return to.on() && (from == to || !from.isolated && !to.isolated)
}

var (
	errRefused = errors.New("connection refused")
	errSilent  = errors.New("no answer")
)

// timeOut makes the caller of a host that gives no answer wait for that to show.
func timeOut(ctx context.Context, err error) error {
	if errors.Is(err, errSilent) {
		return cmp.Or(pause(ctx, dialTimeout), err)
	}
	return err
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

func encode[T any](value T) []byte { return must(json.Marshal(value)) }

// decode reports false for a file that is gone or damaged.
func decode[T any](data []byte) (value T, ok bool) {
	ok = data != nil && json.Unmarshal(data, &value) == nil
	return value, ok
}

// must is for what cannot fail unless the simulation itself is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
