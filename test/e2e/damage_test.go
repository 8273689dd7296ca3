//go:build lab && e2e

package e2e

import (
	"fmt"
	"testing"
)

func TestFaultsOfFilesAndProcesses(t *testing.T) {
	kubeadm.faults(t, 1,
		chapter{"first boot", bootSmall},
		chapter{"files are damaged while it runs", damagedWhileRunning},
		chapter{"files are damaged across a boot", damagedAcrossBoot},
		chapter{"the key of a CA comes from a backup", damagedAuthority},
		chapter{"the state is damaged", damagedState},
		chapter{"certificates near their end", agingCertificates},
		chapter{"components hang", hangs},
		chapter{"images are deleted, or emptied", lostImages},
		chapter{"kubelet's checkpoint is stale", staleCheckpoint},
		chapter{"kube-proxy rejects its settings", badProxySettings},
		chapter{"etcd runs out of space", fullDatastore},
		chapter{"the only datastore is damaged", damagedOnlyDatastore},
	)
}

func TestFaultsOfK3s(t *testing.T) {
	k3s.faults(t, 1,
		chapter{"first boot", bootSmall},
		chapter{"files are damaged while it runs", damagedK3sFiles},
		chapter{"the state is damaged", damagedState},
		chapter{"certificates near their end", agingCertificates},
		chapter{"it hangs", hangs},
		chapter{"a new address", newAddress},
		chapter{"the only datastore is damaged", damagedOnlyDatastore},
	)
}

const smallQuota = "components: {etcd: {args: {quota-backend-bytes: 16777216}}}\n"

func bootSmall(h host) {
	h.want(h.withConfig(smallQuota, "up", "--bundle", h.bundle()), 0)
	h.kubectl("create", "secret", "generic", "precious", "--from-literal", "a=b")
	h.startWeb()
	h.awaitWeb()
}

func damagedWhileRunning(h host) {
	h.heals("files", h.script(`cd /etc/kubernetes; truncate -s -200 manifests/kube-scheduler.yaml; rm admin.conf; : >pki/apiserver-kubelet-client.key
		truncate -s -40 /var/lib/kubelet/config.yaml; truncate -s -9 kubelet.conf`),
		"kube-scheduler.yaml", "admin.conf", "apiserver-kubelet-client.key", "config.yaml", "kubelet.conf")
	h.awaitWeb()

	// An operator's own edit is no damage.
	h.sh("echo '# mine' >>" + manifests + "/kube-scheduler.yaml; : >/etc/cni/net.d/10-kubetend.conflist")
	h.await("bridge", "cat", "/etc/cni/net.d/10-kubetend.conflist")
	h.awaitReady()
	h.sh("grep mine " + manifests + "/kube-scheduler.yaml")
}

func damagedAcrossBoot(h host) {
	h.Must("kubetend", "maintenance", "on")
	ca := h.authority(pki + "/ca")
	for _, path := range []string{pki + "/apiserver.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem", "/var/lib/kubelet/pki/kubelet.crt"} {
		h.age(path, ca, 400*day, -35*day)
	}
	h.age(pki+"/etcd/peer.crt", h.authority(pki+"/etcd/ca"), 400*day, -35*day)
	h.sh(`: >` + manifests + `/etcd.yaml; truncate -s 900 /etc/kubernetes/controller-manager.conf; truncate -s 0 /var/lib/cni/results/*
		cd /var/lib/kubetend/artifacts/` + current + `/bin; rm kubelet; truncate -s 1M kubeadm; sync -f /`)
	h.reboot()
	h.awaitReady()
	h.Must("kubetend", "maintenance", "off")
	h.wantFresh()
	h.awaitWeb()
}

func damagedAuthority(h host) {
	const keys = "cat " + pki + "/ca.key " + pki + "/sa.key " + pki + "/etcd/ca.crt"
	before := h.sh(keys)
	name := h.backUp()
	const damage = "cd " + pki + "; : >ca.key; rm sa.key; truncate -s 300 etcd/ca.crt"
	h.heals("files", h.script("mv "+backupDir+" /root/backups; "+damage), "ca.key")
	h.equal("the keys from their copies", h.sh(keys), before)
	h.sh("rm -r /var/lib/kubetend/keys; " + damage)
	h.await("never makes them anew", "sh", "-c", "kubetend status || true")
	h.empty("the key", h.sh("cat "+pki+"/ca.key"))
	h.heals("files", h.script("mv /root/backups "+backupDir), "ca.key")
	h.want(h.Run("kubetend", "events"), 0, "from the backup "+name)
	h.equal("the keys", h.sh(keys), before)
}

func damagedState(h host) {
	const file = "/var/lib/kubetend/state.json"
	id, containers := h.clusterID(), h.sh(webServer)
	h.heals("state", h.script("rm "+file), file)
	daemon := h.status().Daemon.PID
	h.sh(fmt.Sprintf("kill -STOP %[1]d; truncate -s 100 %[2]s; kill -KILL %[1]d", daemon, file))
	h.awaitStatus("the same cluster", func(s status) bool { return s.Daemon.PID != daemon && s.Ready && s.Cluster.ID == id })
	h.await(id, "cat", file)
	h.equal("the web server's process", h.sh(webServer), containers)
	h.kubectl("get", "secret", "precious")
}

func agingCertificates(h host) {
	leaf, ca := pki+"/apiserver.crt", pki+"/ca"
	if h.d == k3s {
		leaf, ca = k3sDir+"/server/tls/serving-kube-apiserver.crt", k3sDir+"/server/tls/server-ca"
	}
	web := h.sh(webServer)
	h.heals("certificates", func() {
		if h.d == k3s {
			// k3s issues this one late in its start.
			h.age(k3sDir+"/agent/serving-kubelet.crt", h.authority(ca), 300*day, 66*day)
		}
		h.age(leaf, h.authority(ca), 300*day, 65*day)
	})
	h.equal("renewals", fmt.Sprint(len(h.repairs("certificates"))), "1")
	h.wantFresh()
	h.equal("the web server's process", h.sh(webServer), web)
	if h.d == k3s {
		return
	}
	const other = pki + "/front-proxy-ca"
	h.sh("cp -p " + other + ".crt /root/ca.crt")
	h.age(other+".crt", h.authority(other), 9*365*day, 300*day)
	h.signal("KILL", h.status().Daemon.PID)
	h.awaitProblem("ca-expiring")
	h.sh("mv /root/ca.crt " + other + ".crt")
}

func hangs(h host) {
	children := []string{"kubelet", "containerd"}
	if h.d == k3s {
		children = []string{"k3s"}
	}
	for _, child := range children {
		h.awaitReady()
		h.heals("hung", func() { h.signal("STOP", h.status().pid(child)) }, child+" hangs")
	}
	h.awaitWeb()
}

func lostImages(h host) {
	const pause = "$(ctr -n k8s.io images list -q | grep /pause:)"
	h.heals("images", h.script("ctr -n k8s.io images remove "+pause), "pause")
	h.sh("ctr -n k8s.io images list | grep '/pause:.*pinned'")

	// This is what a power cut leaves of an image that has just been pulled.
	h.heals("image-files", h.script(`for file in $(find /var/lib/containerd/*overlayfs/snapshots -type f -name kube-scheduler); do rm $file; install -m755 /dev/null $file; done
		pkill -x kube-scheduler`), "kube-scheduler")
}

func staleCheckpoint(h host) {
	h.heals("kubelet-state", h.script(`echo '{"policyName":"static","defaultCpuSet":"0-63","checksum":1}' >/var/lib/kubelet/cpu_manager_state; pkill -x kubelet`))
	h.sh("grep static /var/lib/kubetend-aside/*/var/lib/kubelet/cpu_manager_state")
}

func badProxySettings(h host) {
	const settings = "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nfeatureGates: {NoSuchGate: true}\n"
	h.want(h.withConfig(smallQuota+settings, "apply"), 1, "NoSuchGate", "undone")
	h.apply(smallQuota)
	h.awaitWeb()
}

func fullDatastore(h host) {
	h.heals("datastore-space", func() {
		h.sh(`for i in $(seq 60); do
			head -c 700000 /dev/urandom >/tmp/blob
			kubectl create configmap big --from-file /tmp/blob --dry-run=client -o json | kubectl apply --server-side -f - >/dev/null 2>/tmp/refusal || break
		done; grep 'space exceeded' /tmp/refusal`)
	}, "lifted the alarm")
	h.kubectl("delete", "configmap", "big")
}

// zeroPages spoils all of a database but its first pages.
func zeroPages(path string) string {
	return "dd if=/dev/zero of=" + path + " bs=4096 seek=2 count=$(($(stat -c %s " + path + ") / 4096 - 2)) conv=notrunc,fsync"
}

func damagedOnlyDatastore(h host) {
	database, folder := h.d.etcd+"/snap/db", h.d.etcd
	if h.d == k3s {
		database, folder = k3sDir+"/server/db/state.db", k3sDir+"/server/db"
	}
	name := h.backUp()
	h.Must("kubetend", "stop")
	h.reboot()
	h.sh("rm -f " + database + "-wal; " + zeroPages(database))
	h.Run("kubetend", "start", "--no-wait")
	h.awaitProblem("datastore-damaged")
	h.want(h.Run("kubetend", "doctor"), 1, "backup restore "+name, " old")
	h.Must("kubetend", "backup", "restore", name, "--yes")
	h.kubectl("get", "secret", "precious")

	h.apply(smallQuota + "backup: {autoRestore: true}")
	h.heals("datastore", h.script("mv "+folder+" /root/gone"), "began to restore")
	h.awaitStatus("a second restore", func(s status) bool { return s.Ready && s.Cluster.Epoch == 2 })
	h.kubectl("get", "secret", "precious")
	h.awaitWeb()
}

func damagedK3sFiles(h host) {
	h.heals("files", h.script("cd "+k3sDir+"/server/tls; truncate -s 200 client-admin.crt server-ca.key; rm /etc/rancher/node/password "+k3s.kubeconfig),
		"client-admin.crt", "server-ca.key", "password", "k3s.yaml")
	h.awaitWeb()
}
