package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
	"github.com/kubetend/kubetend/internal/state"
)

// The invariants in the first half of this file are checked as things happen, with the world's lock held.

// checkFounding keeps a former member from founding an empty cluster.
func (w *world) checkFounding(h *machine) {
	if !h.mayFound {
		w.violate("%s has been a member, and founds an empty cluster unasked", h.name)
	}
}

func recordKey() objectKey {
	return objectKey{"configmaps", metav1.NamespaceSystem, "kubetend-cluster"}
}

// recordField returns the zero value for any other object.
func recordField[T any](object kruntime.Object, name string) (value T) {
	if record, _ := object.(*corev1.ConfigMap); record != nil && record.Name == recordKey().name {
		value, _ = decode[T]([]byte(record.Data[name]))
	}
	return value
}

func holderIn(object kruntime.Object) string { return recordField[cluster.Lock](object, "turn").Holder }

// checkLockChange keeps the disruption lock from being taken away from its holder.
func (w *world) checkLockChange(writer *machine, old, now kruntime.Object) {
	if from, to := holderIn(old), holderIn(now); from != "" && to != "" && from != to {
		w.violate("%s passes the disruption lock from %s to %s", writer.name, from, to)
	}
}

// checkLockHeld is called when a node stops what runs. In company, and with an API to ask, that takes the lock.
func (p *process) checkLockHeld() {
	h, action := p.host, lifecycle.Action(p.operation)
	server, err := p.serverAt(h, proxyAddress, string(h.disk.read(caFile)))
	if err != nil || time.Since(h.apiLost) < 5*time.Minute || action != lifecycle.DoReconfigure && action != lifecycle.DoUpgrade && action != lifecycle.DoRuntime {
		return
	}
	record, st := p.groupOf(server).data.objects[recordKey()], h.stored()
	needed := st.Cluster.Others && action != lifecycle.DoReconfigure || st.Node.Config.Role.Votes() && len(st.Cluster.Servers) > 1
	if holder := holderIn(record); needed && holder != h.name && h.main() != nil && !st.Operation.Undoing {
		p.violate("%s disrupts the cluster in %s while the lock's holder is %q", h.name, p.step, holder)
	}
}

const (
	// calm is longer than any pause between two tries, so a node that has done nothing for that long has come to rest.
	calm = 40 * time.Second
	// settleTimeout allows for several waits that end by their stall timeouts.
	settleTimeout = 12 * time.Minute
)

// settle waits until nothing happens any more, and reports false if that time does not come.
func (w *world) settle() bool {
	for began := time.Now(); time.Since(began) < settleTimeout; time.Sleep(time.Second) {
		var done bool
		w.locked(func() {
			done = time.Since(w.lastEffect) > calm && time.Since(began) > respawn && !slices.ContainsFunc(w.hosts, w.busy) || w.violations != nil
		})
		if done {
			return true
		}
	}
	return false
}

func (w *world) busy(h *machine) bool {
	p := h.alive()
	switch {
	case h.back.After(time.Now().Add(settleTimeout)):
		return false
	case p == nil:
		return !h.on() || h.disk.exists(unitFile)
	case p.state == lifecycle.Ready:
		st := h.stored()
		return time.Now().Before(st.Retry.Until)
	}
	// One that has been removed only says so, again and again.
	return p.state != lifecycle.Stopped && (p.operation != "" || h.stored().Cluster.Belongs())
}

// checkAtRest holds what must be so once the faults have stopped. With mustWork, naming a problem is no excuse.
// It returns the hosts that name one.
func (w *world) checkAtRest(mustWork bool) (troubled []*machine) {
	rested := w.settle()
	var troubles []string
	for _, h := range w.hosts {
		if trouble := w.troubleOf(h); trouble != "" {
			troubled, troubles = append(troubled, h), append(troubles, h.name+" "+trouble)
		}
	}
	w.locked(func() {
		switch {
		case w.violations != nil:
		case troubled != nil && mustWork:
			w.violate("%s", strings.Join(troubles, "; "))
		case troubled == nil && !rested:
			w.violate("the nodes are ready, and keep writing: %s", w.passed[len(w.passed)-1].point)
		default:
			w.checkClusters()
		}
		w.checkData()
	})
	return troubled
}

// troubleOf says why a host does not work. It has to be able to say so itself.
func (w *world) troubleOf(h *machine) string {
	var p *process
	w.locked(func() { p = h.alive() })
	if p == nil {
		return ""
	}
	status := p.daemon.Status(p.ctx, true)
	w.mu.Lock()
	defer w.mu.Unlock()
	st := h.stored()
	switch works := status.Ready || status.State == lifecycle.Stopped; {
	case works && st.Operation.Name != "" && !st.Stopped:
		w.violate("%s is ready, and its %s is neither finished nor undone", h.name, st.Operation.Name)
	case status.Ready:
		w.checkInForce(h, st)
	case works, !st.Cluster.Belongs() && h.main() == nil && len(h.pods) == 0:
	case len(status.Problems) == 0:
		w.violate("%s is %s, and names no problem", h.name, status.State)
	default:
		return fmt.Sprintf("is %s: %.300s", status.State, status.Problems.Error())
	}
	return ""
}

// checkInForce compares what runs on a ready node with its last good config.
func (w *world) checkInForce(h *machine, st state.State) {
	cfg, parts, main := st.Node.Config, st.Node.Parts(), h.main()
	files, _ := decode[manifest](h.disk.read(kubeletFile))
	if want := flags(cfg.Components.Kubelet); main.spec.Path != cfg.Version || !slices.Equal(main.spec.Args, want) || !slices.Equal(files.Args, want) {
		w.violate("%s runs %s %v with files for %v, and its config says %s %v", h.name, main.spec.Path, main.spec.Args, files.Args, cfg.Version, want)
	}
	if h.mayFound = false; !cfg.Role.Votes() {
		return
	}
	api, datastore := h.pods[apiPod].manifest, h.pods[etcdPod].manifest
	if want := flags(cfg.Components.APIServer); api.Version != parts.ControlPlane || datastore.Etcd != etcdOf(parts.Datastore) || !slices.Equal(api.Args, want) {
		w.violate("%s runs the API server %s %v on etcd %s, and its config says %v %v", h.name, api.Version, api.Args, datastore.Etcd, parts, want)
	}
}

// checkClusters looks for what an operation has left behind.
func (w *world) checkClusters() {
	for _, h := range w.hosts {
		if !w.serves(h) || h.alive() == nil || h.alive().state != lifecycle.Ready {
			continue
		}
		data := w.groupOf(h).data
		record := data.objects[recordKey()]
		if holder := holderIn(record); holder != "" && w.works(holder) {
			w.violate("%s has not given the disruption lock back", holder)
		}
		servers := recordField[state.Servers](record, "servers")
		for _, m := range data.members {
			if _, listed := servers[m.name]; (m.learner || !listed) && !w.excused(m.peerURL) {
				w.violate("etcd has the member %s (learner: %t), and the record has %v", m.peerURL, m.learner, slices.Sorted(maps.Keys(servers)))
			}
		}
		for key, object := range all("nodes").of(data) {
			node := object.(*corev1.Node)
			if _, tieBreaker := node.Labels[cluster.RolePrefix+string(config.TieBreaker)]; node.Spec.Unschedulable && !tieBreaker && w.isMember(key.name, node) {
				w.violate("%s is still cordoned", key.name)
			}
		}
	}
}

// excused reports whether a member's host is still at work on it, or has said that it is left behind.
func (w *world) excused(peerURL string) bool {
	return slices.ContainsFunc(w.hosts, func(h *machine) bool {
		return strings.Contains(peerURL, h.address.String()+":") && (h.leftBehind || h.stored().Operation.Name != "")
	})
}

// isMember reports whether a Node is that of a host which works, and not left from its earlier life.
func (w *world) isMember(name string, node *corev1.Node) bool {
	return w.works(name) && slices.ContainsFunc(w.hosts, func(h *machine) bool { return h.stored().Cluster.Instance == node.Labels[cluster.InstanceLabel] })
}

// checkQuiet lets healthy nodes run for a while.
func (w *world) checkQuiet() {
	const long = 15 * time.Minute
	time.Sleep(long)
	w.locked(func() {
		if time.Since(w.lastEffect) < long {
			w.violate("a healthy node writes: %s", w.passed[len(w.passed)-1].point)
		}
	})
}

func (w *world) works(name string) bool {
	return slices.ContainsFunc(w.hosts, func(h *machine) bool { return h.name == name && h.alive() != nil && h.alive().state == lifecycle.Ready })
}

// checkData finds each acknowledged write on some disk, be it set aside.
func (w *world) checkData() {
	most := map[string]int{}
	for _, h := range w.hosts {
		h.disk.root.walk("/", func(name string, n *inode) {
			if index, ok := decode[int](n.data); ok && len(n.data) < 10 && (strings.Contains(name, memberDir) || strings.Contains(name, sqliteFile)) {
				data := w.replicas[index].data
				most[data.lineage] = max(most[data.lineage], data.writes)
			}
		})
	}
	for lineage, writes := range w.acknowledged {
		if most[lineage] < writes {
			w.violate("no disk has all acknowledged writes of the data that was %s", lineage)
		}
	}
}

// checkDaemonRestart makes sure that a new daemon takes over what runs.
func (w *world) checkDaemonRestart() {
	starts := map[*machine]int{}
	w.locked(func() {
		for _, h := range w.hosts {
			if w.works(h.name) {
				starts[h] = h.starts
				h.daemon.die()
			}
		}
	})
	time.Sleep(respawn + 5*time.Second)
	w.locked(func() {
		for h, before := range starts {
			if h.starts != before || !w.works(h.name) {
				w.violate("a new daemon on %s has started %d processes, and is %s", h.name, h.starts-before, h.daemon.state)
			}
		}
	})
}
