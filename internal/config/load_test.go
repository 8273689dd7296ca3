package config

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func toUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleWriteThem(t *testing.T) {
	const clean = head + `version: v1.34.3
labels: {gpu: "true", rack: "1.10", slot: "007"}
annotations: {gpu: "true", rack: "1.10", slot: "007", note: "a/b 🚀"}
secrets: {encryptAtRest: true}
registries:
  docker.io: {username: me, password: "12345"}
`
	want := Default()
	want.Version = "v1.34.3"
	want.Labels = map[string]string{"gpu": "true", "rack": "1.10", "slot": "007"}
	want.Annotations = map[string]string{"gpu": "true", "rack": "1.10", "slot": "007", "note": "a/b 🚀"}
	want.Secrets.EncryptAtRest = true
	want.Registries = map[string]Registry{"docker.io": {Access: Access{Username: "me", Password: "12345"}}}

	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"clean":               clean,
		"CRLF":                replace("\n", "\r\n"),
		"CR":                  replace("\n", "\r"),
		"byte-order mark":     "\ufeff" + clean,
		"UTF-16LE":            toUTF16(binary.LittleEndian, "\ufeff"+replace("\n", "\r\n")),
		"UTF-16BE":            toUTF16(binary.BigEndian, "\ufeff"+clean),
		"separators":          "---\n" + clean + "---\n",
		"comment documents":   "# a\n---\n# b\n---\n---\n" + clean + "...\n---\n# c",
		"no last line break":  strings.TrimSpace(clean),
		"tabs on blank lines": replace("\nsecrets", "\n\t\n\t# comment\nsecrets"),
		"version without v":   replace("v1.34.3", "1.34.3"),
		"bare scalars":        replace(`"true"`, "true", `"1.10"`, "1.10", `"007"`, "007", `"12345"`, "12345"),
		"yes for true":        replace("Rest: true", "Rest: Yes"),
		"padded token":        replace(`"12345"`, `"  12345\n"`, "v1.34.3", `" 1.34.3 "`),
		"anchors":             replace("labels: {", "labels: &l {", `annotations: {gpu: "true", rack: "1.10", slot: "007"`, "annotations: {<<: [*l, {note: x}]"),
		"defaults spelled":    clean + "reload: auto\nhooks: {timeout: 120s}\napi: {port: '6443', extraSANs: []}\nhost: {dns: {servers: []}}\nproxy:\n",
		"hollow document":     clean + "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ndns: {}\n",
		"JSON": "\t{\n\t" + `"apiVersion":"kubetend\/v1","kind":"NodeConfig","version":"1.34.3","secrets":{"encryptAtRest":true},
			"labels":{"gpu":true,"rack":1.10,"slot":"007"},
			"annotations":{"gpu":true,"rack":1.10,"slot":"007","note":"a\/b \ud83d\ude80"},
			"registries":{"docker.io":{"username":"me","password":12345}}}`,
	} {
		t.Run(name, func(t *testing.T) { wantSame(t, mustParse(t, text), want) })
	}
}

func TestUTF16NeedsAByteOrderMark(t *testing.T) {
	const file, cause = "testdata/utf16le-no-bom.yaml", "UTF-16 without a byte-order mark"
	_, err := testLoader().Load(file, "")
	wantFault(t, err, cause)
	_, err = testLoader().Parse("node.yaml", []byte(toUTF16(binary.BigEndian, head)), "")
	wantFault(t, err, cause)

	data, err := ReadFile(file)
	must(t, err)
	wantSame(t, mustParse(t, "\xff\xfe"+string(data)), mustParse(t, head+"labels: {site: north}"))

	secret := filepath.Join(t.TempDir(), "secret")
	writeFile(t, secret, toUTF16(binary.LittleEndian, "http://proxy.example"))
	_, err = testLoader().Parse("node.yaml", fmt.Appendf(nil, head+"proxy: {httpFile: %q}", secret), "")
	wantFault(t, err, cause)

	if _, err := ReadToken(strings.NewReader(toUTF16(binary.LittleEndian, "kubetend1.a.b"))); !strings.Contains(fmt.Sprint(err), cause) {
		t.Errorf("reading a token gives %v", err)
	}
}

func TestCanonicalSpellings(t *testing.T) {
	sum := Default().Digest()
	for spelled, canonical := range map[string]string{
		"runtime: {endpoint: /run/a.sock}":                               "runtime: {endpoint: unix:///run/a.sock}",
		"network: {address: '::ffff:192.0.2.1'}":                         "network: {address: 192.0.2.1}",
		"artifacts: {digests: {a: sha256:" + strings.ToUpper(sum) + "}}": "artifacts: {digests: {a: " + sum + "}}",
	} {
		wantSame(t, mustParse(t, head+spelled), mustParse(t, head+canonical))
	}
}

func TestDropIns(t *testing.T) {
	got, err := testLoader().Load(configDir(t, map[string]string{
		"node.yaml": head + `name: main
labels: {keep: a, change: a, remove: a}
annotations: {keep: a}
api: {port: 443, extraSANs: [a, b]}
host: {modules: [a]}
`,
		"node.yaml.d/10-a.yaml":     "name: first\nlabels: {change: b, remove: null}\napi: {port: ~, extraSANs: [c]}",
		"node.yaml.d/20-b.yml":      head + "host: null\nannotations:\n  # keep: b\n",
		"node.yaml.d/30-c.json":     `{"name": "last", "labels": {"add": ""}}`,
		"node.yaml.d/40-d.yaml":     "# Nothing yet.\n",
		"node.yaml.d/50.yaml~":      "name: backup",
		"node.yaml.d/50.yaml.bak":   "name: backup",
		"node.yaml.d/.50.yaml.swp":  "\x00",
		"node.yaml.d/.#50.yaml":     "",
		"node.yaml.d/#50.yaml#":     "",
		"node.yaml.d/old/60-e.yaml": "name: nested",
	}))
	must(t, err)
	wantSame(t, got, mustParse(t, head+`name: last
labels: {keep: a, change: b, add: ""}
annotations: {keep: a}
api: {extraSANs: [c]}`))
}

func TestMissingMainFile(t *testing.T) {
	file, dir := configDir(t, map[string]string{"node.yaml.d/a.yaml": "name: a"})
	if _, err := testLoader().Load(file, dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want a missing file", err)
	}
	got, err := testLoader().Parse(file, nil, dir)
	must(t, err)
	wantSame(t, got, mustParse(t, head+"name: a"))

	got, err = testLoader().Parse(file, nil, "")
	must(t, err)
	wantSame(t, got, Default())
}

func TestSecretFiles(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	text := fmt.Sprintf(head+`proxy: {httpFile: %[1]q, httpsFile: %[1]q}
registries: {a.example: {username: a, passwordFile: %[1]q, mirrors: [{url: "http://b", username: b, passwordFile: %[1]q}]}}`, secret)
	const want = "http://me:hunter2@proxy.example"
	for _, content := range []string{want, "  " + want + "\r\n", toUTF16(binary.LittleEndian, "\ufeff"+want+"\r\n")} {
		writeFile(t, secret, content)
		c := mustParse(t, text)
		registry := c.Registries["a.example"]
		for _, got := range []Secret{c.Proxy.HTTP, c.Proxy.HTTPS, registry.Password, registry.Mirrors[0].Password} {
			if got != want {
				t.Errorf("from %q got %q", content, string(got))
			}
		}
		if printed := fmt.Sprintf("%+v", c); strings.Contains(printed, "hunter2") {
			t.Errorf("printing shows a secret: %s", printed)
		}
	}
	for content, fault := range map[string]string{"\n": "is empty", "\xff\x01": "is not text", strings.Repeat("x", maxSize+1): "1 MiB", "hunter2": "not a proxy's URL"} {
		writeFile(t, secret, content)
		_, err := testLoader().Parse("node.yaml", fmt.Appendf(nil, head+"proxy: {httpFile: %q}", secret), "")
		wantFault(t, err, fault)
	}
}

func TestWaitFor(t *testing.T) {
	const wait = "host: {waitFor: {mounts: [/data]}}\n"
	for name, tc := range map[string]struct {
		files map[string]string
		fault string
	}{
		"secret on the mount": {files: map[string]string{"node.yaml": head + wait + "proxy: {httpFile: /data/nonexistent}"}},
		"typo elsewhere":      {files: map[string]string{"node.yaml": head + wait + "lables: {}\napi: {port: x}"}},
		"no main file":        {files: map[string]string{"node.yaml.d/a.yaml": wait}},
		"empty drop-in":       {map[string]string{"node.yaml": head + wait, "node.yaml.d/a.yaml": ""}, "empty"},
		"typo within":         {map[string]string{"node.yaml": head + wait, "node.yaml.d/a.yaml": "host: {waitFor: {path: [/a]}}"}, `"paths"`},
		"typo around":         {map[string]string{"node.yaml": head + wait, "node.yaml.d/a.yaml": "Host: {waitFor: {paths: [/a]}}"}, `"host"`},
		"bad item":            {map[string]string{"node.yaml": head + "host: {waitFor: {mounts: [data, /data]}}"}, "absolute"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := testLoader().WaitFor(configDir(t, tc.files))
			if !slices.Equal(got.Mounts, []string{"/data"}) {
				t.Errorf("got mounts %q", got.Mounts)
			}
			if tc.fault == "" {
				must(t, err)
			} else {
				wantFault(t, err, tc.fault)
			}
		})
	}
}

func TestDocuments(t *testing.T) {
	got, err := testLoader().Load(configDir(t, map[string]string{
		"node.yaml": head + `version: v1.34.3
api: {port: 8443}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: 1.34.3
controlPlaneEndpoint: api.example.com
certificatesDir: /etc/kubernetes/pki/
networking: {podSubnet: "10.1.0.0/16, FD00:1::/56", serviceSubnet: 10.2.0.0/16, dnsDomain: edge.local}
apiServer: {extraArgs: [{name: profiling, value: false}, {value: 1.10, name: v}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 50
failSwapOn: no
evictionHard: {}
syncFrequency: 90s
clusterDomain: edge.local
logging: {flushFrequency: 0}
`,
		"node.yaml.d/a.yaml": "kind: KubeletConfiguration\nmaxPods: 60\nlogging: null\n---\nkind: KubeProxyConfiguration\nconntrack: {maxPerCore: 0}",
	}))
	must(t, err)
	want := mustParse(t, head+`version: v1.34.3
api: {port: 8443, endpoint: "api.example.com:8443"}
network: {podCIDRs: [10.1.0.0/16, "fd00:1::/56"], serviceCIDRs: [10.2.0.0/16], dnsDomain: edge.local}`)
	want.Documents = Documents{
		Cluster: []byte(`{"apiServer":{"extraArgs":[{"name":"profiling","value":"false"},{"name":"v","value":"1.10"}]},
			"apiVersion":"kubeadm.k8s.io/v1beta4","kind":"ClusterConfiguration"}`),
		Kubelet: []byte(`{"apiVersion":"kubelet.config.k8s.io/v1beta1","evictionHard":{},"failSwapOn":false,
			"kind":"KubeletConfiguration","maxPods":60,"syncFrequency":"1m30s"}`),
		KubeProxy: []byte(`{"apiVersion":"kubeproxy.config.k8s.io/v1alpha1","conntrack":{"maxPerCore":0},"kind":"KubeProxyConfiguration"}`),
	}
	wantSame(t, got, want)
}

func examples(tb testing.TB) [][]byte {
	tb.Helper()
	files, err := filepath.Glob("../../examples/*.yaml")
	if err != nil || len(files) == 0 {
		tb.Fatalf("no examples: %v", err)
	}
	contents := make([][]byte, len(files))
	for i, file := range files {
		if contents[i], err = os.ReadFile(file); err != nil {
			tb.Fatal(err)
		}
	}
	return contents
}

// Any input gives either faults with fixes, or a config that survives storage.
func FuzzParse(f *testing.F) {
	for _, data := range examples(f) {
		f.Add(data)
	}
	for _, text := range []string{
		"", "\xff\xfe{\x00", `{"kind":"NodeConfig","name":"\ud83d"}`,
		head + "labels: &a {<<: [*a], ? [b] : c}",
		head + "annotations:\n\ta: |\n\t\t<b>",
		head + "registries: {a: {mirrors: [{url: 'http://b'}, ~]}}\ntaints: []",
		head + "registries: {a: {mirrors: []}}\nhost: {dns: {servers: []}}\nlabels: {}",
		head + "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nnetworking: {podSubnet: 10.0.0.0/16}\ncontrolPlaneEndpoint: a\nimageRepository: <&>",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := testLoader().Parse("node.yaml", data, "")
		if err != nil {
			faults, ok := errors.AsType[Faults](err)
			if !ok || slices.ContainsFunc(faults, func(f Fault) bool { return f.Message == "" || f.Fix == "" }) {
				t.Fatalf("not faults with fixes: %v", err)
			}
			return
		}
		stored, err := json.MarshalIndent(c, "", "\t")
		must(t, err)
		var restored Config
		must(t, json.Unmarshal(stored, &restored))
		if !reflect.DeepEqual(restored, c) || len(Diff(c, restored)) > 0 {
			t.Errorf("storing changed the config:\n%#v\n%#v", c, restored)
		}
	})
}

func BenchmarkParseLargest(b *testing.B) {
	var text strings.Builder
	text.WriteString(head + "labels:\n")
	for i := range maxValues/2 - 10 {
		fmt.Fprintf(&text, "  label-%d: value\n", i)
	}
	for b.Loop() {
		if _, err := testLoader().Parse("node.yaml", []byte(text.String()), ""); err != nil {
			b.Fatal(err)
		}
	}
}
