//go:build lab && e2e

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "the seed of TestChaos's schedule")
	chaosFaults = flag.Int("chaos.faults", 8, "how many faults TestChaos brings about")
	chaosTime   = flag.Duration("chaos.time", time.Hour, "after how long TestChaos begins no more")
)

// fault is one item of a schedule.
type fault struct {
	kind string
	node int
	// target is a process, a file, or how long a partition lasts.
	target string
}

func (f fault) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s n%d %s", f.kind, f.node, f.target))
}

// schedule deals the kinds in shuffled rounds, so that a short one has them all.
func schedule(seed uint64, count int) (faults []fault) {
	random := rand.New(rand.NewPCG(seed, 0))
	for len(faults) < count {
		kinds := []string{"power-cut", "kill", "kill", "hang", "partition", "address", "file", "datastore"}
		random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		for _, kind := range kinds {
			f := fault{kind: kind, node: 1 + random.IntN(4)}
			if kind == "datastore" {
				f.node = 1 + random.IntN(3)
			}
			targets := map[string][]string{
				"kill": {"daemon", "kubelet", "containerd", "api-proxy"}, "hang": {"kubelet", "containerd", "api-proxy"},
				"partition": {"until-noticed", "until-noticed", "until-unknown"},
				"file":      {"/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml", "/var/lib/kubetend/state.json"},
			}
			if f.node < 4 {
				targets["kill"] = append(targets["kill"], "etcd", "kube-apiserver", "etcd", "kube-apiserver")
				targets["file"] = append(targets["file"], manifests+"/etcd.yaml", manifests+"/kube-apiserver.yaml", pki+"/apiserver.key", pki+"/etcd/peer.crt", "/etc/kubernetes/admin.conf")
			}
			if list := targets[kind]; list != nil {
				f.target = list[random.IntN(len(list))]
			}
			faults = append(faults, f)
		}
	}
	return faults[:count]
}

// bringAbout returns once the fault's cause is over, with a test of whether it has been undone.
func (f fault) bringAbout(h host) (undone func() bool) {
	other := h.n(f.node%3 + 1)
	switch f.kind {
	case "power-cut":
		h.reboot()
	case "partition":
		h.Partition()
		h.awaitStatus("the node to notice", func(s status) bool { return !s.Ready })
		if f.target == "until-unknown" {
			other.await("Unknown", "kubectl", "--request-timeout=5s", "get", "node", h.Name, "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
		}
		h.lab.Heal()
	case "kill", "hang":
		pid := h.pidOf(f.target)
		h.signal(map[string]string{"kill": "KILL", "hang": "STOP"}[f.kind], pid)
		return func() bool { now := h.pidOf(f.target); return now != 0 && now != pid }
	case "address":
		address := fmt.Sprint("10.77.0.1", f.node)
		if h.status().Address == address {
			address = fmt.Sprint("10.77.0.2", f.node)
		}
		h.SetAddress(address)
		return func() bool {
			return strings.Contains(other.Run("kubectl", "--request-timeout=5s", "get", "node", h.Name, "-o", "wide").Stdout, address+" ")
		}
	case "file":
		size := h.sh("size=$(($(stat -c %s " + f.target + ") / 2)); truncate -s $size " + f.target + "; echo $size")
		return func() bool {
			return h.Run("test", "0"+strings.TrimSpace(h.Run("stat", "-c", "%s", f.target).Stdout), "-gt", size).Code == 0
		}
	case "datastore":
		before := len(h.mustListRepairs("datastore"))
		h.sh(zeroPages(h.d.etcd+"/snap/db") + "; pkill -KILL -x etcd || true")
		return func() bool { return len(h.repairs("datastore")) > before }
	}
	return func() bool { return true }
}

// pidOf returns 0 for a process that does not run.
func (h host) pidOf(name string) int {
	switch s := h.status(); name {
	case "daemon":
		return s.Daemon.PID
	case "etcd", "kube-apiserver":
		return h.pidOfProgram(name)
	default:
		return s.pid(name)
	}
}

func (h host) pidOfProgram(name string) (pid int) {
	_, _ = fmt.Sscan(h.Run("pgrep", "-x", name).Stdout, &pid)
	return pid
}

// witness writes through each control plane in turn, and keeps what was acknowledged.
func (h host) witness(ctx context.Context) (acknowledged []string) {
	pace := time.Tick(time.Second)
	for i := 0; ctx.Err() == nil; i++ {
		name := fmt.Sprint("written-", i)
		if h.n(i%3+1).Run("timeout", "3", "kubectl", "create", "configmap", name).Code == 0 {
			acknowledged = append(acknowledged, name)
		}
		<-pace
	}
	return acknowledged
}

func TestChaos(t *testing.T) {
	kubeadm.story(t, 4, chapter{"form", host.upCluster}, chapter{"faults", chaos})
}

func chaos(h host) {
	faults, recoveries := schedule(*chaosSeed, *chaosFaults), map[string][]time.Duration{}
	h.t.Logf("seed %d, schedule: %q", *chaosSeed, faults)
	objects := h.kubectl("get", "nodes", "-o", "jsonpath={..metadata.uid}")

	ctx, cancel := context.WithCancel(h.t.Context())
	var wg sync.WaitGroup
	var acknowledged []string
	wg.Go(func() { acknowledged = h.witness(ctx) })
	defer wg.Wait()
	defer cancel()
	for i, end := 0, time.Now().Add(*chaosTime); i < len(faults) && time.Now().Before(end); i++ {
		f := faults[i]
		undone, began := f.bringAbout(h.n(f.node)), time.Now()
		h.n(f.node).within(2*waitTimeout, fmt.Sprintf("the end of fault %d, %s", i+1, f), func() error {
			if !undone() {
				return errors.New("it has not been undone")
			}
			return h.allWell()
		})
		took := time.Since(began).Round(time.Second)
		recoveries[f.kind] = append(recoveries[f.kind], took)
		h.t.Logf("fault %d, %s: %s", i+1, f, took)
	}
	cancel()
	wg.Wait()

	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("the Nodes", h.kubectl("get", "nodes", "-o", "jsonpath={..metadata.uid}"), objects)
	for n := 1; n <= 3; n++ {
		stored := strings.Fields(h.n(n).kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}"))
		h.empty("lost writes", strings.Join(slices.DeleteFunc(slices.Clone(acknowledged), func(name string) bool { return slices.Contains(stored, name) }), " "))
	}
	if len(acknowledged) < len(faults) {
		h.t.Errorf("only %d writes were acknowledged", len(acknowledged))
	}
	acrossNodes(h)
	h.t.Logf("%d writes were acknowledged, and none is lost", len(acknowledged))
	for _, kind := range slices.Sorted(maps.Keys(recoveries)) {
		times := slices.Sorted(slices.Values(recoveries[kind]))
		h.t.Logf("%s: %d faults, median %s, worst %s", kind, len(times), times[len(times)/2], times[len(times)-1])
	}
}

// allWell wants every node ready with three voters up, every API server ready, and every Node Ready.
func (h host) allWell() error {
	for n := 1; n <= 4; n++ {
		if s := h.n(n).status(); !s.Ready || s.Cluster.VotersUp != 3 || s.Cluster.Voters != 3 {
			return fmt.Errorf("n%d: %+v", n, s)
		}
	}
	// A status may be from before the fault, and these ask anew.
	for n := 1; n <= 4; n++ {
		script := "kubetend wait --timeout 4s"
		if n < 4 {
			script += " && kubectl --request-timeout=4s get --raw /readyz"
		}
		if r := h.n(n).Run("sh", "-c", script); r.Code != 0 {
			return fmt.Errorf("n%d: %s", n, r)
		}
	}
	if r := h.Run("kubectl", "wait", "--for=condition=Ready", "nodes", "--all", "--timeout=0"); r.Code != 0 {
		return errors.New(r.String())
	}
	return nil
}
