//go:build lab && e2e

package e2e

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestUpgradesThatFail(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a version that is not to be had stops nothing", nothingToFetch},
		chapter{"a broken etcd gives way to its snapshot", brokenEtcd},
		chapter{"a broken API server is taken back", brokenAPIServer},
		chapter{"a broken kubelet is taken back", brokenKubelet},
		chapter{"a window holds the config's upgrade", window},
		chapter{"rollback keeps the data", rollBack},
	)
}

func nothingToFetch(h host) {
	h.Must("kubetend", "up", "--bundle", oldBundle)
	h.startWeb()
	h.kubectl("create", "secret", "generic", "kept", "--from-literal", "a=b")
	containers := h.containers()
	h.want(h.Run("kubetend", "upgrade", "v1.34.3"), 1, "has failed", "cannot be pulled")
	h.want(h.Run("kubetend", "upgrade", "v1.34.3", "--stage", "--bundle", nextBundle), 0, "is staged")
	h.equal("containers", h.containers(), containers)
	h.Must("kubetend", "upgrade", "v1.33.4")
	h.empty("problems", strings.Join(h.status().codes(), " "))

	h.Must("kubetend", "stop")
	h.want(h.Run("kubetend", "upgrade", "v1.34.3"), 1, "only a ready one")
	h.Must("kubetend", "start")
}

// wantRolledBack checks that an upgrade has ended on the old version, with its cause.
func (h host) wantRolledBack(r labtest.Result, etcd, objects, cause string) {
	h.t.Helper()
	h.want(r, 1, "was rolled back", cause)
	h.want(h.Run("kubetend", "status"), 0, "rolled-back", cause)
	h.awaitVersions("v1.33.4", etcd)
	h.equal("objects", h.objects(), objects)
	h.awaitWeb()
}

func brokenEtcd(h host) {
	// It spoils the data before it exits, as a migration that fails might.
	broken := h.failing("etcd")
	broken["etcd"] = []byte("#!/bin/sh\necho spoilt >/var/lib/etcd/member/snap/db\necho this etcd is broken >&2\nexit 3\n")
	objects, path := h.objects(), h.makeBundle(nextBundle, variant{images: map[string]files{"registry.k8s.io/etcd:" + newEtcd: broken}})
	h.wantRolledBack(h.Run("kubetend", "upgrade", "v1.34.3", "--bundle", path), oldEtcd, objects, "this etcd is broken")
	h.equal("what it left", h.sh("cat /var/lib/kubetend-aside/*-upgrade/var/lib/etcd/member/snap/db"), "spoilt")
}

func brokenAPIServer(h host) {
	path := h.makeBundle(nextBundle, variant{images: map[string]files{"registry.k8s.io/kube-apiserver:v1.34.3": h.failing("kube-apiserver")}})
	objects, config := h.objects(), "version: v1.34.3\nartifacts: {bundle: "+path+"}"
	h.wantRolledBack(h.withConfig(config, "apply"), newEtcd, objects, "this kube-apiserver is broken")

	containers := h.containers()
	h.want(h.withConfig(config, "apply"), 0, "rolled-back")
	h.equal("containers after the same config again", h.containers(), containers)
	h.apply("")
}

func brokenKubelet(h host) {
	objects, member, path := h.objects(), h.memberID(), h.makeBundle(nextBundle, variant{script: "cp /bin/busybox kubelet"})
	h.wantRolledBack(h.Run("kubetend", "upgrade", "v1.34.3", "--bundle", path), newEtcd, objects, "kubelet: applet not found")
	h.equal("etcd's member", h.memberID(), member)
	h.want(h.Run("/usr/local/bin/kubelet", "--version"), 0, "v1.33.4")
}

func window(h host) {
	const config = "version: v1.34.3\nartifacts: {bundle: " + nextBundle + "}\nupgrade: {window: {duration: 1m, start: '%s'}}"
	containers := h.containers()
	h.want(h.withConfig(fmt.Sprintf(config, "0 0 29 2 *"), "apply"), 0, "window opens at")
	h.equal("containers", h.containers(), containers)
	h.apply(fmt.Sprintf(config, "* * * * *"))
	h.awaitVersions("v1.34.3", newEtcd)
}

func rollBack(h host) {
	h.kubectl("create", "secret", "generic", "newer", "--from-literal", "a=b")
	objects := h.objects()
	h.want(h.Run("kubetend", "rollback"), 0, "The node is on v1.33.4")
	h.reboot()
	h.awaitReady()
	h.awaitVersions("v1.33.4", newEtcd)
	h.equal("objects", h.objects(), objects)
	h.equal("problems", strings.Join(h.status().codes(), " "), "config-overruled")
	h.awaitWeb()
}

// TestUpgradeOfAnOldEtcd has one that calls itself 3.5.21: no build of that release is at hand.
func TestUpgradeOfAnOldEtcd(t *testing.T) {
	h := hostOf(t, labtest.Start(t, 1), 1)
	cache, err := lab.DefaultCache()
	if err != nil {
		t.Fatal(err)
	}
	etcd := h.read(cache.Path("etcd-3.5", "etcd"))
	version := regexp.MustCompile(`go\.etcd\.io/etcd/server/v3\tv(3\.5\.\d\d)`).FindSubmatch(etcd)[1]

	const bridge = "registry.k8s.io/etcd:3.5.26-0"
	older := files{"etcd": bytes.ReplaceAll(etcd, version, []byte("3.5.21"))}
	h.Must("kubetend", "up", "--bundle", h.makeBundle(oldBundle, variant{images: map[string]files{"registry.k8s.io/etcd:" + oldEtcd: older}}))
	h.startWeb()
	h.want(h.Run("kubetend", "upgrade", "v1.34.3", "--bundle", nextBundle), 1, "only by way of", "--image "+bridge)

	const point = "upgrade/datastore:wait-api"
	h.Must("kubetend", "debug", "break", "set", point)
	h.Must("kubetend", "upgrade", "v1.34.3", "--no-wait", "--bundle", h.makeBundle(nextBundle, variant{images: map[string]files{bridge: {"etcd": etcd}}}))
	h.awaitStatus("the first etcd stage", func(s status) bool { return s.Operation.Held == point })
	h.want(h.Run("busybox", "wget", "-qO-", "http://127.0.0.1:2381/metrics"), 0, `server_version="`+string(version))
	h.Must("kubetend", "debug", "break", "clear", point)
	h.Must("kubetend", "upgrade", "v1.34.3")
	h.awaitVersions("v1.34.3", newEtcd)
	h.awaitWeb()
}
