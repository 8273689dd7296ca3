//go:build lab

package e2e

import (
	"fmt"
	"strings"
)

// nodeSecrets prints pieces of the node's real secrets, one on each line: of each
// private key, of the keys in the kubeconfigs, and the key that encrypts Secrets.
const nodeSecrets = `cd /etc/kubernetes
	for key in pki/*.key pki/etcd/*.key; do sed -n 3p $key; done
	sed -n 's/^ *client-key-data: //p' *.conf | cut -c101-160 | grep .
	sed -n 's/^ *"secret": "\(.*\)"$/\1/p' pki/secrets-encryption.json | grep .`

func lookingFromAfar(h host) {
	h.sh("mkdir /tmp/afar")
	// A log that has the secrets shows that they are taken out, and not just absent.
	token := strings.TrimSpace(h.Must("kubetend", "token", "create", "--role", "worker"))
	secrets := append(strings.Fields(h.sh(nodeSecrets)), token[len(token)-40:])
	h.WriteFile("/var/log/kubetend/careless.log", "a careless line\n"+token+"\n"+
		h.sh("cd /etc/kubernetes; cat pki/ca.key admin.conf")+"\n"+strings.Join(secrets[:len(secrets)-1], "\n")+"\n", 0o600)

	h.want(h.Run("kubetend", "support-bundle", "/tmp/afar/bundle.tar.gz"), 0, "Wrote /tmp/afar/bundle.tar.gz")
	h.equal("the bundle's mode", h.sh("stat -c %a /tmp/afar/bundle.tar.gz"), "600")
	h.sh("cd /tmp/afar; tar -xzf bundle.tar.gz --strip-components 1; rm bundle.tar.gz /var/log/kubetend/careless.log")
	for part, text := range map[string]string{
		"index.json": "logs/kubelet.log", "status.json": `"state": "ready"`, "doctor.json": "[", "events.json": "load-images",
		"state.json": `"stage": "member"`, "config/in-force.json": `"version": "` + current, "certificates.json": `"served": "same"`,
		"host/facts.json": `"Hostname": "n1"`, "host/network.json": "10.77.0.11/24", "manifests/etcd.yaml.json": "--data-dir=",
		"cluster/nodes.json": `"kubeletVersion": "` + current, "cluster/pods.json": "coredns", "cluster/members.json": "voter",
		"logs/kubetend.log": "operation-done", "logs/containers/kube-apiserver.log": "Serving securely", "logs/careless.log": "a careless line",
	} {
		h.want(h.Run("cat", "/tmp/afar/"+part), 0, text)
	}
	// grep exits with 1 if nothing matches.
	h.want(h.Input(strings.Join(secrets, "\n")+"\n", "grep", "-rlF", "-f", "-", "/tmp/afar"), 1)

	for format, texts := range map[string][]string{"text": {"State:", " valid", "on this host"}, "json": {`"state":"ready"`, "apiserver.crt"}} {
		output := "/tmp/afar/watch." + format
		pid := h.sh(fmt.Sprintf("setsid kubetend status --watch -o %s </dev/null >%s 2>&1 & echo $!", format, output))
		for _, text := range texts {
			h.await(text, "cat", output)
		}
		h.sh("kill " + pid)
	}
	h.sh("rm -r /tmp/afar")
}
