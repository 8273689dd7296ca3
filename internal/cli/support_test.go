package cli

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kubetend/kubetend/internal/artifact/testdata/world"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/control"
	"github.com/kubetend/kubetend/internal/daemon"
	"github.com/kubetend/kubetend/internal/engine/lifecycle"
)

// Each planted secret has this in it, or is listed by plantSecrets.
const planted = "PLANTED"

const secretConfig = `apiVersion: kubetend/v1
kind: NodeConfig
labels: {site: north}
annotations: {example.com/api-token: PLANTED-annotation}
registries: {registry.test: {username: ann, password: 'PLANTED "registry"', mirrors: [{url: "https://127.0.0.1:1", username: bob, passwordFile: /etc/kubetend/password}]}}
proxy: {https: "http://ann:PLANTED%40proxy@127.0.0.1:1"}
backup: {s3: {url: "https://127.0.0.1:1/bucket", accessKey: PLANTED-access, secretKey: PLANTED/s3, allowUnencrypted: true}}
components: {apiServer: {args: {oidc-secret-value: PLANTED-flag}}}
addons: [{name: shop, manifests: [/etc/shop], patches: [{kind: Secret, patch: "stringData: {a: PLANTED-patch}"}]}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
scheduler: {extraEnvs: [{name: HARMLESS, value: PLANTED-variable}]}
`

const secretPod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "annotations": {"note": "PLANTED-note"}},
	"spec": {"containers": [{"name": "c", "image": "the-image", "command": [%q, %q], "args": ["--a-token", "PLANTED-arg"], "env": [{"name": "A", "value": "PLANTED-env"}],
		"livenessProbe": {"httpGet": {"port": 1, "httpHeaders": [{"name": "X", "value": "PLANTED-header"}]}}}],
	"volumes": [{"name": "v", "flexVolume": {"driver": "d", "options": {"a": "PLANTED-option"}}}]},
	"status": {"containerStatuses": [{"name": "c", "lastState": {"terminated": {"message": "PLANTED-last-words"}}}]}}`

func startAPI(t *testing.T) *httptest.Server {
	replies := map[string]string{
		"/readyz": "ok",
		"/api/v1/nodes": `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"continue": "more"},
			"items": [{"metadata": {"name": "edge-02", "annotations": {"k3s.io/node-env": "PLANTED-node"}}}]}`,
		"/api/v1/namespaces/kube-system/pods": `{"apiVersion": "v1", "kind": "PodList", "items": [` + fmt.Sprintf(secretPod, "coredns-1", "run", "-pPLANTED") + `]}`,
	}
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if reply, has := replies[r.URL.Path]; has {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, reply)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(api.Close)
	return api
}

// plantSecrets makes a node of the host, and returns its secrets and a text that has them all.
func plantSecrets(api *httptest.Server) (secrets []string, leak string) {
	st, tokens := foundNode()
	put("/etc/kubernetes/pki/ca.crt", string(tokens.Founder.CAPEM())+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})))
	put("/etc/kubetend/password", "PLANTED-file\n")
	put(layout.ConfigFile, secretConfig)
	cfg := world.Must(daemon.Loader().Load(layout.ConfigFile, ""))
	cfg.Name, cfg.Role, cfg.Version = st.Node.Config.Name, st.Node.Config.Role, st.Node.Config.Version
	cfg.API.Port = int(netip.MustParseAddrPort(api.Listener.Addr().String()).Port())

	join := world.Must(tokens.ControlPlane.Encode())
	st.Node.Config, st.Node.Asked, st.Cluster.Shared, st.Intent.Token = cfg, cfg, cfg.Shared(), config.Secret(join)
	st.Saved.Node.Config.K3s = config.K3sSettings{Token: "PLANTED-k3s", Override: "etcd-s3-secret-key: PLANTED override"}
	st.Operation.Name, st.Operation.Target.Config, st.Operation.Keys = "reconfigure", cfg, map[string][]byte{"k": []byte("PLANTED-journal")}
	putState(st)

	key := base64.StdEncoding.EncodeToString([]byte("thirty-two bytes of key material"))
	put("/etc/kubernetes/pki/secrets-encryption.json", `{"resources": [{"providers": [{"secretbox": {"keys": [{"name": "key1", "secret": "`+key+`"}]}}]}]}`)
	put("/var/lib/rancher/k3s/server/token", "K10"+strings.Repeat("ab", 32)+"::server:PLANTED-server\n")
	put("/etc/kubernetes/manifests/kube-apiserver.yaml", fmt.Sprintf(secretPod, "kube-apiserver", "--secure-port=6443", "--oidc-secret-value=PLANTED-flag"))
	put("/etc/kubernetes/manifests/mine.yaml", fmt.Sprintf(secretPod, "mine", "mysql", "-pPLANTED"))
	put("/etc/kubernetes/manifests/broken.yaml", "kind: Pod\nspec: PLANTED")

	// These come with no name, so only their values give them away.
	leak = strings.Join([]string{
		`PLANTED \"registry\"`, "PLANTED-file", "PLANTED@proxy", "PLANTED-access", "PLANTED%2Fs3", "PLANTED-flag", "PLANTED-annotation",
		"PLANTED-k3s", "PLANTED override", "PLANTED-journal", "PLANTED-server", key, tokens.ControlPlane.Secret,
	}, " and ")
	// The host does not know these, so only their shapes do.
	other, caKey := world.Must(tokens.Worker.Encode()), string(tokens.Founder.CAKeyPEM())
	leak += "\n" + strings.Join([]string{
		join, other, tokens.Worker.Bearer(), "K10abc::node:PLANTED1", "Authorization: Bearer PLANTED2", "https://eve:PLANTED3@host/",
		"passphrase=PLANTED4", "AGE-SECRET-KEY-1PLANTED5", caKey, base64.StdEncoding.EncodeToString([]byte(caKey)),
	}, "\n")
	put(layout.LogDir+"/kubetend.log", "the daemon's line\n"+leak)
	put(layout.LogDir+"/kubelet.log", strings.Repeat("an old line"+strings.Repeat(" ", 1000)+"\n", 2000)+leak+"\nkubelet's last line\n")
	put("/var/log/pods/kube-system_etcd-edge-01_1/etcd/0.log", leak+"\netcd's line\n")
	put("/var/log/pods/default_shop_1/etcd/0.log", "PLANTED-workload")
	world.Must(0, os.Symlink("/etc/kubetend/node.yaml", layout.LogDir+"/link.log"))
	world.Must(0, unix.Mkfifo(layout.LogDir+"/pipe.log", 0o600))

	return append(strings.Split(caKey, "\n")[1:4], planted, key, tokens.ControlPlane.Secret, tokens.Worker.Secret,
		join[len(join)-40:], other[len(other)-40:], base64.StdEncoding.EncodeToString([]byte(caKey))[60:100],
		base64.StdEncoding.EncodeToString([]byte(planted))[:8]), leak
}

// checkBundle makes a bundle that must have none of the secrets, and in each named part its text.
func checkBundle(t *testing.T, secrets []string, want map[string]string, args ...string) {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := Run(t.Context(), append([]string{"support-bundle"}, args...), nil, &stdout, &stderr); status != exitOK {
		t.Fatalf("exit status %d: %s", status, &stderr)
	}
	data := stdout.String()
	if len(args) == 0 || args[0] != "-" {
		var result struct{ File string }
		world.Must(0, json.Unmarshal([]byte(data), &result))
		if mode := world.Must(os.Stat(result.File)).Mode(); mode != 0o600 {
			t.Errorf("the archive has the mode %s", mode)
		}
		data = string(world.Must(os.ReadFile(result.File)))
		world.Must(0, os.Remove(result.File))
		stderr.WriteString(stdout.String())
	}
	parts := map[string]string{"(the output)": stderr.String()}
	archive := tar.NewReader(world.Must(gzip.NewReader(strings.NewReader(data))))
	for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
		_, name, _ := strings.Cut(world.Must(header, err).Name, "/")
		content := world.Must(io.ReadAll(archive))
		if parts[name] = string(content); len(content) > 1<<20+1000 || strings.HasSuffix(name, ".json") && !json.Valid(content) {
			t.Errorf("%s is too large, or no JSON", name)
		}
	}
	for name, content := range parts {
		for _, secret := range secrets {
			if i := strings.Index(content, secret); i >= 0 {
				t.Errorf("%s has a secret: %.100s", name, content[max(0, i-30):])
			}
		}
	}
	for name, text := range want {
		if !strings.Contains(strings.Join(strings.Fields(parts[name]), " "), text) {
			t.Errorf("%s lacks %q: %.2000s", name, text, cmp.Or(parts[name], parts["index.json"]))
		}
	}
}

func TestSupportBundleHasEvidenceAndNoSecrets(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	api := startAPI(t)
	secrets, leak := plantSecrets(api)
	daemon := startDaemon(t, always(control.Status{
		State: lifecycle.Degraded, Problems: problem.List{{Code: "the-code", Severity: problem.Error, Message: "the-message", Evidence: leak}},
	}), "the-notice "+leak)
	onDisk := map[string]string{
		"state.json": `"name": "reconfigure"`, "config/files.json": `"labels.site": "north"`, "config/in-force.json": `"registries.registry.test.password": "(hidden)"`,
		"config/target.json": `"name": "edge-01"`, "certificates.json": "the-admin", "backups.json": "manual.tar.zst",
		"host/facts.json": "Kernel", "host/network.json": "127.0.0.1/8", "host/disks.json": "freeBytes", "host/meminfo": "MemTotal",
		"manifests/kube-apiserver.yaml.json": "--secure-port=6443", "manifests/mine.yaml.json": "the-image",
		"logs/kubetend.log": "the daemon's line", "logs/kubelet.log": "kubelet's last line", "logs/containers/etcd.log": "etcd's line",
		"index.json": "broken.yaml is not the manifest of a Pod",
	}
	checkBundle(t, secrets, onDisk, "-o", "json")
	checkBundle(t, secrets, map[string]string{
		"status.json": "the-message", "doctor.json": "the-code", "events.json": "the-notice",
		"cluster/nodes.json": "edge-02", "cluster/pods.json": "coredns-1", "index.json": "only the first 1 are taken",
	}, "named.tar.gz", "-o", "json")

	t.Log("with the daemon and the API down")
	world.Must(0, daemon.stop())
	api.Close()
	onDisk["status.json"], onDisk["doctor.json"] = `"state": "down"`, "daemon-down"
	onDisk["index.json"], onDisk["(the output)"] = `"part": "events.json", "reason": "the kubetend daemon is not running"`, "missing: cluster/nodes.json"
	checkBundle(t, secrets, onDisk, "-")

	t.Log("with an invalid config and a damaged state")
	put(layout.ConfigFile, secretConfig+"typo: [")
	put(layout.StateFile, `{"format": 1, "intent": {"token": "PLANTED-torn`)
	put(layout.LogDir+"/kubetend.log", "the daemon's line, with PLANTED-torn and PLANTED/s3")
	world.Must(0, os.RemoveAll("/var/log/pods"))
	world.Must(0, os.Remove(layout.LogDir+"/kubelet.log"))
	checkBundle(t, secrets, map[string]string{"logs/kubetend.log": "the daemon's line", "index.json": "is damaged", "(the output)": "node.yaml:"}, "-")
}

func TestSupportBundleDoesNotWaitForADaemonThatHangs(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	startDaemon(t, func(ctx context.Context) control.Status {
		<-ctx.Done()
		return control.Status{}
	})
	checkBundle(t, nil, map[string]string{"host/meminfo": "MemTotal", "index.json": `"part": "status.json", "reason": "not done after 5s"`}, "-", "--timeout", "5s")
}

func TestSupportBundleLosesAndLeavesNoFile(t *testing.T) {
	if !onEmptyHost(t) {
		return
	}
	put("mine", "precious")
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	for args, want := range map[string]string{
		"mine": "not replaced", "no/folder": "no such file", "new": "canceled", "- -o json": "standard output", "--timeout 0": "more than 0",
	} {
		var output strings.Builder
		if Run(interrupted, strings.Fields("support-bundle "+args), nil, &output, &output) == exitOK || !strings.Contains(output.String(), want) {
			t.Errorf("%s: %s", args, &output)
		}
	}
	if files := world.Must(os.ReadDir(".")); len(files) != 1 || string(world.Must(os.ReadFile("mine"))) != "precious" {
		t.Errorf("the folder has %v", files)
	}
}
