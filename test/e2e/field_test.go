//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// The scenarios in this file bring about the faults that operators have reported from the field, on a lone node.

func TestFaultsOfThePodNetwork(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		d.faults(t, 1, chapter{"up", upWithWeb},
			chapter{"a fault that nobody foresaw is named by its link", unforeseenFaults},
			chapter{"what is no fault", noFaults},
			chapter{"parts of the network are taken away", networkTakenAway},
			chapter{"what the network rests on goes stale", networkGoesStale},
			chapter{"the cluster's own objects are deleted", deletedObjects},
			chapter{"the host's name servers change", newNameServers},
			chapter{"a dead webhook", deadWebhook},
		)
	})
}

func TestFaultsOfProgramsAndStores(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		d.faults(t, 1, chapter{"up", upWithWeb},
			chapter{"programs are damaged or gone", damagedPrograms},
			chapter{"kubetend's folder is deleted", lostFolder},
			chapter{"both copies of the state are lost", lostState},
			chapter{"the runtime's store is damaged", damagedStore},
			chapter{"a copy shadows a static pod", strayManifest},
			chapter{"the disk is nearly full", nearlyFullDisk},
		)
	})
}

func upWithWeb(h host) {
	h.Must("kubetend", "up", "--bundle", h.bundle())
	h.startWeb()
	h.awaitWeb()
}

// dropping returns a fault that has the host's firewall drop some packets, and its cure.
func (h host) dropping(hook, match string) (fault, cure func()) {
	return h.script("nft 'add table inet fault; add chain inet fault c { type filter hook " + hook + " priority -200; }; add rule inet fault c " + match + " drop'"),
		h.script("nft delete table inet fault")
}

// noPods has the API refuse every pod.
const noPods = `kubectl apply -f - <<EOF
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: no-pods}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, validations: [{expression: "%s"}]}}
EOF
kubectl apply -f - <<EOF
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: no-pods}, spec: {policyName: no-pods, validationActions: [Deny]}}
EOF`

const liftPolicy = "kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding no-pods"

func unforeseenFaults(h host) {
	fault, cure := h.dropping("prerouting", "iifname cni0 udp dport 53")
	h.names("dns-failing", fault, cure, "pods cannot resolve names")
	fault, cure = h.dropping("prerouting", "iifname cni0 tcp dport 443")
	h.names("service-unreachable", fault, cure)
	h.names("pods-not-admitted", h.script(fmt.Sprintf(noPods, "false")), h.script(liftPolicy), "no-pods")
	// The runtime looks for a plugin that no one has installed.
	conf := "/etc/cni/net.d/05-other.conflist"
	if h.d == k3s {
		conf = k3sDir + "/agent/etc/cni/net.d/05-other.conflist"
	}
	h.names("sandbox-failing", h.script(`echo '{"cniVersion": "0.4.0", "name": "other", "plugins": [{"type": "absent", "bridge": "cni0"}]}' >`+conf), h.script("rm "+conf), "absent")
	h.awaitWeb()
}

// staysReady fails if the node stops being ready before the probe has had time to notice a fault.
func (h host) staysReady() {
	h.t.Helper()
	for began := time.Now(); time.Since(began) < 35*time.Second; time.Sleep(pollInterval) {
		if s := h.status(); !s.Ready {
			h.t.Fatalf("the node is not ready: %+v", s)
		}
	}
}

func noFaults(h host) {
	h.sh(fmt.Sprintf(noPods, "request.namespace == 'kube-system'"))
	h.kubectl("cordon", "n1")
	h.sh(`for namespace in default kube-system; do kubectl -n $namespace apply -f - <<EOF
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}
EOF
done`)
	before := h.sh("cat /var/log/kubetend/kubetend.log | grep -c .")
	h.staysReady()
	h.equal("the lines of the log", h.sh("cat /var/log/kubetend/kubetend.log | grep -c ."), before)
	h.sh(liftPolicy + "; kubectl uncordon n1; kubectl delete networkpolicies --all --all-namespaces")
}

// webPods identifies the containers of the web server and its client.
func (h host) webPods() string {
	h.t.Helper()
	return h.kubectl("get", "pods", "-l", "app in (web, client)", "-o", "jsonpath={..containerID} {..podIP}")
}

// vethOf returns the host's end of a Deployment's link.
func (h host) vethOf(deployment string) string {
	h.t.Helper()
	index := h.kubectl("exec", "deployment/"+deployment, "--", "cat", "/sys/class/net/eth0/iflink")
	return h.sh("ip -o link | sed -n 's/^" + index + ": \\([^@]*\\)@.*/\\1/p'")
}

func networkTakenAway(h host) {
	pods := h.webPods()
	for _, fault := range []string{
		"ip link delete cni0", "ip link set cni0 down", "ip address flush dev cni0", "ip route flush dev cni0",
		"ip link set " + h.vethOf("web") + " nomaster", "ip link delete " + h.vethOf("client"),
	} {
		h.t.Log(fault)
		h.heals("pod-network", h.script(fault))
		h.awaitWeb()
	}
	h.heals("sysctls", h.script("echo 0 >/proc/sys/net/ipv4/ip_forward"), "ip_forward")
	h.heals("service-rules", h.script("nft flush table ip kube-proxy"))
	h.awaitWeb()
	if h.d == k3s {
		// The stand-in has no host ports.
		h.heals("pod-network", h.script("ip link delete flannel.1"), "flannel.1")
	} else {
		h.kubectl("run", "ported", "--image", busybox, "--port", "8080", "--overrides",
			`{"spec": {"containers": [{"name": "ported", "image": "`+busybox+`", "ports": [{"containerPort": 8080, "hostPort": 8081}],
			"command": ["sh", "-c", "echo ported >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]}]}}`)
		h.awaitPage("deployment/client", "10.77.0.11:8081", "ported")
		h.heals("pod-network", h.script("nft flush ruleset"), "other networks")
		h.awaitPage("deployment/client", "10.77.0.11:8081", "ported")
		h.heals("pod-network", h.script("rm /etc/cni/net.d/10-kubetend.conflist"), "10-kubetend.conflist")
		h.kubectl("delete", "pod", "ported", "--now")
	}
	h.awaitWeb()
	h.equal("the pods", h.webPods(), pods)
}

// runsAPod checks that a new pod starts.
func (h host) runsAPod() {
	h.t.Helper()
	h.kubectl("delete", "pod", "new", "--ignore-not-found", "--now")
	h.awaitPage("deployment/client", h.runOn(h.Name, "new")+":8080", "new")
}

func networkGoesStale(h host) {
	const leases = "cd /var/lib/cni/networks/*/; "
	h.heals("pod-network", h.script(leases+`for i in $(seq 2 254); do a=10.$(ls | sed -n 's/^10\.\([0-9]*\.[0-9]*\)\..*/\1/p' | sort -u).$i; [ -e $a ] || printf 'gone\r\neth0' >$a; done`), "pods that are gone")
	h.runsAPod()
	address := h.kubectl("get", "pod", "new", "-o", "jsonpath={.status.podIP}")
	h.heals("pod-network", h.script(leases+"rm "+address), address)
	h.sh(leases + "test -s " + address)
	if h.d == kubeadm {
		h.heals("pod-network", h.script("ip link set eth0 mtu 1400"))
		h.equal("a pod's MTU", h.kubectl("exec", "new", "--", "cat", "/sys/class/net/eth0/mtu"), "1400")
		h.runsAPod()
		h.equal("a new pod's MTU", h.kubectl("exec", "new", "--", "cat", "/sys/class/net/eth0/mtu"), "1400")
	}
}

func deletedObjects(h host) {
	const kinds = "configmaps,serviceaccounts,services,deployments,daemonsets,roles,rolebindings,clusterroles,clusterrolebindings"
	list := "kubectl get --all-namespaces -o name " + kinds + " | sort"
	before := h.sh(list)
	h.kubectl("-n", "kube-system", "annotate", "configmap", "coredns", "edited=by-hand")
	h.await("by-hand", "cat", "/var/lib/kubetend/objects.json")
	h.heals("objects", h.script("kubectl -n kube-system delete deployment/coredns service/kube-dns configmap/coredns serviceaccount/coredns clusterrolebinding/system:coredns"), "coredns")
	h.awaitWeb()
	h.want(h.Run("kubectl", "-n", "kube-system", "get", "configmap", "coredns", "-o", "yaml"), 0, "by-hand")
	h.heals("objects", h.script("kubectl -n kube-system delete $(kubectl -n kube-system get -o name "+kinds+" | grep -E 'kubetend:|kube-proxy|/kubeadm-config' | grep -v system:)"), "kubetend:read-nodes")
	record := h.kubectl("-n", "kube-system", "get", "configmap", "kubetend-cluster", "-o", "jsonpath={.data}")
	h.kubectl("-n", "kube-system", "delete", "configmap", "kubetend-cluster")
	h.await(record, "kubectl", "-n", "kube-system", "get", "configmap", "kubetend-cluster", "-o", "jsonpath={.data}")
	if h.d == kubeadm {
		h.kubectl("delete", "clusterrolebinding", "kubeadm:cluster-admins")
		h.await("cluster-admin", "kubectl", "get", "clusterrolebinding", "kubeadm:cluster-admins")
	}
	h.awaitReady()
	h.awaitWeb()
	h.equal("the objects", h.sh(list), before)
	if h.d == kubeadm {
		const own = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ndns: {disabled: %t}\n"
		h.apply(fmt.Sprintf(own, true))
		h.staysReady()
		h.want(h.Run("kubectl", "-n", "kube-system", "get", "deployment", "coredns"), 1, "NotFound")
		h.apply(fmt.Sprintf(own, false))
		h.awaitWeb()
	}
}

func newNameServers(h host) {
	h.heals("name-servers", h.script("echo nameserver 10.77.0.2 >/etc/resolv.conf"))
	h.await("<nameserver 10.77.0.2>", shell(`echo "<$(for pid in $(pgrep -x coredns); do grep nameserver /proc/$pid/root/etc/resolv.conf; done | sort -u)>"`)...)
	h.awaitWeb()
}

// deadWebhookFor adds a webhook that has no server.
func deadWebhookFor(resources string) string {
	return `kubectl apply -f - <<EOF
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: gatekeeper}, webhooks: [{
  name: check.lab.test, failurePolicy: Fail, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: absent}},
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["` + resources + `"]}]}]}
EOF`
}

const liftWebhook = "kubectl delete validatingwebhookconfiguration gatekeeper"

func deadWebhook(h host) {
	h.names("webhook-failing", h.script(deadWebhookFor("pods")), func() {
		// What may be the cure is not held up.
		h.Must("kubetend", "certs", "renew")
		h.want(h.Run("kubetend", "up"), 1, "webhook-failing")
		h.sh(liftWebhook)
	}, "check.lab.test", liftWebhook)
	h.sh(deadWebhookFor("*/*"))
	h.leadsWith("webhook-failing")
	h.reboot()
	h.leadsWith("webhook-failing", "check.lab.test", liftWebhook)
	h.sh(liftWebhook)
	h.awaitReady()
	h.awaitWeb()
}

// spoil changes a program, and keeps its size.
func spoil(path string) string {
	return `program=$(echo ` + path + `); cp $program /root/spoilt; dd if=/dev/zero of=/root/spoilt bs=4096 count=64 conv=notrunc status=none; mv /root/spoilt $program`
}

const artifacts = "/var/lib/kubetend/artifacts"

func damagedPrograms(h host) {
	main := artifacts + "/v*/bin/" + h.d.main
	sum := h.sh("sha256sum " + main)
	h.heals("programs", h.script(spoil(main)), h.d.main)
	h.equal("the program", h.sh("sha256sum "+main), sum)
	// Before a boot, the node has no time to notice.
	h.Must("kubetend", "maintenance", "on")
	h.sh(spoil(main) + "; sync -f /var")
	h.reboot()
	h.awaitReady()
	h.Must("kubetend", "maintenance", "off")
	if h.d == kubeadm {
		h.heals("programs", h.script("find /opt/cni/bin -mindepth 1 -delete"), "/opt/cni/bin")
		h.heals("programs", h.script(spoil("/opt/cni/bin/bridge")), "bridge")
		h.heals("programs", h.script("chmod -x "+artifacts+"/runtime/runc/bin/runc"), "runc")
	} else {
		h.heals("files", h.script("find "+k3sDir+"/data/cni -mindepth 1 -delete"))
	}
	h.runsAPod()
}

func lostFolder(h host) {
	objects := h.objects()
	h.sh("umount -l " + h.bundle() + " 2>/dev/null || true; mount --bind /dev/null " + h.bundle() + "; rm -r /var/lib/kubetend")
	s := h.awaitProblem("programs-damaged")
	if text := fmt.Sprint(s.Problems); !strings.Contains(text, "bring a bundle of "+s.Version) {
		h.t.Errorf("nothing says what to bring: %s", text)
	}
	// The bundle is back where it was after the boot.
	h.sh("rm -r /var/lib/kubetend; sync -f /var")
	h.reboot()
	h.awaitReady()
	h.runsAPod()
	h.equal("the objects", h.objects(), objects)
}

// loseState does something to both copies of the state, and boots. The node has to come back as the same one.
func (h host) loseState(command string, controlPlane host) {
	h.t.Helper()
	identity := func() string {
		s := h.status()
		return fmt.Sprint(s.Name, s.Role, s.Version, s.Address, s.Cluster.ID, controlPlane.kubectl("get", "node", h.Name, "-o", "jsonpath={.metadata.uid} {.metadata.labels}"))
	}
	before := identity()
	h.sh(fmt.Sprintf("kill -STOP %d; %s /var/lib/kubetend/state.json /var/lib/kubelet/kubetend-state.json; sync -f /var", h.status().Daemon.PID, command))
	h.reboot()
	h.awaitReady()
	h.equal("the node", identity(), before)
}

func lostState(h host) {
	objects := h.objects()
	for _, command := range []string{"rm", "truncate -s 100"} {
		h.loseState(command, h)
		h.awaitWeb()
	}
	h.equal("the objects", h.objects(), objects)
	if h.changed("up") {
		h.t.Error("the rebuilt state does not match the config")
	}
}

func withoutPauseLayer(overlay string) string {
	return "rm -r $(find " + overlay + "/snapshots -type f -name pause | sed 's|/fs/.*||')"
}

func damagedStore(h host) {
	root := "/var/lib/containerd"
	if h.d == k3s {
		root = k3sDir + "/agent/containerd"
	}
	overlay := root + "/io.containerd.snapshotter.v1.overlayfs"
	h.kubectl("run", "keeper", "--image", busybox, "--overrides", `{"spec": {"volumes": [{"name": "v", "emptyDir": {}}], "containers": [{"name": "keeper", "image": "`+busybox+`",
		"command": ["sh", "-c", "echo run >>/v/runs; sync; exec sleep 86400"], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]}}`)
	h.await("run", "kubectl", "exec", "keeper", "--", "cat", "/v/runs")
	for runs, fault := range []string{
		"dd if=/dev/urandom of=" + root + "/io.containerd.metadata.v1.bolt/meta.db bs=1024 count=32 conv=notrunc",
		"truncate -s 16384 " + overlay + "/metadata.db",
		withoutPauseLayer(overlay),
	} {
		h.t.Log(fault)
		h.heals("runtime-store", func() {
			// A containerd that runs would write its pages back.
			h.sh("pkill -STOP -x containerd; " + fault + "; sync -f /var")
			h.reboot()
		})
		h.awaitWeb()
		h.await(strings.Repeat("run\n", runs+2), "kubectl", "exec", "keeper", "--", "cat", "/v/runs")
	}
}

func strayManifest(h host) {
	if h.d != kubeadm {
		h.t.Skip("k3s has no static pods")
	}
	const copyIt = "cp " + manifests + "/kube-apiserver.yaml " + manifests + "/kube-apiserver.yaml.bak"
	h.sh(copyIt)
	h.apply("components: {apiServer: {args: {event-ttl: 2h}}}")
	h.want(h.Run("pgrep", "-af", "kube-apiserver.*--event-ttl=2h"), 0)
	h.heals("stray-manifests", h.script(copyIt), "kube-apiserver.yaml.bak")
	h.empty("the copies", h.existing(manifests+"/*.bak"))
	h.sh("ls /var/lib/kubetend-aside/*-edits" + manifests + "/kube-apiserver.yaml.bak")
}

// leave returns a script that fills the disk until so many MiB are free.
func leave(mebibytes int) string {
	return fmt.Sprintf("rm -f /var/filler; fallocate -l $(($(df --output=avail -B1 /var | tail -1) - %d)) /var/filler", mebibytes<<20)
}

func nearlyFullDisk(h host) {
	pods := h.webPods()
	h.sh(leave(2000))
	h.awaitProblem("disk-low")
	h.staysReady()
	h.equal("the pods", h.webPods(), pods)
	h.names("kubelet-refuses-pods", h.script(leave(500)), h.script("rm /var/filler"), "DiskPressure")
	h.awaitNoProblem("disk-low")
	h.awaitWeb()
}
