//go:build lab && e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/base/testdata/testenv"
	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestAddonsLoseNothing(t *testing.T) {
	story(t, labtest.Start(t, 2),
		chapter{"a bundle's chart does not pass for this node's values", ownValues},
		chapter{"a bundle and a version change together", bundleAndVersion},
		chapter{"a source that is gone prunes nothing", lostSources},
		chapter{"a claim does not go with its owner's owner", ownedClaims},
		chapter{"a bundle that is replaced on a worker is loaded", replacedBundle},
	)
}

func (h host) installHelm() {
	cache, err := lab.DefaultCache()
	if err == nil {
		_, err = os.Stat(cache.Helm())
	}
	if err != nil {
		testenv.Skipf(h.t, "'make lab' gets helm only with micromamba: %v", err)
	}
	h.WriteFile("/usr/local/bin/helm", string(h.read(cache.Helm())), 0o755)
}

// packAddons makes a bundle with a config's add-ons, whose sources under /root/src it then deletes.
func (h host) packAddons(config, path string) {
	h.t.Helper()
	h.WriteFile("/root/node.yaml", header+config, 0o600)
	h.sh(`mkdir -p /root/from/images; cd /root/from; tar -xf ` + bundle + ` kubeadm kubelet kubectl; tar -xOf ` + bundle + ` images.tar >images/base.tar
		kubetend bundle create --from . -f /root/node.yaml ` + path + `
		cd /; rm -r /root/from /root/src`)
}

func ownValues(h host) {
	h.Must("kubetend", "up", "--bundle", bundle)
	h.t.Run("with helm", func(t *testing.T) {
		h := hostOf(t, h.lab, 1)
		h.installHelm()
		h.WriteFile("/root/src/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}", 0o644)
		h.WriteFile("/root/src/db/templates/a.yaml", configMap("", "db", "{{.Values.password}}"), 0o644)
		h.WriteFile("/root/values.yaml", "password: template", 0o600)
		const config = "addons: [{name: db, helm: {chart: /root/src/db, values: [/root/values.yaml]}}]"
		h.packAddons(config, "/root/chart.tar")
		h.sh("rm /usr/local/bin/helm; echo 'password: own' >/root/values.yaml")

		h.want(h.withConfig(config, "up", "--bundle", "/root/chart.tar"), 1, "was not rendered with this host's /root/values.yaml")
		h.want(h.Run("kubectl", "get", "configmap", "db"), 1, "NotFound")
		h.sh("echo -n 'password: template' >/root/values.yaml; rm /root/chart.tar")
		h.Must("kubetend", "apply")
		h.equal("the value", h.value("db"), "template")
		h.uninstall("db")
	})
}

func bundleAndVersion(h host) {
	config := func(version string) string {
		return "addons: [{name: app, version: " + version + ", manifests: [/root/src/app.yaml]}]"
	}
	versions := []string{"v1.0.0", "v2.0.0"}
	for _, version := range versions {
		h.WriteFile("/root/src/app.yaml", configMap("", "app", version), 0o644)
		h.packAddons(config(version), "/root/"+version+".tar")
	}
	for _, version := range versions {
		h.want(h.withConfig(config(version), "up", "--bundle", "/root/"+version+".tar"), 0)
		h.equal("the content and the version", h.value("app")+" "+h.addon("app").Version, version+" "+version)
		h.sh("rm /root/" + version + ".tar")
	}
	h.equal("the upgrade", fmt.Sprint(h.addon("app").Upgrade), "{v1.0.0 v2.0.0 completed}")
	h.uninstall("app")
}

func lostSources(h host) {
	const config = "addons: [{name: shop, manifests: [/shop, /addons/more.yaml]}]"
	h.WriteFile("/shop/web.yaml", configMap("", "web", "w"), 0o644)
	h.WriteFile("/shop/prices.yaml", configMap("", "prices", "p"), 0o644)
	h.WriteFile("/disk/db/db.yaml", configMap("", "db", "d"), 0o644)
	h.writeAddon("more", configMap("", "more", "m"))
	h.sh("ln -s /disk/db /shop/db; cp -a /shop /disk /root")
	h.apply(config)
	wantAll := func() {
		h.t.Helper()
		h.equal("the objects", h.value("web")+h.value("prices")+h.value("db")+h.value("more"), "wpdm")
	}
	for script, want := range map[string]string{
		"rm -r /disk/db":                   "/shop/db is a link that cannot be followed",
		"rm /disk/db/db.yaml":              "remove: [sources]",
		"echo >/shop/prices.yaml":          "is empty",
		"echo '# soon' >/shop/prices.yaml": "remove: [sources]",
	} {
		h.sh(script)
		h.want(h.Run("kubetend", "apply"), 1, want)
		wantAll()
		h.sh("cp -a /root/shop /root/disk /")
		h.Must("kubetend", "apply")
	}
	shorter := strings.Replace(config, ", /addons/more.yaml]", "]", 1)
	h.want(h.withConfig(shorter, "apply"), 1, "/addons/more.yaml is gone", "remove: [sources]")
	wantAll()
	h.apply(strings.Replace(shorter, "manifests:", "remove: [sources], manifests:", 1))
	h.awaitGone("configmap", "more")
	h.uninstall("shop")
}

func ownedClaims(h host) {
	h.writeAddon("widgets", widgetCRD, widget)
	h.apply("addons:\n" + own("widgets", "ready: [{kind: Widget}]"))
	owned := func(kind, name, apiVersion, ownerKind, owner, spec string) {
		uid := h.kubectl("get", ownerKind, owner, "-o", "jsonpath={.metadata.uid}")
		h.create(fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}, %s}",
			kind, name, apiVersion, ownerKind, owner, uid, spec))
	}
	owned("ConfigMap", "between", "example.com/v1", "Widget", "first", "")
	owned("PersistentVolumeClaim", "data", "v1", "ConfigMap", "between", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}")

	h.apply("addons: [{name: widgets, state: absent, remove: [crds]}]")
	h.equal("what is kept", fmt.Sprint(h.addon("widgets").Kept), "[CustomResourceDefinition widgets.example.com Widget default/first]")
	h.equal("the claim", h.kubectl("get", "pvc", "data", "-o", "jsonpath={.metadata.name}{.metadata.deletionTimestamp}"), "data")
	h.uninstall("widgets")
}

func replacedBundle(h host) {
	const image = "lab.test/added:1"
	n2 := h.n(2)
	n2.sh("ln -s " + bundle + " /root/variant.tar")
	h.want(n2.withConfig("artifacts: {bundle: /root/variant.tar}\njoin: {token: "+strings.TrimSpace(h.token("worker"))+"}", "up"), 0)
	n2.makeBundle(bundle, variant{images: map[string]files{image: {"sleep": h.read("/bin/busybox")}}})
	if !n2.changed("apply") || n2.changed("up") {
		h.t.Error("only the first look at the new bundle is a change")
	}
	h.kubectl("run", "added", "--image", image, "--overrides", `{"spec":{"nodeName":"n2"}}`, "--", "sleep", "600")
	h.kubectl("wait", "--for=condition=Ready", "pod/added", "--timeout", waitTimeout.String())
}
