//go:build lab && e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// fault is one item of a schedule.
type fault struct {
	kind *faultKind
	node int
	// target is a process, a file, a script, or how long a partition lasts.
	target string
	// overlaps means that the next fault begins before the cluster has recovered from this one.
	overlaps bool
}

func (f fault) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s n%d %s", f.kind.name, f.node, f.target))
}

type faultKind struct {
	name string
	// targets are for any node, and votersTargets only for the first three. A kind that has only the latter spares the worker.
	targets, votersTargets []string
	// needsPeers means that a voter recovers only through a quorum of the others.
	needsPeers bool
	// bringAbout returns once the fault's cause is over, with a test of whether it has been undone.
	bringAbout func(h host, target string) (undone func() bool)
}

func faultKinds() []*faultKind {
	children := []string{"kubelet", "containerd", "api-proxy"}
	const root = "/var/lib/containerd/io.containerd."
	return []*faultKind{
		{name: "power-cut", bringAbout: func(h host, _ string) func() bool { h.reboot(); return nil }},
		{name: "kill", targets: append(children, "daemon"), votersTargets: []string{"etcd", "kube-apiserver"}, bringAbout: signalling("KILL")},
		{name: "hang", targets: children, bringAbout: signalling("STOP")},
		{name: "partition", targets: []string{"until-noticed", "until-noticed", "until-unknown"}, bringAbout: partitioning},
		{name: "address", needsPeers: true, bringAbout: readdressing},
		{
			name: "file", targets: []string{"/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml", "/var/lib/kubetend/state.json"}, bringAbout: truncating,
			votersTargets: []string{manifests + "/etcd.yaml", manifests + "/kube-apiserver.yaml", pki + "/apiserver.key", pki + "/etcd/peer.crt", "/etc/kubernetes/admin.conf"},
		},
		{name: "datastore", needsPeers: true, votersTargets: []string{zeroPages(kubeadm.etcd+"/snap/db") + "; pkill -KILL -x etcd || true"}, bringAbout: repairedBy("datastore")},
		{name: "runtime-store", bringAbout: beforeABoot, targets: []string{
			"pkill -STOP -x containerd; dd if=/dev/urandom of=" + root + "metadata.v1.bolt/meta.db bs=1024 count=32 conv=notrunc",
			"pkill -STOP -x containerd; truncate -s 16384 " + root + "snapshotter.v1.overlayfs/metadata.db",
			withoutPauseLayer(root + "snapshotter.v1.overlayfs"),
		}},
		{name: "state", bringAbout: beforeABoot, targets: []string{
			"kill -STOP $(cat /run/kubetend/daemon.pid); rm /var/lib/kubetend/state.json /var/lib/kubelet/kubetend-state.json",
			"kill -STOP $(cat /run/kubetend/daemon.pid); rm -r /var/lib/kubetend",
		}},
		{name: "program", bringAbout: repairedBy("programs"), targets: []string{
			spoil(artifacts + "/v*/bin/kubelet"), "find /opt/cni/bin -mindepth 1 -delete", "rm " + artifacts + "/runtime/runc/bin/runc",
		}},
		{name: "pod-network", bringAbout: repairedBy("pod-network", "service-rules", "sysctls"), targets: []string{
			"nft flush ruleset", "nft flush table ip kube-proxy", "ip link set cni0 down", "ip route flush dev cni0", "echo 0 >/proc/sys/net/ipv4/ip_forward",
			"ip link delete $(ip -o link show master cni0 | sed -n '1s/^[0-9]*: \\([^@]*\\)@.*/\\1/p')", "ip link delete cni0",
		}},
		{name: "stray-manifest", votersTargets: []string{"cp " + manifests + "/kube-scheduler.yaml " + manifests + "/kube-scheduler.yaml.bak"}, bringAbout: repairedBy("stray-manifests")},
		{name: "objects", bringAbout: deleting, votersTargets: []string{
			"deployment/coredns", "daemonset/kube-proxy", "service/kube-dns", "configmap/coredns", "clusterrolebinding/kubeadm:node-proxier", "configmap/kubetend-cluster",
		}},
		{name: "node-deleted", bringAbout: func(h host, _ string) func() bool { return deleting(h.other(), "node/"+h.Name) }},
		{name: "webhook", votersTargets: []string{"pods", "*/*"}, bringAbout: func(h host, resources string) func() bool {
			h.await("gatekeeper", shell(deadWebhookFor(resources))...)
			h.awaitProblem("webhook-failing")
			h.await("deleted", shell(liftWebhook)...)
			return nil
		}},
		{name: "disk-low", bringAbout: whileNamed("disk-low", leave(2000), "rm /var/filler")},
		{name: "read-only", bringAbout: whileNamed("disk-read-only",
			"mountpoint /var/log/pods || mount --bind /var/log/pods /var/log/pods; mount -o remount,bind,ro /var/log/pods || mount -o bind,ro /var/log/pods /var/log/pods",
			"mount -o remount,bind,rw /var/log/pods")},
	}
}

// schedule deals the kinds in shuffled rounds, so that a long one has as many of each.
func schedule(seed uint64, count int) (faults []fault) {
	random, kinds := rand.New(rand.NewPCG(seed, 0)), faultKinds()
	for len(faults) < count {
		random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		for _, kind := range kinds {
			f, targets := fault{kind: kind, node: 1 + random.IntN(4)}, kind.targets
			if targets == nil && kind.votersTargets != nil {
				f.node = 1 + random.IntN(3)
			}
			if f.node < 4 {
				targets = slices.Concat(targets, kind.votersTargets)
			}
			if targets != nil {
				f.target = targets[random.IntN(len(targets))]
			}
			faults = append(faults, f)
		}
	}
	for i := 0; i+1 < count; i++ {
		// Two voters that each need the other two have lost the quorum for good, which takes a command.
		first, second := &faults[i], faults[i+1]
		if first.node != second.node && (!first.kind.needsPeers || !second.kind.needsPeers) && random.IntN(2) == 0 {
			first.overlaps = true
			i++
		}
	}
	return faults[:count]
}

// other returns a control plane that is not this host.
func (h host) other() host { return h.n(int(h.Name[1]-'0')%3 + 1) }

func signalling(signal string) func(host, string) func() bool {
	return func(h host, process string) func() bool {
		var pid int
		h.eventually(process+" to run", func() error {
			if pid = h.pidOf(process); pid == 0 {
				return errors.New("it does not")
			}
			return nil
		})
		h.signal(signal, pid)
		return func() bool { now := h.pidOf(process); return now != 0 && now != pid }
	}
}

func partitioning(h host, until string) func() bool {
	h.Partition()
	h.awaitStatus("the node to notice", func(s status) bool { return !s.Ready })
	// While another fault keeps a voter down, no quorum is left to mark the Node.
	for end := time.Now().Add(time.Minute); until == "until-unknown" && time.Now().Before(end); time.Sleep(pollInterval) {
		if strings.Contains(h.other().Run("kubectl", "--request-timeout=5s", "get", "node", h.Name).Stdout, "NotReady") {
			break
		}
	}
	h.lab.Heal()
	return nil
}

func readdressing(h host, _ string) func() bool {
	address := "10.77.0.1" + h.Name[1:]
	if h.status().Address == address {
		address = "10.77.0.2" + h.Name[1:]
	}
	h.SetAddress(address)
	return func() bool {
		return strings.Contains(h.other().Run("kubectl", "--request-timeout=5s", "get", "node", h.Name, "-o", "wide").Stdout, address+" ")
	}
}

func truncating(h host, path string) func() bool {
	size := h.sh("size=$(($(stat -c %s " + path + ") / 2)); truncate -s $size " + path + "; echo $size")
	return func() bool {
		return h.Run("test", "0"+strings.TrimSpace(h.Run("stat", "-c", "%s", path).Stdout), "-gt", size).Code == 0
	}
}

// repairedBy is for a script whose damage one of the repairs has to undo.
func repairedBy(names ...string) func(host, string) func() bool {
	return func(h host, script string) func() bool {
		began := time.Now()
		h.sh(script)
		return func() bool {
			return slices.ContainsFunc(names, func(name string) bool {
				return slices.ContainsFunc(h.repairs(name), func(e repairEvent) bool { return e.Time.After(began) })
			})
		}
	}
}

func beforeABoot(h host, script string) func() bool {
	h.sh(script + "; sync -f /var")
	h.reboot()
	return nil
}

func deleting(h host, object string) func() bool {
	h.await("", "kubectl", "--request-timeout=5s", "-n", "kube-system", "delete", object, "--wait=false")
	return func() bool {
		return h.Run("kubectl", "--request-timeout=5s", "-n", "kube-system", "get", object).Code == 0
	}
}

// whileNamed is for a fault that lasts until the node has named it.
func whileNamed(code, fault, cure string) func(host, string) func() bool {
	return func(h host, _ string) func() bool {
		h.sh(fault)
		h.awaitProblem(code)
		h.sh(cure)
		return func() bool { return !slices.Contains(h.status().codes(), code) }
	}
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
