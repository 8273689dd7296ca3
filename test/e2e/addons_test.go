//go:build lab

package e2e

import (
	"fmt"
	"strings"
)

type addonStatus struct {
	Name, State, Version, Reason, Evidence string
	Upgrade                                struct{ From, To, State string }
	Kept                                   []string
}

func (h host) addon(name string) addonStatus {
	h.t.Helper()
	for _, a := range decode[struct{ Addons []addonStatus }](h, h.Run("kubetend", "addons", "list", "-o", "json")).Addons {
		if a.Name == name {
			return a
		}
	}
	return addonStatus{}
}

// is checks the state, and that each text is among the reasons.
func (a addonStatus) is(state string, texts ...string) error {
	for _, text := range append(texts, "") {
		if a.State != state || !strings.Contains(a.Reason+"\n"+a.Evidence, text) {
			return fmt.Errorf("%+v", a)
		}
	}
	return nil
}

func (h host) awaitAddon(name, state string, texts ...string) {
	h.t.Helper()
	h.eventually(fmt.Sprintf("%s to be %s with %q", name, state, texts), func() error { return h.addon(name).is(state, texts...) })
}

// submit applies a config without waiting for its add-ons.
func (h host) submit(config string) {
	h.t.Helper()
	h.want(h.withConfig(config, "apply", "--no-wait"), 0)
}

// awaitGone waits until kubectl get finds nothing.
func (h host) awaitGone(args ...string) {
	h.t.Helper()
	h.eventually(fmt.Sprint(args, " to go"), func() error {
		if r := h.Run(append([]string{"kubectl", "get", "--ignore-not-found", "-o", "name"}, args...)...); r.Code != 0 || r.Stdout != "" {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
}

// writeAddon writes the documents to /addons/NAME.yaml.
func (h host) writeAddon(name string, documents ...string) {
	h.t.Helper()
	h.WriteFile("/addons/"+name+".yaml", strings.Join(documents, "\n---\n"), 0o600)
}

// own is the list item of an add-on that writeAddon has written.
func own(name string, keys ...string) string {
	return fmt.Sprintf("- {name: %s, manifests: [/addons/%[1]s.yaml], %s}\n", name, strings.Join(keys, ", "))
}

// workload is a Deployment that is ready unless the host has the file /gates/NAME.
func workload(namespace, name string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {namespace: %s, name: %s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec:
      terminationGracePeriodSeconds: 0
      volumes: [{name: gates, hostPath: {path: /gates, type: DirectoryOrCreate}}]
      containers:
        - name: main
          image: %s
          command: [sleep, "86400"]
          volumeMounts: [{name: gates, mountPath: /gates}]
          readinessProbe: {exec: {command: [test, "!", -e, /gates/%[2]s]}, periodSeconds: 1, failureThreshold: 1}`, namespace, name, busybox)
}

func configMap(namespace, name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: %q, name: %s}\ndata: {value: %q}", namespace, name, value)
}

func namespace(name string) string {
	return "apiVersion: v1\nkind: Namespace\nmetadata: {name: " + name + "}"
}

const (
	widgetCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
	widget     = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: first}"
	widgetRule = "ready: [{kind: Widget, field: status.phase, equals: Made}]"
)

func (h host) writeStatus(namespace, object, status string) {
	h.t.Helper()
	h.kubectl("-n", namespace, "patch", object, "--subresource", "status", "--type", "merge", "-p", `{"status":`+status+"}")
}

// shop has a slow and a fast branch between base and top, and extra beside them.
func shop() string {
	return "addons:\n" + own("top", "dependsOn: [slow, fast]") + own("slow", "dependsOn: [base]") + own("fast", "dependsOn: [base]") +
		own("base", "namespace: shop", widgetRule) + own("extra", "bestEffort: true")
}

func addonsComeUp(h host) {
	h.writeAddon("base", widget, widgetCRD, namespace("shop"))
	h.writeAddon("slow", workload("shop", "slow"))
	h.writeAddon("fast", workload("shop", "fast"), configMap("shop", "prices", "1"), configMap("shop", "offers", "1"))
	h.writeAddon("top", workload("shop", "top"))
	h.writeAddon("extra", configMap("late", "extra", "1"))
	h.WriteFile("/gates/slow", "", 0o644)
	h.submit(shop())

	h.awaitAddon("base", "progressing", "Widget shop/first: status.phase is unset, not Made")
	h.awaitAddon("fast", "waiting", "base")
	h.empty("Deployments before their dependency is ready", h.kubectl("-n", "shop", "get", "deployments", "-o", "name"))
	h.writeStatus("shop", "widget/first", `{"phase":"Made"}`)

	h.awaitAddon("fast", "ready")
	h.awaitAddon("slow", "progressing", "Deployment shop/slow", "ContainersNotReady")
	h.equal("Deployments", h.kubectl("-n", "shop", "get", "deployments", "-o", "jsonpath={range .items[*]}{.metadata.name}={.status.readyReplicas} {end}"), "fast=1 slow=")
	h.want(h.Run("kubetend", "wait", "--timeout", "2s"), 3, "the add-on slow: Deployment shop/slow")
	h.want(h.Run("kubetend", "addons", "graph"), 0, "top (waiting)", "after fast, slow")

	h.sh("rm /gates/slow")
	h.Must("kubetend", "up")
	h.equal("top's ready pods", h.kubectl("-n", "shop", "get", "deployment", "top", "-o", "jsonpath={.status.readyReplicas}"), "1")
	h.awaitAddon("extra", "failed", "ConfigMap late/extra", `"late" not found`)
	h.want(h.Run("kubetend", "status"), 0, "addon-failed", "4 ready, extra failed")
	h.kubectl("create", "namespace", "late")
}

func addonsAreKept(h host) {
	h.kubectl("-n", "shop", "delete", "deployment", "fast")
	h.await("1", "kubectl", "-n", "shop", "get", "deployment", "fast", "-o", "jsonpath={.status.readyReplicas}")
	h.kubectl("-n", "shop", "patch", "configmap", "prices", "-p", `{"data":{"value":"2","theirs":"stays"}}`)
	h.await(`{"theirs":"stays","value":"1"}`, "kubectl", "-n", "shop", "get", "configmap", "prices", "-o", "jsonpath={.data}")
	h.want(h.Run("kubetend", "events"), 0, "has put back its ConfigMap shop/prices")

	h.writeAddon("fast", workload("shop", "fast"), configMap("shop", "prices", "3"))
	h.awaitGone("-n", "shop", "configmap", "offers")
	h.equal("prices", h.kubectl("-n", "shop", "get", "configmap", "prices", "-o", "jsonpath={.data.value}"), "3")
	h.awaitAddon("extra", "ready")
	h.kubectl("-n", "late", "get", "configmap", "extra")
}

func addonsGo(h host) {
	h.apply("")
	h.awaitAddon("top", "unlisted")
	h.awaitProblem("addon-unlisted")
	h.kubectl("-n", "shop", "get", "deployment", "top")

	absent := func(keys string) (config string) {
		for _, name := range []string{"base", "slow", "fast", "top", "extra"} {
			config += "- {name: " + name + ", state: absent" + keys + "}\n"
		}
		return "addons:\n" + config
	}
	h.kubectl("-n", "shop", "patch", "deployment", "top", "-p", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	h.submit(absent(""))
	h.awaitAddon("top", "removing", "example.com/hold")
	h.awaitAddon("fast", "waiting", "top to go first")
	h.kubectl("-n", "shop", "get", "deployment/fast", "widget/first")
	h.kubectl("-n", "shop", "patch", "deployment", "top", "--type", "merge", "-p", `{"metadata":{"finalizers":null}}`)
	h.apply(absent(""))
	h.empty("what is left", h.kubectl("-n", "shop", "get", "deployments,pods,widgets", "-o", "name"))
	h.equal("what is kept", fmt.Sprint(h.addon("base").Kept), "[CustomResourceDefinition widgets.example.com Namespace shop]")

	h.apply(absent(", remove: [crds, namespaces]"))
	h.empty("what is left", h.kubectl("get", "--ignore-not-found", "namespace/shop", "crd/widgets.example.com"))
	h.apply("")
	h.awaitGone("-n", "kube-system", "configmaps,secrets", "--selector", "kubetend.io/addons")
}

func (h host) create(manifests ...string) {
	h.t.Helper()
	h.want(h.Input(strings.Join(manifests, "\n---\n"), "kubectl", "create", "-f", "-"), 0)
}

func (h host) value(name string) string {
	h.t.Helper()
	return h.kubectl("get", "configmap", name, "-o", "jsonpath={.data.value}")
}

// uninstall leaves the config without add-ons.
func (h host) uninstall(names ...string) {
	h.t.Helper()
	config := "addons:\n"
	for _, name := range names {
		config += "- {name: " + name + ", state: absent, remove: [crds, namespaces, volumes, adopted]}\n"
	}
	h.apply(config)
	h.apply("")
}
