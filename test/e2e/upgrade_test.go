//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestUpgradeAndGoBack(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a path that Kubernetes does not allow is refused", refusedPaths},
		chapter{"every part moves, and the pods stay", upgradeAlone},
		chapter{"the data goes back only when that is confirmed", rollBackData},
	)
}

// listVersions lists what runs, as Kubernetes sees it.
const listVersions = `{ kubectl get nodes -o 'jsonpath={range .items[*]}kubelet:{..kubeletVersion}{"\n"}{end}'
		kubectl -n kube-system get pods -o 'jsonpath={range .items[?(@.status.phase=="Running")]}{.spec.containers[0].image}{"\n"}{end}'
		} | sed 's|.*/||' | grep -v '^coredns' | sort -u | xargs`

// awaitVersions waits until all of Kubernetes is at one version, and etcd at another.
func (h host) awaitVersions(kubernetes, etcd string) {
	h.t.Helper()
	want := strings.ReplaceAll("etcd:"+etcd+" kube-apiserver:V kube-controller-manager:V kube-proxy:V kube-scheduler:V kubelet:V", "V", kubernetes)
	h.eventually(want, func() error {
		if r := h.Run(shell(listVersions)...); r.Code != 0 || strings.TrimSpace(r.Stdout) != want {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	h.want(h.Run("kubectl", "get", "--raw", "/version"), 0, kubernetes)
}

// The tags of etcd that the two versions of kubeadm name.
const oldEtcd, newEtcd = "3.5.21-0", "3.6.5-0"

func refusedPaths(h host) {
	h.Must("kubetend", "up", "--bundle", oldBundle)
	h.want(h.Run("kubetend", "upgrade", "v1.40.0"), 2, "leads through v1.38")
	h.want(h.withConfig("version: v1.33.3", "apply"), 2, "downgraded")
	h.want(h.Run("kubetend", "upgrade", "v1.34.3", "--bundle", oldBundle), 2, "v1.33.4")
	h.want(h.Run("kubetend", "rollback"), 1, "no upgrade")
	h.want(h.Run("kubetend", "status"), 0, "support of Kubernetes v1.33 ended", "next step is v1.34.3")
	h.want(h.Run("kubetend", "plan", "--version", current), 0, "v1.34.3, v1.35.12, v1.36.8, "+current+" in turn")
	h.want(h.Run("kubetend", "plan", "--version", "v1.34.3"), 0, "v1.33.4 -> v1.34.3", "datastore:prove", "kubelet:drain")
}

func upgradeAlone(h host) {
	h.startWeb()
	h.addHook("note", "")
	h.kubectl("create", "secret", "generic", "before", "--from-literal", "a=b")
	const web = "pgrep -x httpd"
	const dns = "kubectl -n kube-system get deployment coredns -o jsonpath={..image}"
	process, oldDNS := h.sh(web), h.sh(dns)

	h.want(h.Run("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle), 0, "The node is on v1.34.3")
	h.awaitVersions("v1.34.3", newEtcd)
	if h.sh(dns) == oldDNS || h.changed("upgrade", "v1.34.3") {
		h.t.Errorf("CoreDNS is still %s, or a second upgrade says that it changed something", oldDNS)
	}
	h.equal("the web server's process", h.sh(web), process)
	h.equal("hooks", h.hooked(), "note=upgrade")
	h.equal("the status", fmt.Sprint(h.status().Upgrade, h.status().codes()), "{v1.33.4 v1.34.3 upgraded } []")
	h.want(h.Run("/usr/local/bin/kubeadm", "upgrade", "plan", "v1.34.3"), 0, "Cluster version: 1.34.3", "kubeadm version: v1.34.3")
	h.awaitWeb()
}

func rollBackData(h host) {
	h.kubectl("create", "secret", "generic", "after", "--from-literal", "a=b")
	name := strings.TrimSpace(h.Must("kubetend", "backup", "create"))
	h.want(h.Run("kubetend", "backup", "verify", name), 0, "v1.34.3")
	h.want(h.Run("kubetend", "backup", "list"), 0, name, "before-upgrade")

	h.want(h.Run("kubetend", "rollback", "--data"), 2, "--yes", "are lost")
	h.Must("kubetend", "rollback", "--data", "--yes")
	h.awaitVersions("v1.33.4", oldEtcd)
	h.equal("the Secrets", h.kubectl("get", "secrets", "-o", "name"), "secret/before")
	h.sh("test -s /var/lib/kubetend-aside/*-restore-saved/var/lib/etcd/member/snap/db")
	h.awaitWeb()
}
