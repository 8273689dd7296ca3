//go:build lab && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab/labtest"
)

func TestFaultsInACluster(t *testing.T) {
	eachDriver(t, func(t *testing.T, d driver) {
		d.faults(t, 4,
			chapter{"joiners take the link that reaches the cluster", joinOverSecondLink},
			chapter{"a control plane and the worker get new addresses", newAddresses},
			chapter{"the first node's datastore is gone", func(h host) { h.losesDatastore("rm -r " + h.d.etcd + "; pkill -KILL -x etcd") }},
			chapter{"another's is damaged", func(h host) { h.n(3).losesDatastore(zeroPages(h.d.etcd+"/snap/db") + "; pkill -KILL -x etcd || true") }},
			chapter{"a member's keys differ from the others'", strayKeys},
			chapter{"control planes renew in turn", renewInTurn},
			chapter{"a worker's certificate has expired", expiredWorker},
			chapter{"every address changes", allAddressesChange},
		)
	})
}

// upCluster makes n1 to n3 control planes and n4 a worker.
func (h host) upCluster() {
	h.t.Helper()
	h.Must("kubetend", "up", "--bundle", h.bundle())
	controlPlane, worker := h.token("control-plane"), h.token("worker")
	h.together(
		func() labtest.Result { return h.n(2).join(controlPlane) },
		func() labtest.Result { return h.n(3).join(controlPlane) },
		func() labtest.Result { return h.n(4).join(worker) },
	)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
}

func joinOverSecondLink(h host) {
	h.n(2).sh(`ip link add uplink up type veth peer name beyond; ip address add 198.51.100.2/24 dev uplink; ip route replace default via 198.51.100.1
		ip address add 10.77.0.100/32 dev eth0`)
	h.upCluster()
	h.equal("n2's address", h.n(2).status().Address, "10.77.0.12")
	h.n(2).sh("ip link delete uplink; ip address delete 10.77.0.100/32 dev eth0; ip route add default via 10.77.0.1")
	h.kubectl("create", "secret", "generic", "precious", "--from-literal", "a=b")
}

func newAddresses(h host) {
	n2, n4 := h.n(2), h.n(4)
	member, w := n2.memberID(), h.startWriter(h)
	n2.SetAddress("10.77.0.22")
	n4.PowerCut()
	n4.SetAddress("10.77.0.24")
	n4.Boot()
	n2.awaitAddress("10.77.0.22")
	n4.awaitStatus("the new address", func(s status) bool { return s.Ready && s.Address == "10.77.0.24" })
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.awaitAPIServers("10.77.0.11 10.77.0.13 10.77.0.22")
	w.finish(n2)
	h.equal("n2's member", n2.memberID(), member)
	acrossNodes(h)
}

func (h host) losesDatastore(script string) {
	member, w := h.memberID(), h.n(2).startWriter(h.n(2))
	h.heals("datastore", h.script(script), "replaced the member")
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	w.finish(h)
	h.kubectl("get", "secret", "precious")
	if h.memberID() == member {
		h.t.Error("the member is still the old one")
	}
}

// strayKeys changes a value in a database that stays well-formed.
func strayKeys(h host) {
	n3 := h.n(3)
	// A daemon compares the members when it starts, and kubeadm's etcd does too.
	for i, restart := range []string{"kill -KILL $(cat /run/kubetend/daemon.pid)", "pkill -KILL -x etcd"} {
		if i > 0 && h.d == k3s {
			break
		}
		name, value, database := fmt.Sprint("tampered-", i), fmt.Sprint("true-value-", i), h.d.etcd+"/snap/db"
		h.kubectl("create", "configmap", name, "--from-literal", "key="+value)
		n3.await(value, "grep", "-ao", value, database)
		n3.losesDatastore(fmt.Sprintf(`pkill -STOP -x etcd
			for at in $(grep -abo %s %s | cut -d: -f1); do printf lie- | dd of=%[2]s bs=1 seek=$at conv=notrunc,fsync; done
			pkill -CONT -x etcd; %[3]s`, value, database, restart))
		n3.want(n3.Run("grep", "-a", "lie--value", database), 1)
	}
}

func renewInTurn(h host) {
	leaf, ca := pki+"/apiserver-kubelet-client.crt", pki+"/ca"
	if h.d == k3s {
		leaf, ca = k3sDir+"/server/tls/client-scheduler.crt", k3sDir+"/server/tls/client-ca"
	}
	for n := 1; n <= 3; n++ {
		h.n(n).age(leaf, h.authority(ca), 300*day, 65*day)
	}
	h.within(2*waitTimeout, "three renewals", func() error {
		var down []int
		done := 0
		for n := 1; n <= 3; n++ {
			if h.n(n).Run("pgrep", "-x", "etcd").Code != 0 {
				down = append(down, n)
			}
			done += len(h.n(n).repairs("certificates"))
		}
		if len(down) > 1 {
			h.t.Fatalf("the members of %v are down at once", down)
		}
		if done != 3 {
			return fmt.Errorf("%d are done", done)
		}
		return nil
	})
	for n := 1; n <= 3; n++ {
		h.n(n).awaitReady()
		h.n(n).wantFresh()
	}
}

func expiredWorker(h host) {
	n4 := h.n(4)
	expire := func() {
		ca, files := pki+"/ca", "/var/lib/kubelet/pki/kubelet-client-*.pem"
		if h.d == k3s {
			ca, files = k3sDir+"/server/tls/client-ca", k3sDir+"/agent/client-kubelet.crt /var/lib/kubetend/k3s/agent/client-kubelet.crt"
		}
		n4.signal("STOP", n4.status().Daemon.PID)
		for path := range strings.FieldsSeq(n4.sh("ls " + files)) {
			n4.age(path, h.authority(ca), 400*day, -35*day)
		}
		n4.reboot()
	}
	expire()
	n4.awaitReady()

	h.revokeTokens()
	expire()
	n4.awaitProblem("credentials-lost")
	h.want(n4.Run("kubetend", "status"), 3, "kubetend up --join TOKEN")
	h.want(n4.join(h.token("worker")), 0)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
}

// revokeTokens waits until no API server remembers one as valid.
func (h host) revokeTokens() {
	h.t.Helper()
	bearers := h.kubectl("-n", "kube-system", "get", "secrets", "--field-selector", "type=bootstrap.kubernetes.io/token", "-o",
		`go-template={{range .items}}{{index .data "token-id" | base64decode}}.{{index .data "token-secret" | base64decode}} {{end}}`)
	for _, t := range decode[struct{ Tokens []struct{ ID string } }](h, h.Run("kubetend", "token", "list", "-o", "json")).Tokens {
		h.Must("kubetend", "token", "revoke", t.ID)
	}
	for bearer := range strings.FieldsSeq(bearers) {
		for n := 1; n <= 3; n++ {
			h.n(n).await("must be logged in", "sh", "-c",
				"kubectl --kubeconfig /dev/null -s https://127.0.0.1:6443 --insecure-skip-tls-verify --token "+bearer+" get --raw /api 2>&1 || true")
		}
	}
}

func allAddressesChange(h host) {
	objects := h.objects()
	for n := 1; n <= 4; n++ {
		h.n(n).SetAddress(fmt.Sprint("10.77.0.3", n))
	}
	h.awaitStatus("the way out", func(s status) bool {
		return s.Address == "10.77.0.31" && strings.Contains(fmt.Sprint(s.Problems), "recover-quorum")
	})
	h.Must("kubetend", "recover-quorum", "--yes")
	controlPlane, worker := h.token("control-plane"), h.token("worker")
	h.together(
		func() labtest.Result { return h.n(2).join(controlPlane) },
		func() labtest.Result { return h.n(3).join(controlPlane) },
		func() labtest.Result { return h.n(4).join(worker) },
	)
	h.awaitMembers("n1 n2 n3 n4", "n1 n2 n3")
	h.equal("objects", h.objects(), objects)
}
