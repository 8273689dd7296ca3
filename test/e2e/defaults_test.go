//go:build lab

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestSafeDefaults(t *testing.T) {
	story(t, labtest.Start(t, 1),
		chapter{"a new cluster is encrypted and backed up", encryptedAndBackedUp},
		chapter{"what cannot work is refused", refusedInputs},
		chapter{"a config that says less ends no protection", protectionsStay},
		chapter{"keys survive the loss of their files", keysSurvive},
		chapter{"a deleted token is revoked", debugTokenIsRevoked},
		chapter{"each of two commands reports on its own config", twoAppliesAtOnce},
	)
}

// storesInClear writes a Secret, and reports whether its text reaches the datastore's files.
func (h host) storesInClear(name string) bool {
	h.t.Helper()
	h.kubectl("create", "secret", "generic", name, "--from-literal", "word="+name+"-plaintext")
	stored := func(text string) bool {
		return h.Run("grep", "-rqsF", text, "/var/lib/etcd", k3sDir+"/server/db").Code == 0
	}
	// Keys are never encrypted, so this shows that the right files are searched.
	if key := "/registry/secrets/default/" + name; !stored(key) {
		h.t.Fatalf("the datastore's files lack the key %s", key)
	}
	return stored(name + "-plaintext")
}

func encryptedAndBackedUp(h host) {
	h.Must("kubetend", "up", "--bundle", bundle)
	if first := h.backups("scheduled"); len(first) != 1 || h.storesInClear("first") {
		h.t.Fatalf("the backups are %v, or the Secret is stored in clear", first)
	}
	h.want(h.Run("kubectl", "-n", "kube-system", "get", "configmap", "kubetend-cluster", "-o", "yaml"), 0, `"secrets.encryptAtRest":true`)
}

func refusedInputs(h host) {
	h.sh("ln -s /var/lib/etcd /root/link; head -c 50000000 " + bundle + " >/root/cut.tar")
	for config, text := range map[string]string{
		"backup: {dir: /var/lib/etcd/backups}":       "/var/lib/etcd",
		"backup: {dir: /var/lib/kubelet/backups}":    "/var/lib/kubelet",
		"backup: {dir: /var/log/kubetend/backups}":   "/var/log/kubetend",
		"backup: {dir: /run/backups}":                "/run",
		"api: {port: 2379}":                          "etcd",
		"addons: [{name: a, manifests: [/missing]}]": "/missing",
	} {
		h.want(h.withConfig(config, "validate"), 2, text)
		h.want(h.withConfig(config, "plan"), 2, text)
	}
	h.want(h.withConfig("backup: {dir: /root/link/backups}", "apply"), 2, "/var/lib/etcd")
	h.want(h.withConfig("network: {address: 10.77.0.111}", "apply"), 2, "10.77.0.111")
	h.want(h.Run("kubetend", "up", "--bundle", "/root/cut.tar"), 2, "cut short")
	h.want(h.Run("kubetend", "kubeconfig", "--server", "not a server"), 2, "--server")
	h.want(h.Run("kubetend", "kubeconfig", "--server", "https://edge.example.com:6443"), 2, "api.extraSANs")
	h.want(h.Run("kubetend", "member", "remove", "n11", "--yes"), 2, "no member named", `did you mean "n1"`)
	h.sh("rm /root/link /root/cut.tar")
}

func protectionsStay(h host) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		h.t.Fatal(err)
	}
	h.writeAddon("one", configMap("", "one", "1"))
	h.writeAddon("two", configMap("", "two", "2"))
	h.WriteFile(configFile+".d/10-site.yaml", "backup:\n  recipients: ["+key.Recipient().String()+"]\n", 0o600)
	const whole = "secrets:\n  encryptAtRest: true\naddons:\n  - name: app\n    manifests:\n      - /addons/one.yaml\n      - /addons/two.yaml\n"
	h.apply(whole)
	h.want(h.Run("kubetend", "events"), 0, "config-changed", "backup.recipients")

	h.want(h.withConfig(strings.TrimSuffix(whole, "      - /addons/two.yaml\n"), "apply"), 0, "config-kept", "addons")
	h.want(h.withConfig("labels: {a: b}", "plan"), 0, "config-kept", "secrets.encryptAtRest")
	h.want(h.withConfig("labels: {a: b}", "apply"), 0, "config-kept", "secrets.encryptAtRest")

	// The next boot finds no drop-ins, and a key of the cluster empty.
	h.sh("rm -r " + configFile + ".d; : >/etc/kubernetes/pki/sa.key; rm -r " + backupDir + "; sync")
	h.reboot()
	h.awaitReady()
	h.want(h.Run("kubetend", "status"), 0, "config-kept", "backup.recipients", "secrets.encryptAtRest")
	if name := h.backUp(); !strings.HasSuffix(name, ".age") || h.storesInClear("second") {
		h.t.Errorf("the backup %s or the Secret is not encrypted", name)
	}
	h.equal("the add-on's objects", h.value("one")+h.value("two"), "12")
}

// keysSurvive has only backups that the node cannot decrypt.
func keysSurvive(h host) {
	const keys = "cd /etc/kubernetes/pki; for f in sa.key ca.key ca.crt etcd/ca.key front-proxy-ca.key secrets-encryption.json; do "
	before := h.sh(keys + "sha256sum $f; done")
	h.heals("files", h.script(keys+": >$f; done"))
	h.awaitReady()
	h.equal("the keys", h.sh(keys+"sha256sum $f; done"), before)
	h.kubectl("get", "secret", "first")

	h.apply("secrets: {encryptAtRest: true}\nbackup: {recipients: []}\naddons: [{name: app, state: absent}]")
	h.want(h.Run("kubetend", "events"), 0, "deleted configmaps default/two")
	if name := h.backUp(); strings.HasSuffix(name, ".age") || slices.Contains(h.status().codes(), "config-kept") {
		h.t.Errorf("an empty list has not ended the protection: %s", name)
	}
}

func debugTokenIsRevoked(h host) {
	h.apply("addons: [{name: debug-user}]")
	issue := func(file string) {
		h.await("n1", "sh", "-c", "kubetend kubeconfig --debug-user >"+file+" && kubectl --kubeconfig "+file+" get nodes")
	}
	issue("/root/old.conf")
	h.kubectl("-n", "kube-system", "delete", "secret", "kubetend-debug")
	h.await("revoked", "sh", "-c", "kubectl --kubeconfig /root/old.conf get nodes || echo revoked")
	issue("/root/new.conf")
	h.want(h.Run("kubectl", "--kubeconfig", "/root/old.conf", "get", "nodes"), 1, "logged in")
}

func twoAppliesAtOnce(h host) {
	for round := range 5 {
		var results [2]labtest.Result
		var wg sync.WaitGroup
		for i := range results {
			wg.Go(func() { results[i] = h.withConfig(fmt.Sprintf("labels: {site: s%d-%d}", round, i), "apply") })
		}
		wg.Wait()
		h.awaitReady()
		won := h.node("{.metadata.labels.site}")
		for i, r := range results {
			if won == fmt.Sprintf("s%d-%d", round, i) {
				h.want(r, 0)
			} else if r.Code != 0 {
				h.want(r, 1, "superseded")
			}
		}
	}

	// A command that is held up until another config has come does not claim that one's success.
	const point = "update/configure-node"
	h.Must("kubetend", "debug", "break", "set", point)
	first := make(chan labtest.Result, 1)
	go func() { first <- h.withConfig("labels: {site: first}", "apply") }()
	h.awaitStatus("the first to be held", func(s status) bool { return s.Operation.Held != "" })
	h.submit("labels: {site: second}")
	h.Must("kubetend", "debug", "break", "clear", "--all")
	h.want(<-first, 1, "superseded")
	h.await("second", "kubectl", "get", "node", "n1", "-o", "jsonpath={.metadata.labels.site}")
}
