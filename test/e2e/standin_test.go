//go:build lab && e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/lab"
	"github.com/kubetend/kubetend/internal/lab/labtest"
)

// These scenarios test the stand-in for k3s itself, with no kubetend involved.

// bare is a host on which k3s is run by hand.
type bare struct{ host }

const (
	bareData   = "/var/lib/rancher/k3s"
	bareServer = bareData + "/server"
	bareConfig = "/etc/rancher/k3s/config.yaml"
)

// bareChapter makes a chapter of what is done on the first host.
func bareChapter(name string, run func(bare)) chapter {
	return chapter{name, func(h host) { run(bare{h}) }}
}

func (b bare) n(number int) bare { return bare{b.host.n(number)} }

// install puts a release's files in place, and makes kubectl k3s's.
func (b bare) install(version string) {
	b.t.Helper()
	cache, err := lab.DefaultCache()
	if err != nil {
		b.t.Fatal(err)
	}
	for name, dir := range map[string]string{"k3s": "/usr/local/bin", "k3s-airgap-images-" + runtime.GOARCH + ".tar": bareData + "/agent/images"} {
		file, err := os.Open(filepath.Join(cache.K3s(version), name))
		if err != nil {
			b.t.Fatal(err)
		}
		cmd := exec.CommandContext(b.lab.Context(), filepath.Join(labtest.Require(b.t), "lab"), "--name", lab.TestName, "exec", b.Name, "--",
			"sh", "-ec", `mkdir -p $0; rm -f $0/$1; cat >$0/$1; chmod 755 $0/$1`, dir, name)
		cmd.Stdin = file
		out, err := cmd.CombinedOutput()
		if file.Close(); err != nil {
			b.t.Fatalf("copy %s: %v: %s", name, err, out)
		}
	}
	b.sh("mkdir -p /etc/kubernetes; ln -sf /etc/rancher/k3s/k3s.yaml /etc/kubernetes/admin.conf; ln -sf k3s /usr/local/bin/kubectl; ln -sf k3s /usr/local/bin/ctr")
}

func (b bare) configure(config string) {
	b.t.Helper()
	b.WriteFile(bareConfig, config, 0o600)
}

// start runs k3s in the background. Each run has a log of its own.
func (b bare) start(args string) {
	b.t.Helper()
	b.sh(`rm -f /run/k3s.pid /run/k3s.status; [ ! -e /var/log/k3s.log ] || cat /var/log/k3s.log >>/var/log/k3s-earlier.log
		setsid sh -c 'k3s ` + args + ` & echo $! >/run/k3s.pid; wait $!; echo status=$? >/run/k3s.status' >/var/log/k3s.log 2>&1 </dev/null &`)
	b.await("", "test", "-s", "/run/k3s.pid")
}

// awaitLog gives up early if k3s ends.
func (b bare) awaitLog(text string) {
	b.t.Helper()
	b.eventually(fmt.Sprintf("%q in the log", text), func() error {
		ended := b.Run("cat", "/run/k3s.status")
		if b.Run("grep", "-qF", text, "/var/log/k3s.log").Code == 0 {
			return nil
		}
		err := fmt.Errorf("the log ends:\n%s", b.sh("tail -n 15 /var/log/k3s.log"))
		if ended.Code == 0 {
			b.t.Fatalf("%s: k3s ended with %s before %q: %v", b.Name, ended.Stdout, text, err)
		}
		return err
	})
}

func (b bare) up(args string) {
	b.t.Helper()
	b.start(args)
	b.awaitLog("is up and running")
}

func (b bare) awaitExit(status string) {
	b.t.Helper()
	b.await("status=", "cat", "/run/k3s.status")
	b.equal("how k3s ended", b.sh("cat /run/k3s.status"), "status="+status)
}

// kill also checks that the components go with k3s.
func (b bare) kill() {
	b.t.Helper()
	b.sh("kill -KILL $(cat /run/k3s.pid)")
	b.awaitExit("137")
	b.awaitNoProcess("kube.*|kine|etcd|containerd")
}

// refuses runs k3s to its end, which must be a fatal error.
func (b bare) refuses(args, reason string) {
	b.t.Helper()
	b.want(b.Run(append([]string{"timeout", "60", "k3s"}, strings.Fields(args)...)...), 1, reason)
}

func (b bare) awaitNode(name string) {
	b.t.Helper()
	b.await("True", "kubectl", "get", "node", name, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
}

func (b bare) awaitVoters(want string) {
	b.t.Helper()
	b.await("<"+want+" >", "kubectl", "get", "nodes", "-o",
		`go-template=<{{range $n := .items}}{{range .status.conditions}}{{if and (eq .type "EtcdIsVoter") (eq .status "True")}}{{$n.metadata.name}} {{end}}{{end}}{{end}}>`)
}

// answers checks the status and body that a path of the supervisor's port gives.
func (b bare) answers(path, user, want string) {
	b.t.Helper()
	args := []string{"curl", "-s", "--noproxy", "*", "--cacert", bareServer + "/tls/server-ca.crt", "-w", " %{http_code}", "https://" + b.Address + ":6443" + path}
	if user != "" {
		args = append(args, "-u", user)
	}
	b.want(b.Run(args...), 0, want)
}

func TestStandInAlone(t *testing.T) {
	const notes = bareServer + "/manifests/notes.v1.yaml"
	note := func(name string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}\n"
	}
	story(t, labtest.Start(t, 1),
		bareChapter("unpacks", func(b bare) {
			b.install("v1.34.3")
			b.want(b.Run("k3s", "--version"), 0, "k3s version v1.34.3+k3s1 (", "\ngo version go")
			b.sh("test ! -e " + bareData + "/data; k3s check-config; test -x " + bareData + "/data/current/bin/host-local")
		}),
		bareChapter("refuses what it does not know", func(b bare) {
			b.refuses("server --no-such-flag", "not defined: -no-such-flag")
			b.configure("cluster-init: true\n")
			b.refuses("agent", "unknown key")
		}),
		bareChapter("runs pods", func(b bare) {
			b.configure("token: secret\nnode-label: [a=1]\nsecrets-encryption: true\nnode-external-ip: 10.77.0.200\nadvertise-address: " + b.Address)
			b.WriteFile(bareConfig+".d/1.yaml", "node-label: b=2\n", 0o600)
			b.WriteFile(bareConfig+".d/2.yml", "node-label+: [c=3]\n", 0o600)
			b.WriteFile("/etc/rancher/k3s/registries.yaml", "mirrors: {docker.io: {endpoint: [mirror.test]}}\nconfigs: {mirror.test: {auth: {username: u, password: p}}}\n", 0o600)
			b.WriteFile(notes, note("kept")+note("dropped"), 0o600)
			b.up("server --node-label d=4")
			b.awaitNode("n1")
			b.equal("labels", b.kubectl("get", "node", "n1", "-o", "jsonpath={.metadata.labels.a}{.metadata.labels.b}{.metadata.labels.c}{.metadata.labels.d}"), "234")
			b.await("10.77.0.200", "kubectl", "get", "node", "n1", "-o", "wide")
			b.startWeb()
			b.awaitWeb()
			b.await("CoreDNS-", "kubectl", "logs", "-n", "kube-system", "deployment/coredns")
			b.sh("ip link show flannel.1; test -s " + bareData + "/agent/etc/cni/net.d/10-flannel.conflist")
		}),
		bareChapter("serves its endpoints", func(b bare) {
			b.equal("the token", b.sh("cat "+bareServer+"/node-token"), "K10"+b.sh("sha256sum <" + bareServer + "/tls/server-ca.crt")[:64]+"::server:secret")
			b.answers("/ping", "", "pong 200")
			b.answers("/readyz", "", " 401")
			b.answers("/v1-k3s/readyz", "node:secret", "ok 200")
			b.answers("/v1-k3s/readyz", "node:wrong", " 401")
			b.answers("/v1-k3s/readyz", "server:secret", " 403")
			b.answers("/v1-k3s/apiservers", "node:secret", `["`+b.Address+`:6443"] 200`)
			b.answers("/v1-k3s/server-bootstrap", "server:secret", " 400")
			b.refuses("etcd-snapshot save", "etcd datastore disabled")
			b.refuses("certificate rotate", "already running")
		}),
		bareChapter("leaves pods running when killed", func(b bare) {
			b.await(b.sh("sha256sum <" + notes)[:64], "kubectl", "get", "addon", "-n", "kube-system", "notes", "-o", "jsonpath={.spec.checksum}")
			before := b.containers()
			b.kill()
			b.WriteFile(notes, note("kept"), 0o600)
			b.sh("k3s certificate rotate; test ! -e " + bareServer + "/tls/client-admin.crt")
			b.up("server")
			b.awaitWeb()
			b.equal("containers", b.containers(), before)
			b.awaitGone("configmap", "dropped")
			b.kubectl("get", "configmap", "kept")
		}),
		bareChapter("exits 0 when a component fails", func(b bare) {
			b.await("", "sh", "-c", "kill -KILL $(pgrep -P $(cat /run/k3s.pid) kube-scheduler)")
			b.awaitExit("0")
			b.awaitLog("Shutdown request received")
		}),
		bareChapter("guards its datastore", func(b bare) {
			b.refuses("server --token other", "encrypted with different token")
			b.sh("echo >>" + bareServer + "/cred/passwd")
			b.refuses("server", "passwd newer than datastore")
			b.sh("rm -r " + bareServer + "/cred")
			// This is how the header of a copy made by VACUUM INTO differs.
			mark := "printf '%s' | dd of=" + bareServer + "/db/state.db bs=1 seek=18 conv=notrunc"
			b.sh(fmt.Sprintf(mark, `\1\1`))
			b.refuses("server", "state.db-wal is stale")
			b.sh(fmt.Sprintf(mark, `\2\2`))
		}),
		bareChapter("renews, disables and checks the node password", func(b bare) {
			b.sh("cd " + bareServer + "/tls; openssl req -x509 -key client-admin.key -subj /CN=admin -CA client-ca.crt -CAkey client-ca.key -days 100 -out client-admin.crt")
			b.sh("rm /etc/rancher/node/password")
			b.up("server --disable coredns")
			b.sh("openssl x509 -checkend 30000000 -in " + bareServer + "/tls/client-admin.crt")
			b.await("", "test", "!", "-e", bareServer+"/manifests/coredns.yaml")
			b.awaitGone("-n", "kube-system", "deployment/coredns")
			b.awaitLog("Node password rejected")
			b.kubectl("delete", "node", "n1")
			b.awaitNode("n1")
		}),
		bareChapter("stops on a signal", func(b bare) {
			b.sh("kill $(cat /run/k3s.pid)")
			b.awaitExit("0")
			b.start("server")
			b.awaitLog("Wrote kubeconfig")
			b.sh("kill $(cat /run/k3s.pid)")
			b.awaitLog("Shutdown request received")
			b.sh("kill $(cat /run/k3s.pid)")
			b.awaitExit("1")
		}),
	)
}

func TestStandInCluster(t *testing.T) {
	joining := func(b bare) string {
		return "server: https://" + b.Address + ":6443\ntoken: " + b.sh("cat "+bareServer+"/token") + "\n"
	}
	story(t, labtest.Start(t, 3),
		bareChapter("moves from SQLite to etcd", func(b bare) {
			for n := 1; n <= 3; n++ {
				b.n(n).install("v1.34.3")
			}
			b.n(2).start("server")
			b.up("server")
			b.kubectl("create", "configmap", "early")
			b.sh("k3s token rotate --new-token rotated; grep -q ::server:rotated " + bareServer + "/token")
			b.kill()
			b.configure("cluster-init: true\ntoken: rotated\n")
			b.up("server")
			b.kubectl("get", "configmap", "early")
			b.sh("test -e " + bareServer + "/db/state.db.migrated")
			b.awaitVoters("n1")
		}),
		bareChapter("refuses bad joins", func(b bare) {
			n2 := b.n(2)
			n2.awaitLog("is up and running")
			n2.kill()
			n2.configure(joining(b))
			n2.refuses("server", "unknown authority")
			n2.sh("rm -r " + bareServer + "/tls " + bareServer + "/cred")
			n2.refuses("server --token K10"+strings.Repeat("0", 64)+"::server:rotated", "CA hash does not match")
			n2.refuses("server --token wrong", "401")
			n2.refuses("server --cluster-domain other.test", "mismatch between servers: cluster-domain")
			n2.refuses("server --node-name n1", "duplicate node name")
			n2.refuses("server --cluster-reset", "while server URL is set")
		}),
		bareChapter("takes a server and an agent", func(b bare) {
			b.n(2).start("server")
			b.n(3).up("agent --server https://" + b.Address + ":6443 --token " + b.sh("k3s token create"))
			b.awaitVoters("n1 n2")
			b.kubectl("cordon", "n1", "n2")
			b.startWeb()
			b.awaitWeb()
		}),
		bareChapter("removes a member, which rejoins", func(b bare) {
			b.kubectl("annotate", "node", "n2", "etcd.k3s.cattle.io/remove=true")
			b.await("removed-node-name", "kubectl", "get", "node", "n2", "-o", "yaml")
			n2 := b.n(2)
			n2.awaitExit("0")
			n2.sh("test -e " + bareServer + "/db/etcd/tombstone")
			b.awaitVoters("n1")
			n2.up("server")
			n2.sh("test -d " + bareServer + "/db/etcd-backup-*")
			b.awaitVoters("n1 n2")
		}),
		bareChapter("resets without a quorum", func(b bare) {
			b.n(2).kill()
			b.refuses("server --cluster-reset", "already running")
			b.kill()
			b.want(b.Run("k3s", "server", "--cluster-reset"), 0, "Managed etcd cluster membership has been reset")
			b.refuses("server --cluster-reset", "previously reset")
			b.up("server")
			b.awaitVoters("n1")
			b.kubectl("delete", "node", "n2")
			b.want(b.Run("kubectl", "get", "secret", "-n", "kube-system", "n2.node-password.k3s"), 1, "NotFound")
			b.awaitWeb()
		}),
	)
}

func TestStandInRestores(t *testing.T) {
	const restore = "server --cluster-reset --cluster-reset-restore-path="
	var snapshot string
	story(t, labtest.Start(t, 1),
		bareChapter("saves snapshots", func(b bare) {
			b.install("v1.33.4")
			b.configure("cluster-init: true\n")
			b.up("server --token first")
			b.kubectl("create", "configmap", "saved")
			b.want(b.Run("k3s", "etcd-snapshot", "save", "--name", "spare"), 0, "Snapshot spare-n1-", " saved.")
			b.sh("k3s etcd-snapshot save --etcd-snapshot-compress; k3s etcd-snapshot delete $(k3s etcd-snapshot ls | grep -o '^spare[^ ]*')")
			snapshot = b.sh("echo " + bareServer + "/db/snapshots/*")
			b.want(b.Run("k3s", "etcd-snapshot", "ls", "-o", "json"), 0, `"location":"file://`+snapshot+`"`)
			b.kubectl("delete", "configmap", "saved")
			b.sh("k3s token rotate --new-token second")
		}),
		bareChapter("upgrades", func(b bare) {
			b.kill()
			b.refuses("server --token first", "encrypted with different token")
			b.install("v1.34.3")
			b.up("server")
			b.await("v1.34.3", "kubectl", "get", "node", "n1")
			b.equal("the previous release", b.sh("cat "+bareData+"/data/previous/version"), "v1.33.4+k3s1")
		}),
		bareChapter("goes back only with a snapshot and its token", func(b bare) {
			b.kill()
			b.install("v1.33.4")
			b.refuses("server", "invalid downgrade")
			b.refuses(restore+snapshot, "encrypted with different token")
			b.sh("mv " + snapshot + " /root/saved.zip; rm -r " + bareServer)
			b.want(b.Run(strings.Fields("k3s "+restore+"/root/saved.zip --token first")...), 0, "has been reset")
			b.up("server")
			b.kubectl("get", "configmap", "saved")
			b.await("v1.33.4", "kubectl", "get", "node", "n1")
			b.awaitVoters("n1")
		}),
		bareChapter("uses an external runtime, and keeps a schedule", func(b bare) {
			b.kill()
			b.configure("container-runtime-endpoint: unix:///run/k3s/containerd/containerd.sock\netcd-snapshot-schedule-cron: '@every 2s'\netcd-snapshot-retention: 1\n")
			b.up("server")
			b.awaitLog("Waiting for the container runtime")
			b.sh("setsid containerd -c " + bareData + "/agent/etc/containerd/config.toml >/var/log/containerd.log 2>&1 </dev/null &")
			b.awaitLog("Running kube-proxy")
			b.await("etcd-snapshot-n1-", "k3s", "etcd-snapshot", "ls")
			b.await("", "sh", "-c", "test ! -e "+bareServer+"/db/snapshots/"+b.sh("k3s etcd-snapshot ls | grep -o '^etcd-snapshot[^ ]*' | sed -n 1p"))
		}),
	)
}

func TestStandInFailsOver(t *testing.T) {
	const shared = "token: secret\nagent-token: lesser\nflannel-backend: host-gw\n"
	story(t, labtest.Start(t, 4),
		bareChapter("takes two servers at once", func(b bare) {
			url := "https://" + b.Address + ":6443"
			b.install("v1.34.3")
			b.configure(shared + "cluster-init: true\n")
			b.start("server")
			for n := 2; n <= 4; n++ {
				b.n(n).install("v1.34.3")
			}
			b.awaitLog("is up and running")
			for n := 2; n <= 3; n++ {
				b.n(n).configure(shared + "server: " + url)
				b.n(n).start("server")
			}
			b.n(4).sh("gzip -1 " + bareData + "/agent/images/*")
			b.n(4).up("agent --server " + url + " --token " + b.sh("cat "+bareServer+"/agent-token"))
			b.n(4).awaitLog("Imported images")
			b.awaitVoters("n1 n2 n3")
			b.n(4).await("via "+b.n(3).Address, "ip", "route")
			b.n(4).await(b.n(3).Address, "cat", bareData+"/agent/etc/k3s-agent-load-balancer.json")
		}),
		bareChapter("does without the first", func(b bare) {
			b.PowerCut()
			n2, n4 := b.n(2), b.n(4)
			n4.await("node/n4", "kubectl", "--kubeconfig", bareData+"/agent/kubelet.kubeconfig", "--request-timeout", "5s", "get", "node", "n4", "-o", "name")
			n2.await("", "kubectl", "delete", "node", "n1", "--ignore-not-found", "--timeout", "30s")
			n2.awaitVoters("n2 n3")
			n2.kill()
			n2.up("server")
		}),
	)
}
