//go:build lab && e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// The scenarios in this file are about hosts that differ from the usual one, and pods that take too much of theirs.

func TestAHardenedHost(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		d.story(t, 1, chapter{"noexec is named", func(h host) {
			// The program hostname refuses such a name, and the kernel does not.
			h.sh("busybox hostname edge_01; echo 128 >/proc/sys/fs/inotify/max_user_instances; echo 9999999 >/proc/sys/fs/inotify/max_user_watches")
			h.sh("mount --bind /var /var; mount -o remount,bind,noexec /var")
			h.want(h.Run("kubetend", "up", "--bundle", h.bundle()), 1, "noexec", "/var/lib/kubetend")
			// The commands in the remedy work as they stand.
			h.sh(strings.Join(regexp.MustCompile(`mkdir -p .*,exec \S+`).FindAllString(h.Run("kubetend", "doctor").Stdout, -1), "\n"))
		}}, chapter{"a strict umask and an odd host name", func(h host) {
			h.sh("umask 077; kubetend up --bundle " + h.bundle())
			h.equal("the Nodes", h.kubectl("get", "nodes", "-o", "name"), "node/edge-01")
			h.kubectl("run", "user", "--image", busybox, "--overrides", `{"spec": {"securityContext": {"runAsUser": 1000}}}`, "--", "sleep", "86400")
			h.await("nameserver", "kubectl", "exec", "user", "--", "cat", "/etc/resolv.conf", "/etc/hosts", "/etc/hostname", "/var/run/secrets/kubernetes.io/serviceaccount/token")
		}}, chapter{"the kernel's limits", func(h host) {
			h.equal("the limits", h.sh("cat /proc/sys/fs/inotify/max_user_instances /proc/sys/fs/inotify/max_user_watches"), "8192\n9999999")
			h.apply("host: {sysctls: {fs.inotify.max_user_instances: '5'}}")
			h.awaitProblem("kernel-limit")
		}})
	})
}

func TestDataFoldersLieElsewhere(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		// A boot would undo a mount, so the links get one of their own.
		const links, mounts = "kubelet containerd rancher kubetend-backups", "etcd kubetend kubetend-aside"
		inPlace := func(h host) {
			h.t.Helper()
			h.sh("for name in " + links + "; do test -L /var/lib/$name; done; for name in " + mounts + "; do mountpoint /var/lib/$name; done")
		}
		d.story(t, 2, chapter{"up", func(h host) {
			h.sh("for name in " + links + "; do mkdir -p /data/$name; ln -s /data/$name /var/lib/$name; done")
			h.sh("for name in " + mounts + "; do mkdir -p /data/$name/lost+found /var/lib/$name; mount --bind /data/$name /var/lib/$name; done")
			h.Must("kubetend", "up", "--bundle", d.bundle(d.old()))
			h.startWeb()
			h.awaitWeb()
		}}, chapter{"upgrade", func(h host) {
			h.Must("kubetend", "upgrade", d.new(), "--bundle", d.bundle(d.new()))
			h.awaitWeb()
			inPlace(h)
		}}, chapter{"restore", func(h host) {
			d.backUpAndRestore(h)
			inPlace(h)
		}}, chapter{"join and leave", func(h host) {
			objects := h.objects()
			h.n(2).Must("kubetend", "up", "--bundle", d.bundle(d.new()))
			h.want(h.Input(h.n(2).token("control-plane"), "kubetend", "up", "--join", "-"), 0)
			h.awaitMembers("n1 n2", "n1 n2")
			inPlace(h)
			h.Must("kubetend", "leave", "--yes")
			h.equal("the objects", h.objects(), objects)
			h.awaitWeb()
			inPlace(h)
		}}, chapter{"reset", func(h host) {
			h.Must("kubetend", "reset", "--yes")
			inPlace(h)
			h.empty("what is left", h.sh("find /data/etcd /data/kubetend /data/kubelet /data/containerd -mindepth 1 -not -name lost+found"))
			h.sh("ls /data/kubetend-aside/*-reset")
			h.Must("kubetend", "up", "--bundle", d.bundle(d.new()))
		}})
	})
}

// limitHost keeps the host, and so every pod on it, to a part of the machine.
const limitHost = `cd /sys/fs/cgroup
	if [ -e memory.max ]; then echo 3G >memory.max; echo 3000 >pids.max; else echo 3G >memory/memory.limit_in_bytes; echo 3000 >pids/pids.max; fi`

func TestGreedyPods(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		var processes string
		survivors := func(h host) string {
			h.t.Helper()
			return h.pgrep("-x", "kubetend|kubelet|containerd|etcd|kine|kube-apiserver")
		}
		greedy := func(script, end string) func(host) {
			return func(h host) {
				h.kubectl("run", "greedy", "--image", busybox, "--restart", "Never", "--", "sh", "-c", script)
				h.await(end, "sh", "-c", "kubectl get pod greedy -o jsonpath='{..reason}'; kubectl logs greedy; true")
				h.kubectl("create", "configmap", "written-"+strings.ToLower(rand.Text()))
				h.kubectl("delete", "pod", "greedy", "--now")
				h.awaitReady()
				h.awaitWeb()
				h.equal("the node's processes", survivors(h), processes)
			}
		}
		d.faults(t, 1, chapter{"up", func(h host) {
			h.sh(limitHost)
			upWithWeb(h)
			processes = survivors(h)
		}},
			// Each takes more than the host has, and no more than a bounded amount.
			chapter{"memory", greedy("dd if=/dev/zero of=/dev/null bs=2000M count=1 & dd if=/dev/zero bs=2000M count=1 | sleep 20; wait; echo ended", "ended")},
			chapter{"processes", greedy("(for i in $(seq 4000); do sleep 60 & done) 2>&1 | (read -r refusal; echo $refusal); exec sleep 60", "can't fork")},
			chapter{"disk", func(h host) {
				h.sh(leave(1500))
				greedy("for i in $(seq 200); do dd if=/dev/zero bs=1M count=10 >>/tmp/all 2>/dev/null; sleep 0.2; done; sleep 600", "Evicted")(h)
				h.sh("rm /var/filler")
			}},
		)
	})
}

func TestAnExistingNodeBeginsToReserve(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	allocatable := func() string { return h.kubectl("get", "node", "n1", "-o", "jsonpath={.status.allocatable.cpu}") }
	h.sh("cp /srv/released/kubetend /usr/local/bin/; kubetend up --bundle /srv/released/bundle.tar; rm /usr/local/bin/kubetend; sync -f /usr/local/bin")
	all := allocatable()
	requested := h.grep(`^ +cpu +\d+m`, "kubectl describe node n1")
	var cpus, used int
	if _, err := fmt.Sscanf(all+requested, "%d cpu %dm", &cpus, &used); err != nil {
		t.Fatal(err, all, requested)
	}
	h.kubectl("run", "large", "--image", busybox, "--overrides", fmt.Sprintf(`{"spec": {"containers": [{"name": "large", "image": %q, "command": ["sleep", "86400"],
		"resources": {"requests": {"cpu": "%dm"}}}]}}`, busybox, 1000*cpus-used))
	h.kubectl("wait", "--for=condition=Ready", "pod/large")

	h.reboot()
	h.awaitReady()
	h.equal("the CPUs after a boot", allocatable(), all)
	h.want(h.Run("kubetend", "restart"), 0, "its pods take too much cpu")
	h.equal("the CPUs of a full node", allocatable(), all)
	h.kubectl("delete", "pod", "large", "--now")
	h.Must("kubetend", "restart")
	h.await(fmt.Sprint(1000*cpus-100, "m"), "kubectl", "get", "node", "n1", "-o", "jsonpath={.status.allocatable.cpu}")
	h.apply("---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nkubeReserved: {cpu: 250m}\n")
	h.await(fmt.Sprint(1000*cpus-250, "m"), "kubectl", "get", "node", "n1", "-o", "jsonpath={.status.allocatable.cpu}")
}
