//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestAddonEngine(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a bundle carries the sources", addonsFromABundle},
		chapter{"come up", addonsComeUp},
		chapter{"are kept", addonsAreKept},
		chapter{"go", addonsGo},
		chapter{"a chart goes through helm", chart},
		chapter{"bad sources delete nothing", badSources},
		chapter{"failures name the object", addonFailures},
		chapter{"a terminating CRD is not established", terminatingCRD},
		chapter{"what holds data or was there before is kept", consent},
		chapter{"a catalogue entry replaces nothing unasked", catalogueOrigins},
		chapter{"a record that cannot be written is reported", unwritableRecord},
		chapter{"upgrades take turns", addonUpgrades},
		chapter{"a power cut loses no pruning", pruneAcrossPowerCut},
	)
}

func addonsFromABundle(h host) {
	h.WriteFile("/srv/www/remote.yaml", configMap("", "remote", "from a URL"), 0o644)
	h.WriteFile("/root/src/folder/deeper/a.yml", configMap("", "folder", "from a folder"), 0o644)
	h.WriteFile("/root/src/folder/README", "not a manifest", 0o644)
	h.WriteFile("/root/src/base/web.yaml", strings.Replace(workload("default", "web"), busybox, "example.com/web:1", 1), 0o644)
	h.WriteFile("/root/src/base/kustomization.yaml", "resources: [web.yaml]\nnamePrefix: my-", 0o644)
	h.sh("busybox httpd -p 127.0.0.1:8099 -h /srv/www")
	config := fmt.Sprintf(`addons:
- {name: files, manifests: [/root/src/folder, "http://127.0.0.1:8099/remote.yaml#sha256=%.64s"]}
- name: web
  kustomize: /root/src/base
  images: {example.com/web: lab.test/busybox}
  patches: [{kind: Deployment, patch: "spec: {replicas: 2}"}]
`, h.sh("sha256sum /srv/www/remote.yaml"))
	h.packAddons(config, "/root/edge.tar")
	h.sh("rm /srv/www/remote.yaml")

	h.want(h.withConfig(config, "up", "--bundle", "/root/edge.tar"), 0, "The node is ready")
	h.equal("values", h.value("remote")+", "+h.value("folder"), "from a URL, from a folder")
	h.equal("the Deployment", h.kubectl("get", "deployment", "my-web", "-o", "jsonpath={.status.readyReplicas} {..image}"), "2 "+busybox)
	if h.changed("up") {
		h.t.Error("a second up says that it changed something")
	}

	// The bundle's copy does not come back in place of newer files that go missing.
	h.WriteFile("/root/src/folder/a.yaml", configMap("", "folder", "newer"), 0o644)
	h.Must("kubetend", "apply")
	h.sh("rm -r /root/src")
	h.want(h.Run("kubetend", "apply"), 1, "/root/src/folder")
	h.equal("the value", h.value("folder"), "newer")
	h.uninstall("files", "web")
}

func chart(h host) {
	h.WriteFile("/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}", 0o644)
	h.WriteFile("/charts/db/templates/a.yaml", configMap("", "db", "{{.Values.size}} {{.Capabilities.KubeVersion}} {{randAlpha 20}}"), 0o644)
	h.WriteFile("/charts/db/templates/b.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {password: "{{randAlphaNum 16 | b64enc}}"}}`, 0o644)
	h.WriteFile("/charts/a, b.yaml", "size: large", 0o644)
	const config = `addons: [{name: db, namespace: data, helm: {chart: /charts/db, values: ["/charts/a, b.yaml"]}}]`
	h.want(h.withConfig(config, "apply"), 1, "a chart needs helm")

	h.installHelm()
	h.apply(config)
	value := func() string {
		return h.kubectl("-n", "data", "get", "configmap", "db", "-o", "jsonpath={.data.value}")
	}
	first := value()
	h.apply(strings.Replace(config, "helm:", "ready: [{kind: ConfigMap}], helm:", 1))
	if !strings.HasPrefix(first, "large "+current+" ") || h.changed("apply") || value() != first {
		h.t.Errorf("the value was %q, and with a new rule is %q", first, value())
	}
	const password = "kubectl -n data get secret db -o jsonpath={.data.password}"
	before := h.sh(password)
	h.WriteFile("/charts/a, b.yaml", "size: small", 0o644)
	h.Must("kubetend", "apply")
	h.equal("the size", value()[:5], "small")
	h.equal("the password", h.sh(password), before)
	h.uninstall("db")
}

func badSources(h host) {
	config := "addons:\n" + own("notes")
	h.writeAddon("notes", configMap("", "notes", "good"))
	h.apply(config)
	for script, want := range map[string]string{
		": >/addons/notes.yaml":               "is empty",
		"echo 'kind: [' >/addons/notes.yaml":  "/addons/notes.yaml, document 1",
		"echo '# soon' >/addons/notes.yaml":   "holds no objects",
		"mv /addons/notes.yaml /addons/moved": "no such file",
	} {
		h.sh(script)
		h.want(h.Run("kubetend", "apply"), 1, "addon-failed", want)
		// The last good content is still kept up.
		h.kubectl("delete", "configmap", "notes")
		h.await("good", "kubectl", "get", "configmap", "notes", "-o", "jsonpath={.data.value}")
	}
	h.WriteFile("/srv/www/remote.yaml", configMap("", "notes", "altered"), 0o644)
	h.want(h.withConfig(`addons: [{name: notes, manifests: ["http://127.0.0.1:8099/remote.yaml#sha256=`+strings.Repeat("0", 64)+`"]}]`, "apply"), 1, "SHA-256")
	h.equal("the value", h.value("notes"), "good")
	h.uninstall("notes")
}

func job(script string) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: %q, command: [sh, -c, %q]}]}}}`, busybox, script)
}

func addonFailures(h host) {
	config := "addons:\n" + own("app", "stall: 20s") + own("after", "dependsOn: [app]")
	h.writeAddon("after", configMap("", "after", "1"))
	for _, c := range []struct{ manifest, object, reason string }{
		{configMap("", "Bad_Name", "1"), "ConfigMap default/Bad_Name", "RFC 1123"},
		{configMap("", "typo", "1") + "\ndta: {}", "ConfigMap default/typo", "field not declared"},
		{widget, "Widget first", "no CRD defines it"},
		{strings.Replace(workload("default", "app"), busybox, "lab.test/missing:1\n          imagePullPolicy: Never", 1), "no progress for 20s: Deployment default/app", "ErrImageNeverPull"},
		{job("exit 7"), "Job default/once", "exit status 7"},
	} {
		h.writeAddon("app", c.manifest)
		h.want(h.withConfig(config, "apply"), 1, "addon-failed", c.object, c.reason)
		h.want(h.Run("kubetend", "status"), 0, "ready")
		h.want(h.Run("kubectl", "get", "configmap", "after"), 1, "NotFound")
	}
	h.writeAddon("app", job("true"))
	h.apply(config)
	h.equal("what is left", h.kubectl("get", "deployments,jobs", "-o", "name"), "job.batch/once")

	h.writeAddon("rival", configMap("", "after", "2"))
	h.want(h.withConfig(config+own("rival"), "apply"), 1, "belongs to the add-on after")
	h.equal("the value", h.value("after"), "1")
	h.uninstall("app", "after", "rival")
}

func terminatingCRD(h host) {
	h.writeAddon("widgets", widgetCRD, widget)
	h.apply("addons:\n" + own("widgets", "ready: [{kind: Widget}]"))
	h.kubectl("patch", "widget", "first", "--type", "merge", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	old := h.kubectl("get", "widget", "first", "-o", "jsonpath={.metadata.uid}")
	h.kubectl("delete", "crd", "widgets.example.com", "--wait=false")
	h.awaitAddon("widgets", "progressing", "CustomResourceDefinition widgets.example.com: is being deleted")
	h.kubectl("patch", "widget", "first", "--type", "merge", "-p", `{"metadata":{"finalizers":null}}`)
	h.awaitAddon("widgets", "ready")
	if now := h.kubectl("get", "widget", "first", "-o", "jsonpath={.metadata.uid}"); now == old {
		h.t.Error("the Widget is still the old one")
	}
	h.uninstall("widgets")
}

func consent(h host) {
	const claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data, namespace: vault}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}"
	config := "addons:\n" + own("vault", "ready: [{kind: PersistentVolumeClaim}]")
	h.kubectl("create", "configmap", "earlier")
	h.writeAddon("vault", namespace("vault"), claim, configMap("", "earlier", "1"), configMap("vault", "plain", "1"))
	h.apply(config)
	h.writeAddon("vault", namespace("vault"), configMap("vault", "plain", "1"))
	h.apply(config)
	h.equal("what pruning keeps", fmt.Sprint(h.addon("vault").Kept), "[ConfigMap default/earlier PersistentVolumeClaim vault/data]")
	h.apply("addons: [{name: vault, state: absent, remove: [namespaces]}]")
	h.equal("the claim", h.kubectl("-n", "vault", "get", "pvc", "data", "-o", "jsonpath={.metadata.name}{.metadata.deletionTimestamp}"), "data")
	h.equal("the earlier ConfigMap", h.value("earlier"), "1")
	h.uninstall("vault")
	h.empty("what is left", h.kubectl("get", "--ignore-not-found", "namespace/vault", "configmap/earlier"))
}

func catalogueOrigins(h host) {
	h.apply("addons: [{name: debug-user}]")
	h.writeAddon("debug-user", configMap("", "more", "1"))
	h.want(h.withConfig("addons:\n"+own("debug-user"), "apply"), 1, "cannot change between")
	h.kubectl("get", "clusterrole", "kubetend:debug")

	const config = "addons: [{name: kube-vip, version: VERSION, options: {apiAddress: 192.0.2.1}, ready: [{kind: DaemonSet}], upstream: {kube-vip-cloud-controller.yaml: /addons/debug-user.yaml}}]"
	h.create(`apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-vip-ds, namespace: kube-system}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: kube-vip-ds}}
  template:
    metadata: {labels: {app.kubernetes.io/name: kube-vip-ds}}
    spec: {nodeSelector: {runs: nowhere}, containers: [{name: kube-vip, image: "example.com/kube-vip:v1.2.0"}]}`)
	h.want(h.withConfig(strings.Replace(config, "VERSION", "v1.1.0", 1), "apply"), 1, "v1.2.0 is installed")
	h.apply(strings.Replace(config, "VERSION", "v1.2.0", 1))
	h.want(h.withConfig("addons: [{name: kube-vip, state: absent}]", "apply"), 1, "was there before")
	h.uninstall("debug-user", "kube-vip")
}

func unwritableRecord(h host) {
	h.writeAddon("gate", `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: gate}
webhooks:
  - name: gate.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {service: {namespace: default, name: missing}}
    objectSelector: {matchExpressions: [{key: kubetend.io/addons, operator: Exists}]}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}]`)
	h.kubectl("create", "-f", "/addons/gate.yaml")
	h.writeAddon("notes", configMap("", "notes", "1"))
	h.want(h.withConfig("addons:\n"+own("notes", "stall: 5s"), "apply"), 1, "cannot be written", "gate.example.com")
	h.kubectl("delete", "-f", "/addons/gate.yaml")
	h.awaitReady()
	h.uninstall("notes")
}

func addonUpgrades(h host) {
	release := func(version string) string {
		for _, name := range []string{"one", "two"} {
			h.writeAddon(name+version, workload("default", name), workload("default", name+"-"+version[1:2]), configMap("", name, version))
		}
		return fmt.Sprintf("addons: [{name: one, version: %s, manifests: [/addons/one%[1]s.yaml]}, {name: two, version: %[1]s, manifests: [/addons/two%[1]s.yaml]}]", version)
	}
	h.apply(release("v1.0.0"))
	h.sh("touch /gates/two /gates/one-2")
	h.awaitAddon("two", "progressing")
	h.submit(release("v2.0.0"))
	h.awaitAddon("one", "progressing", "one-2")
	h.awaitAddon("two", "progressing", "waits until v1.0.0 is healthy")
	h.sh("rm /gates/two")
	h.awaitAddon("two", "waiting", "for that of one")
	h.equal("versions", h.value("one")+" "+h.value("two"), "v2.0.0 v1.0.0")
	h.sh("rm /gates/one-2")
	h.awaitReady()
	h.equal("the upgrades", fmt.Sprint(h.addon("one").Upgrade, h.addon("two").Upgrade), "{v1.0.0 v2.0.0 completed} {v1.0.0 v2.0.0 completed}")

	h.want(h.withConfig(release("v1.0.0"), "apply"), 1, "is not downgraded")
	h.equal("after a downgrade", h.value("one")+" "+h.addon("one").Upgrade.State, "v2.0.0 refused")

	h.sh("touch /gates/one-3 /gates/two-3")
	h.want(h.withConfig(strings.ReplaceAll(release("v3.0.0"), "version:", "stall: 10s, version:"), "apply"), 1, "no progress")
	h.eventually("both upgrades to have failed", func() error {
		if got := h.addon("one").Upgrade.State + " " + h.addon("two").Upgrade.State; got != "failed failed" {
			return fmt.Errorf("they are %s", got)
		}
		return nil
	})
	h.uninstall("one", "two")
}

func pruneAcrossPowerCut(h host) {
	many := func(prefix string) (documents []string) {
		for i := range 1000 {
			documents = append(documents, configMap("many", fmt.Sprint(prefix, i), "1"))
		}
		return append(documents, namespace("many"))
	}
	h.writeAddon("many", many("old-")...)
	h.submit("addons:\n" + own("many"))
	h.await("old-", "kubectl", "-n", "many", "get", "configmaps", "-o", "name")
	h.writeAddon("many", many("new-")...)
	h.reboot()
	h.awaitReady()
	names := h.kubectl("-n", "many", "get", "configmaps", "-o", "name")
	h.equal("old and new objects", fmt.Sprint(strings.Count(names, "old-"), strings.Count(names, "new-")), "0 1000")
}
