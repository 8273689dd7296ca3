package config

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Each line of a group sets the same keys. The first protects, and the others would end or weaken that.
var fragments = [][]string{
	{"secrets:\n  encryptAtRest: true\n", "secrets: {encryptAtRest: false}\n"},
	{"api:\n  extraSANs:\n    - a.example.com\n    - b.example.com\n", "api: {extraSANs: null}\n"},
	{"components:\n  apiServer:\n    args:\n      audit-log-path: /var/log/audit\n      profiling: false\n", "components: {apiServer: {args: {v: 2}}}\n"},
	{
		"backup:\n  recipients:\n    - " + recipient + "\n  dir: /mnt/backups\n  schedule: '*/5 * * * *'\n  keep: 300\n" +
			"  s3:\n    url: https://s3.example.com/edge/n1\n    instanceRole: true\n    caFile: /etc/s3/ca.pem\n    allowUnencrypted: true\n",
		"backup: {recipients: [], keep: 1, dir: null, schedule: 'off', s3: null}\n",
	},
	{"host:\n  waitFor:\n    mounts:\n      - /mnt/data\n      - /mnt/more\n", "host: {waitFor: {mounts: []}}\n"},
	{"upgrade:\n  runtime: with-kubernetes\n  window:\n    start: 0 2 * * SUN\n    duration: 2h30m\n", "upgrade: null\n"},
	{"reload: manual\nruntime:\n  selinux: true\nmonitoring:\n  listen: off\n", "reload: auto\nruntime: {selinux: false}\nmonitoring: {listen: '0.0.0.0:9000'}\n"},
	{"hooks:\n  dirs:\n    - /etc/gates\n", "hooks: {dirs: []}\n"},
	{
		"addons:\n  - name: shop\n    state: present\n    remove: [sources]\n    manifests:\n      - /shop/web\n      - /shop/db\n    helm:\n      chart: /shop/chart\n" +
			"      values:\n        - /shop/values.yaml\n    namespace: shop\n",
		"addons: [{name: shop, state: absent, remove: [volumes]}]\n",
		"addons: [{name: shop, manifests: [/other], namespace: null}]\n",
	},
	{"labels:\n  site: north\n"},
}

const (
	recipient       = "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p"
	kubeletDocument = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nprotectKernelDefaults: true\nmaxPods: 250\n"
)

// loadFiles takes the main file first. A drop-in that is "" is missing.
func loadFiles(files []string) (Config, error) {
	d := gather("node.yaml", []byte(files[0]), nil, "")
	for i, text := range files[1:] {
		if text != "" {
			d.mergeFile(string(rune('a'+i))+".yaml", []byte(text), nil, true)
		}
	}
	return testLoader().complete(d)
}

func drawFiles(t *rapid.T) []string {
	files := make([]string, rapid.IntRange(1, 4).Draw(t, "files"))
	for i := range files {
		for _, group := range rapid.Permutation(fragments).Draw(t, "order")[:rapid.IntRange(1, len(fragments)).Draw(t, "groups")] {
			files[i] += rapid.SampledFrom(append(group[:1:1], group...)).Draw(t, "fragment")
		}
		if rapid.Bool().Draw(t, "document") {
			files[i] += kubeletDocument
		}
	}
	files[0] = head + files[0]
	return files
}

// losses lists what was protected, and is no longer.
func losses(was, now Config) (lost []string) {
	cluster := was.Shared().With(now, was)
	now.Backup.S3.AllowUnencrypted = was.Backup.S3.AllowUnencrypted
	for _, k := range taggedKeys() {
		if k.protectsIn(was) && !same(k.get(now), k.get(was)) || k.cluster && !k.atDefault(was) && !same(cluster[k.String()], k.get(was)) {
			lost = append(lost, k.String())
		}
	}
	for _, old := range was.Addons {
		// One that no file lists is left as it is.
		for _, a := range now.Addons {
			if a.Remove = old.Remove; a.Name == old.Name && old.State != Absent && !same(encode(a), encode(old)) {
				lost = append(lost, addonKey(a.Name))
			}
		}
	}
	return lost
}

func TestNoLossOfAFileOrOfItsEndEndsAProtection(t *testing.T) {
	var valid, kept int
	rapid.Check(t, func(t *rapid.T) {
		files := drawFiles(t)
		was, err := loadFiles(files)
		if err != nil {
			t.Skip(err)
		}
		for range 40 {
			damaged := slices.Clone(files)
			for i := range damaged {
				switch rapid.IntRange(0, 3).Draw(t, "damage") {
				case 0:
					damaged[i] = damaged[i][:rapid.IntRange(1, len(damaged[i])).Draw(t, "bytes")]
				case 1:
					lines := strings.SplitAfter(damaged[i], "\n")
					damaged[i] = strings.Join(lines[:rapid.IntRange(1, len(lines)).Draw(t, "lines")], "")
				case 2:
					if i > 0 {
						damaged[i] = ""
					}
				}
			}
			// One that is invalid leaves the last good config in force.
			file, err := loadFiles(damaged)
			if err != nil {
				continue
			}
			now := file.After(was)
			valid, kept = valid+1, kept+len(now.Kept)
			if lost := losses(was, now); lost != nil {
				t.Fatalf("%q\nhas become\n%q\nwhich ends %q", files, damaged, lost)
			}
			if again := file.After(now); again.Digest() != now.Digest() || !again.Origin.Equal(now.Origin) || !slices.Equal(again.Kept, now.Kept) {
				t.Fatalf("%q\nmeans something else when it is read again:\n%s\n%s", damaged, encode(now), encode(again))
			}
			if now.Backup.S3.AllowUnencrypted && !file.Backup.S3.AllowUnencrypted {
				t.Fatalf("%q keeps a permission", damaged)
			}
		}
	})
	if valid < 500 || kept < valid/2 {
		t.Errorf("only %d of the damaged configs were valid, and they kept %d keys", valid, kept)
	}
}

func TestAnExplicitValueEndsAProtection(t *testing.T) {
	for _, group := range fragments {
		was := mustParse(t, head+group[0])
		for _, ending := range group[1:] {
			file := mustParse(t, head+ending)
			// It makes no difference whether the key has been kept for a while.
			for _, before := range []Config{was, mustParse(t, head).After(was)} {
				if now := file.After(before); now.Digest() != file.Digest() || now.Kept != nil {
					t.Errorf("%q keeps %q", ending, now.Kept)
				}
			}
		}
	}
}

func TestWhatIsLeftOut(t *testing.T) {
	for was, kept := range map[string][]string{
		"backup: {keep: 30, recipients: [" + recipient + "]}":                                     {"backup.keep", "backup.recipients"},
		"backup: {keep: 2, schedule: 'off', autoRestore: true}":                                   nil,
		"monitoring: {listen: '0.0.0.0:9000'}\npreflight: {waive: [swap]}\nlabels: {site: north}": nil,
		"secrets: {encryptAtRest: true}":                                                          {KeyEncryptAtRest},
	} {
		before := mustParse(t, head+was)
		old := before
		old.Origin = Origin{}
		for _, before := range []Config{before, old} {
			if got := mustParse(t, head).After(before).Kept; !slices.Equal(got, kept) {
				t.Errorf("after %q, it keeps %q", was, got)
			}
		}
	}
}

func TestOverlapsAreRefused(t *testing.T) {
	const etcd = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd: {local: {dataDir: "
	for text, want := range map[string]string{
		"backup: {dir: /var/lib/etcd/backups}":                         "etcd's folder",
		"backup: {dir: /var/lib/kubelet}":                              "a reset empties",
		"backup: {dir: /var/log/kubetend/b}":                           "a reset empties",
		"backup: {dir: /srv/../var/lib/kubetend/}":                     "a reset empties",
		"backup: {dir: /run/backups}":                                  "does not outlast a boot",
		"backup: {dir: /tmp}":                                          "cleans by itself",
		"backup: {dir: /data/b}\n" + etcd + "/data}}":                  "etcd's folder /data",
		etcd + "/run/etcd}}":                                           "does not outlast a boot",
		"addons: [{name: disks, options: {disk: /var/lib/kubelet/v}}]": "a reset empties",
		"api: {port: 2379}":                                            "etcd's listen-client-urls and the API server",
		"api: {port: 6444}":                                            "the API proxy",
		"api: {port: 10250}":                                           "kubelet's port",
		"distribution: k3s\napi: {port: 2378}":                         "inner API server",
		"components: {kubelet: {args: {port: 6443}}}":                  "components.kubelet.args.port: port 6443",
		"components: {scheduler: {args: {secure-port: 10257}}}":        "controllerManager's secure-port",
	} {
		_, err := testLoader().Parse("node.yaml", []byte(head+text), "")
		wantFault(t, err, want)
	}
	mustParse(t, head+"backup: {dir: /var/lib/etcd-backups}\napi: {port: 10250}\ncomponents: {kubelet: {args: {port: 10300}}}")
}
