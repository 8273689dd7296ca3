// Package node turns the lifecycle's decisions into work on this host: it
// observes the node, lists the steps of each operation and runs them.
package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kubetend/kubetend/internal/addon"
	"github.com/kubetend/kubetend/internal/artifact"
	"github.com/kubetend/kubetend/internal/base/event"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/distro/k3s"
	"github.com/kubetend/kubetend/internal/distro/kubeadm"
	"github.com/kubetend/kubetend/internal/engine/health"
	"github.com/kubetend/kubetend/internal/engine/upkeep"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/aside"
	"github.com/kubetend/kubetend/internal/host/cri"
	"github.com/kubetend/kubetend/internal/host/podnet"
	"github.com/kubetend/kubetend/internal/host/service"
	"github.com/kubetend/kubetend/internal/host/supervisor"
	"github.com/kubetend/kubetend/internal/state"
)

// Node is this host. Serve must not be called twice at once; the other methods
// may be called at any time.
type Node struct {
	store     *state.Store
	children  *supervisor.Supervisor
	artifacts *artifact.Store
	kube      kube.Client
	certs     pki.Inventory
	addons    *addon.Keeper
	keeper    *upkeep.Keeper
	books     *books
	publish   func(event.Event)
	changed   func()
	restored  func(unpacked string, result Result)
	alarm     *time.Timer // calls changed when a wish that was put off is due

	// Only the job that runs touches these.
	withdrawn  bool
	watch      *watch
	lastMirror *cluster.Mirror
	mirrored   string // the instance whose cluster lastMirror shows

	repair      atomic.Pointer[repairRequest] // until a job takes it
	awaited     atomic.Pointer[host.Wish]     // the address for which a config waits
	loading     *semaphore.Weighted           // held while images are loaded
	operating   *semaphore.Weighted           // held whole by a journalled operation, and in part by each repair
	scheduling  sync.Mutex                    // held while a scheduled backup is made
	downloading sync.Mutex                    // held while a runtime is downloaded
	absorbing   sync.Mutex                    // a job and the watch both keep the routes

	mu           sync.Mutex
	runtimes     map[state.Runtime]*cri.Client
	bundle       string // given to a member, and not yet copied in
	notes        [topics]problem.List
	roster       *cluster.Roster
	rosterOf     string // the instance whose cluster it shows
	waiting      problem.List
	waitingSince time.Time
	toStage      state.Route // to fetch and check
	outlook      runtimeOutlook
	obstacle     *problem.Problem // what an upgrade waits for
	backupDue    time.Time
	aside        aside.Total
	unwellSince  time.Time
	lastWell     time.Time      // when the last probes began that all passed
	mended       time.Time      // when files were last replaced, until the node is ready
	hanging      string         // the process last found hung
	loaded       cri.Images     // as of the last start
	pods         podnet.Network // likewise

	probing sync.Mutex     // probes keep state between runs
	probes  []health.Probe // nil unless this daemon has brought the node up
}

// Observer is told what happens on a node. Any function may be nil.
type Observer struct {
	Event func(event.Event)
	// Crash is called when a child exits unasked.
	Crash func()
	// Change is called when what is wanted of the node has changed, and the config has not.
	Change func()
	// Restored is called when the restore of an unpacked backup has ended, in whichever job.
	Restored func(unpacked string, result Result)
}

// Open reads the node's state. It changes nothing.
func Open(observer Observer) (*Node, error) {
	store, err := state.OpenInstalled()
	if err != nil {
		return nil, err
	}
	n := &Node{
		store:       store,
		unwellSince: time.Now(),
		artifacts:   artifact.NewStore(layout.ArtifactDir),
		publish:     observer.Event,
		restored:    observer.Restored,
		loading:     semaphore.NewWeighted(1),
		operating:   semaphore.NewWeighted(allRepairs),
		runtimes:    map[state.Runtime]*cri.Client{},
	}
	if n.publish == nil {
		n.publish = func(event.Event) {}
	}
	n.kube.OnDelete = func(message string) { n.publish(event.Event{Type: event.Deleted, Message: message}) }
	if n.changed = observer.Change; n.changed == nil {
		n.changed = func() {}
	}
	n.addons, n.books = n.newKeeper(), &books{store: store}
	n.keeper = &upkeep.Keeper{Permit: n.permitRepair, Unwell: n.unwell, CPUTime: host.CPUTime, Books: n.books, Publish: n.publish}
	n.alarm = time.AfterFunc(time.Hour, n.changed)
	n.alarm.Stop()
	n.children = supervisor.New(supervisor.Options{
		RunDir: layout.ChildrenDir, LogDir: layout.LogDir, Systemd: service.Systemd(),
		OnError: func(err error) { n.warn(err.Error()) },
		OnExit: func(exit supervisor.Exit) {
			n.publish(event.Event{Type: event.ChildExited, Message: fmt.Sprintf("%s exited: %s", exit.Name, exit.Status)})
			if observer.Crash != nil {
				observer.Crash()
			}
		},
	})
	return n, nil
}

func driverOf(cfg config.Config) distro.Driver {
	if cfg.Distribution == config.K3s {
		return k3s.Driver{}
	}
	return kubeadm.Driver{}
}

// mainRuns reports whether the main process of the node as it is stored does.
func (n *Node) mainRuns() bool { return n.children.Status(n.current().driver.Main()).Running }

// Close lets go of the node. Its children and pods keep running.
func (n *Node) Close() {
	n.alarm.Stop()
	n.stopWatch()
	n.children.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, client := range n.runtimes {
		client.Close()
	}
}

// State returns what is stored about the node.
func (n *Node) State() state.State { return n.store.Get() }

// Children describes the supervised processes.
func (n *Node) Children() []supervisor.Status { return n.children.All() }

// Probe checks every component now. It returns nil unless this daemon has
// brought the node up.
func (n *Node) Probe(ctx context.Context) health.Report {
	n.probing.Lock()
	defer n.probing.Unlock()
	if n.probes == nil {
		return nil
	}
	began := time.Now()
	report := health.Run(ctx, n.probes)
	if ctx.Err() == nil {
		n.noteHealth(report.Healthy(), began)
	}
	return report
}

// broughtUp reports whether the last operation has left the node ready.
func (n *Node) broughtUp() bool {
	n.probing.Lock()
	defer n.probing.Unlock()
	return n.probes != nil
}

func (n *Node) setProbes(probes []health.Probe) {
	n.probing.Lock()
	defer n.probing.Unlock()
	n.probes = probes
	n.noteHealth(probes != nil, time.Now())
}

func (n *Node) dial(runtime state.Runtime) (*cri.Client, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if client := n.runtimes[runtime]; client != nil {
		return client, nil
	}
	client, err := cri.Dial(cri.Runtime(runtime))
	if err == nil {
		n.runtimes[runtime] = client
	}
	return client, err
}

func (n *Node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}
