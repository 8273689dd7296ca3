//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestEachDriver(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		story(t, labtest.Start(t, 2),
			chapter{"first boot to a pod", func(h host) { d.firstBoot(h, d.old()) }},
			chapter{"a crash runs no hooks, and a restart does", d.crashAndHooks},
			chapter{"a power cut loses no write", d.powerCut},
			chapter{"a backup under writes restores", d.backUpAndRestore},
			chapter{"an upgrade that fails goes back", d.failedUpgrade},
			chapter{"upgrade and rollback", d.upgradeAndRollBack},
			chapter{"another host restores", d.restoreElsewhere},
		)
	})
}

func TestEachDriverFromOneToThreeAndBack(t *testing.T) { eachDriver(t, growAndShrink) }

const webServer = "pgrep -x httpd"

func (d driver) crashAndHooks(h host) {
	h.addHook("note", "")
	web := h.sh(webServer)
	for _, signal := range []string{"KILL", "TERM"} {
		old := h.status().pid(d.main)
		h.signal(signal, old)
		h.awaitStatus("a new "+d.main, func(s status) bool { return s.pid(d.main) != old && s.pid(d.main) != 0 })
		h.awaitReady()
	}
	h.empty("hooks", h.hooked())
	h.Must("kubetend", "restart")
	h.equal("hooks", h.hooked(), "note=operator")

	before := h.status()
	h.signal("KILL", before.Daemon.PID)
	after := h.awaitStatus("a new daemon", func(s status) bool { return s.Ready && s.Daemon.PID != before.Daemon.PID })
	h.equal("children", after.children(), before.children())
	h.equal("the web server's process", h.sh(webServer), web)
	h.awaitWeb()
}

func (driver) powerCut(h host) {
	h.kubectl("create", "configmap", "last-words")
	h.reboot()
	h.awaitReady()
	h.kubectl("get", "configmap", "last-words")
	h.awaitWeb()
}

func (d driver) wantVersion(h host, version string) {
	h.t.Helper()
	minor := version[:len("v1.33")]
	h.want(h.Run("kubectl", "get", "--raw", "/version"), 0, minor)
	h.want(h.Run("kubectl", "get", "node", "n1"), 0, " Ready", minor)
	h.want(h.Run("kubetend", "status"), 0, version+" ("+d.name+")")
	h.awaitWeb()
}

func (d driver) failedUpgrade(h host) {
	// Kubernetes 1.34 no longer knows this gate.
	h.apply(d.config("components: {apiServer: {args: {feature-gates: PodDisruptionConditions=true}}}"))
	h.kubectl("create", "configmap", "before-failure")
	h.want(h.Run("kubetend", "upgrade", d.new(), "--bundle", d.bundle(d.new())), 1, "was rolled back", "PodDisruptionConditions")
	d.wantVersion(h, d.old())
	h.kubectl("get", "configmap", "before-failure")
	h.apply(d.config("components: {apiServer: {args: {}}}"))
}

func (d driver) upgradeAndRollBack(h host) {
	web := h.sh(webServer)
	h.hooked()
	h.want(h.Run("kubetend", "upgrade", d.new(), "--bundle", d.bundle(d.new())), 0, "The node is on "+d.new())
	d.wantVersion(h, d.new())
	h.equal("the web server's process", h.sh(webServer), web)
	h.equal("hooks", h.hooked(), "note=upgrade")

	h.kubectl("create", "configmap", "after-upgrade")
	if d == k3s {
		h.want(h.Run("kubetend", "rollback"), 1, "rollback --data")
	}
	h.Must("kubetend", "rollback", "--data", "--yes")
	d.wantVersion(h, d.old())
	h.kubectl("get", "configmap", "before-failure")
	h.want(h.Run("kubectl", "get", "configmap", "after-upgrade"), 1, "NotFound")
}

func (d driver) restoreElsewhere(h host) {
	n2 := h.n(2)
	n2.WriteFile("/root/backup", h.Must("cat", backupDir+h.backUp()), 0o600)
	h.PowerCut()
	d.useKubeconfig(n2)
	n2.want(n2.withConfig(d.config("name: n1"), "backup", "restore", "/root/backup", "--bundle", d.bundle(d.old()), "--yes"), 0)
	n2.kubectl("get", "secret/precious", "configmap/last-words")
	n2.awaitWeb()
}

func TestK3sSettings(t *testing.T) {
	const override = "/root/override.yaml"
	config := k3s.config("k3s: {overrideFile: " + override + "}\ncomponents: {kubelet: {args: {max-pods: 50}}}\n")
	pods := []string{"kubectl", "get", "node", "n1", "-o", "jsonpath={.status.capacity.pods}"}
	story(t, labtest.Start(t, 1),
		chapter{"what does not fit is refused", func(h host) {
			h.want(h.Run("kubetend", "up", "--bundle", k3s.bundle(k3s.new())), 2, "distribution: k3s")
			h.WriteFile("/var/lib/rancher/k3s/server/db/state.db", "theirs", 0o600)
			h.want(h.withConfig(k3s.config(""), "up", "--bundle", k3s.bundle(k3s.new())), 1, "foreign-node")
			h.sh("rm -r /var/lib/rancher")
			h.WriteFile("/etc/rancher/k3s/config.yaml", "data-dir: /mnt/k3s", 0o600)
			h.want(h.withConfig(k3s.config(""), "up", "--bundle", k3s.bundle(k3s.new())), 1, "k3s-config-conflict", "data-dir")
			h.sh("rm -r /etc/rancher")
		}},
		chapter{"a kubeconfig of an earlier cluster makes nothing ready", func(h host) {
			k3s.useKubeconfig(h)
			h.WriteFile(k3s.kubeconfig, "left over", 0o600)
			h.WriteFile(override, "# nothing yet", 0o600)
			h.want(h.withConfig(config, "up", "--bundle", k3s.bundle(k3s.new())), 0, "leftovers")
			h.await("50", pods...)
			h.want(h.Run("/usr/local/bin/k3s", "--version"), 0, k3s.new())
			h.sh("test -x /usr/local/bin/host-local")
			h.want(h.Run("kubetend", "recover-quorum", "--yes"), 1, "has a quorum")
			h.want(h.Run("kubetend", "member", "list"), 0, "n1")
			h.want(h.withConfig(config+"secrets: {encryptAtRest: false}", "apply"), 1, "k3s-encryption-fixed")
			h.apply(config)
		}},
		chapter{"the override wins, and a change restarts with hooks", func(h host) {
			h.addHook("note", "")
			h.await("flannel.1", "ip", "-o", "link")
			link := h.sh("ip -o link show flannel.1 | cut -d: -f1")
			h.WriteFile(override, "kubelet-arg: [max-pods=60]", 0o600)
			h.await("60", pods...)
			h.awaitReady()
			h.equal("hooks", h.hooked(), "note=config-change")
			h.eventually("a new link for Flannel", func() error {
				if r := h.Run("ip", "-o", "link", "show", "flannel.1"); r.Code != 0 || strings.HasPrefix(r.Stdout, link+":") {
					return fmt.Errorf("%s", r)
				}
				return nil
			})
		}},
		chapter{"an override that breaks k3s is undone", func(h host) {
			h.WriteFile(override, "kube-apiserver-arg: [no-such-flag=1]", 0o600)
			h.awaitProblem("config-rejected")
			h.awaitReady()
			h.want(h.Run("kubetend", "status"), 0, "no-such-flag")
			h.await("60", pods...)
		}},
		chapter{"it outlasts the loss of /etc/rancher, and not that of its datastore", func(h host) {
			h.sh("rm -r /etc/rancher; sync -f /etc")
			h.reboot()
			h.awaitReady()
			h.await("60", pods...)

			h.Must("kubetend", "stop")
			h.sh("mv /var/lib/rancher/k3s/server/db /root/db")
			h.want(h.Run("kubetend", "start"), 1, "datastore-missing")
			h.sh("mv /root/db /var/lib/rancher/k3s/server/db")
			h.awaitReady()
		}},
		chapter{"reset keeps what is the operator's", func(h host) {
			h.startWeb()
			h.sh("cd /var/lib/rancher/k3s; mkdir -p storage/volume; echo '# mine' >server/manifests/mine.yaml; echo data | tee storage/volume/file data/cni/mine")
			h.Must("kubetend", "reset", "--yes")
			h.sh("rm -r /etc/kubernetes; test -s /var/lib/kubetend-aside/*-reset/var/lib/rancher/k3s/server/db/state.db")
			h.wantGone()
			h.empty("processes and links", h.pgrep("-l", "k3s|kine")+h.grep("flannel", "ip -o link"))
			folders := strings.Fields(h.existing("/etc/rancher /run/k3s /usr/local/bin"))
			h.equal("the files that are left", h.sh("find /var/lib/rancher "+strings.Join(folders, " ")+" ! -type d | sort | xargs"),
				"/var/lib/rancher/k3s/data/cni/mine /var/lib/rancher/k3s/server/manifests/mine.yaml /var/lib/rancher/k3s/storage/volume/file")
		}},
		chapter{"a containerd of its own serves instead of the embedded one", func(h host) {
			k3s.useKubeconfig(h)
			h.want(h.withConfig(k3s.config("runtime: {start: containerd}"), "up", "--bundle", k3s.bundle(k3s.new())), 0)
			h.want(h.Run("test", "-e", "/run/k3s/containerd/containerd.sock"), 1)
			h.startWeb()
			h.awaitWeb()
		}},
	)
}
