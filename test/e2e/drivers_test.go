//go:build lab

package e2e

import (
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// driver is all that the scenarios in this file know of a distribution.
type driver struct {
	name string
	// main is the child that restart acts on, and build ends the names of its versions.
	main, build string
	kubeconfig  string
	// kubelet is kubelet's kubeconfig, and etcd the folder of its member's data.
	kubelet, etcd string
}

const k3sDir = "/var/lib/rancher/k3s"

var (
	kubeadm = driver{"kubeadm", "kubelet", "", "/etc/kubernetes/admin.conf", "/etc/kubernetes/kubelet.conf", "/var/lib/etcd/member"}
	k3s     = driver{"k3s", "k3s", "+k3s1", "/etc/rancher/k3s/k3s.yaml", k3sDir + "/agent/kubelet.kubeconfig", k3sDir + "/server/db/etcd/member"}
)

func (d driver) old() string                  { return "v1.33.4" + d.build }
func (d driver) new() string                  { return "v1.34.3" + d.build }
func (d driver) bundle(version string) string { return "/srv/bundles/" + version + ".tar" }
func (d driver) config(more string) string    { return "distribution: " + d.name + "\n" + more }

func TestK3s(t *testing.T) {
	k3s.firstBoot(hostOf(t, labtest.Start(t, 1), 1), k3s.new())
}

// eachDriver runs a scenario once for each distribution.
func eachDriver(t *testing.T, run func(*testing.T, driver)) {
	for _, d := range []driver{k3s, kubeadm} {
		t.Run(d.name, func(t *testing.T) { run(t, d) })
	}
}

// story is the one for hosts that all run the driver's distribution.
func (d driver) story(t *testing.T, nodes int, chapters ...chapter) {
	lab := labtest.Start(t, nodes)
	for n := 1; n <= nodes; n++ {
		d.choose(hostOf(t, lab, n))
	}
	for i, c := range chapters {
		chapters[i].run = func(h host) { h.d = d; c.run(h) }
	}
	story(t, lab, chapters...)
}

// choose makes the distribution that of any config on the host.
func (d driver) choose(h host) {
	if d.useKubeconfig(h); d != kubeadm {
		h.WriteFile(configFile+".d/distribution.yaml", d.config(""), 0o644)
	}
}

// bundle is the newest of the host's distribution.
func (h host) bundle() string {
	if h.d == kubeadm {
		return bundle
	}
	return h.d.bundle(h.d.new())
}

// useKubeconfig leads the lab's KUBECONFIG to the driver's.
func (d driver) useKubeconfig(h host) {
	if d.kubeconfig != kubeadm.kubeconfig {
		h.sh("mkdir -p /etc/kubernetes; ln -sf " + d.kubeconfig + " " + kubeadm.kubeconfig + "; sync -f /etc/kubernetes")
	}
}

func (d driver) firstBoot(h host, version string) {
	d.useKubeconfig(h)
	h.want(h.withConfig(d.config(""), "up", "--bundle", d.bundle(version)), 0, "The node is ready")
	h.want(h.Run("kubetend", "status"), 0, version+" ("+d.name+")")
	h.equal("the Node", h.kubectl("get", "nodes", "-o", `jsonpath={.items[*].metadata.name} {..conditions[?(@.type=="Ready")].status}`), "n1 True")
	h.equal("CoreDNS", h.kubectl("-n", "kube-system", "get", "deployment", "coredns", "-o", `jsonpath={..conditions[?(@.type=="Available")].status}`), "True")
	h.startWeb()
	h.awaitWeb()
	if h.changed("up") {
		h.t.Error("a second up says that it changed something")
	}
}

func (d driver) backUpAndRestore(h host) {
	h.kubectl("create", "secret", "generic", "precious", "--from-literal", "a=b")
	w := h.startWriter(h)
	before := w.count()
	name := strings.TrimSpace(h.Must("kubetend", "backup", "create"))
	w.finish(h)
	h.kubectl("delete", "secret", "precious")
	late := h.nextRevision("too-late")

	h.Must("kubetend", "backup", "restore", name, "--yes")
	// The writer's kubeconfig is from before the restore.
	h.kubectl("--kubeconfig", "/root/admin.conf", "get", "secret", "precious")
	h.kubectl(append([]string{"get", "configmap"}, w.acked[:before]...)...)
	h.want(h.Run("kubectl", "get", "configmap", "too-late"), 1, "NotFound")
	if now := h.nextRevision("later"); now < late+1e8 {
		h.t.Errorf("the revision went from %d to %d", late, now)
	}
	h.awaitWeb()
}
