//go:build lab

package e2e

import (
	"fmt"
	"strings"
	"sync"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// The helpers in this file are for scenarios with several nodes.

func (h host) token(role string) string {
	h.t.Helper()
	return h.Must("kubetend", "token", "create", "--role", role)
}

func (h host) join(token string, args ...string) labtest.Result {
	h.t.Helper()
	return h.Input(token, append([]string{"kubetend", "up", "--bundle", h.bundle(), "--join", "-"}, args...)...)
}

// together runs commands side by side. Each has to succeed.
func (h host) together(commands ...func() labtest.Result) {
	h.t.Helper()
	results := make([]labtest.Result, len(commands))
	var wg sync.WaitGroup
	for i, command := range commands {
		wg.Go(func() { results[i] = command() })
	}
	wg.Wait()
	for _, r := range results {
		h.want(r, 0)
	}
}

// awaitMembers waits until Kubernetes has just these Nodes, all Ready, and etcd
// just these voters, all up.
func (h host) awaitMembers(nodes, voters string) {
	h.t.Helper()
	h.eventually("the Nodes "+nodes+" and the voters "+voters, func() error {
		var want strings.Builder
		for name := range strings.FieldsSeq(nodes) {
			want.WriteString(name + "=True ")
		}
		r := h.Run("kubectl", "--request-timeout=5s", "get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name}={..conditions[?(@.type=="Ready")].status} {end}`)
		if r.Stdout != want.String() {
			return fmt.Errorf("%s", r)
		}
		members := decode[memberStatus](h, h.Run("kubetend", "member", "list", "-o", "json"))
		var have []string
		for _, m := range members.Members {
			if m.Datastore != "" {
				have = append(have, m.Name)
			}
		}
		if strings.Join(have, " ") != voters || members.VotersUp != len(have) {
			return fmt.Errorf("%+v", members)
		}
		return nil
	})
}

// runOn starts a web server through the scheduler, and returns its address.
func (h host) runOn(node, name string) string {
	h.t.Helper()
	h.kubectl("run", name, "--image", busybox, "--overrides", `{"spec":{"terminationGracePeriodSeconds":0,"nodeSelector":{"kubernetes.io/hostname":"`+node+`"}}}`,
		"--", "sh", "-c", "echo "+name+" >/tmp/index.html; exec httpd -f -p 8080 -h /tmp")
	h.await("True", "kubectl", "get", "pod", name, "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
	return h.kubectl("get", "pod", name, "-o", "jsonpath={.status.podIP}")
}

// awaitPage waits until a pod can fetch a page.
func (h host) awaitPage(pod, address, want string) {
	h.t.Helper()
	h.await(want, "kubectl", "exec", pod, "--", "timeout", "5", "wget", "-qO-", "http://"+address)
}

// objects identifies the objects that last.
func (h host) objects() string {
	h.t.Helper()
	const columns = "custom-columns=NAME:.metadata.name,UID:.metadata.uid"
	// Tokens are Secrets in kube-system, and come and go. Each version adds roles of its own.
	return h.kubectl("get", "secrets", "-o", columns) + "\n" +
		h.kubectl("get", "--all-namespaces", "namespaces,configmaps,services,deployments,daemonsets,clusterroles", "-o", columns,
			"--selector", "kubernetes.io/bootstrapping!=rbac-defaults")
}

// awaitAPIServers waits until the Service "kubernetes" leads to just these addresses.
func (h host) awaitAPIServers(addresses string) {
	h.t.Helper()
	h.await("<"+addresses+">", "kubectl", "get", "endpointslice", "kubernetes", "-o", "jsonpath=<{.endpoints[*].addresses[*]}>")
}
