package config

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Each line of a group sets the same keys. The first protects, and the others would end or weaken that.
var fragments = [][]string{
	{"secrets:\n  encryptAtRest: true\n", "secrets: {encryptAtRest: false}\n"},
	{"network:\n  address: 192.0.2.100\nregistries:\n  docker.io:\n    mirrors:\n      - url: https://mirror.example.com\n", "network: {address: null}\nregistries: null\n"},
	{"api:\n  extraSANs:\n    - a.example.com\n    - b.example.com\n", "api: {extraSANs: null}\n"},
	{"components:\n  apiServer:\n    args:\n      audit-log-path: /var/log/audit\n      profiling: false\n", "components: {apiServer: {args: {v: 2}}}\n", "components: {apiServer: {args: null}}\n"},
	{
		"backup:\n  recipients:\n    - " + recipient + "\n  dir: /mnt/backups\n  schedule: '*/5 * * * *'\n  keep: 300\n" +
			"  s3:\n    url: https://s3.example.com/edge/n1\n    instanceRole: true\n    caFile: /etc/s3/ca.pem\n    allowUnencrypted: true\n",
		"backup: {recipients: [], keep: 1, dir: null, schedule: 'off', s3: null, autoRestore: true}\n",
		"backup: {keep: 8, schedule: '0 */6 * * *', autoRestore: false}\n",
	},
	{"host:\n  waitFor:\n    mounts:\n      - /mnt/data\n      - /mnt/more\n", "host: {waitFor: {mounts: []}}\n"},
	{"upgrade:\n  runtime: with-kubernetes\n  window:\n    start: 0 2 * * SUN\n    duration: 2h30m\n", "upgrade: null\n"},
	{"reload: manual\nruntime:\n  selinux: true\nmonitoring:\n  listen: off\n", "reload: auto\nruntime: {selinux: false}\nmonitoring: {listen: '0.0.0.0:9000'}\n", "monitoring: {listen: '127.0.0.1:9000'}\n"},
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
	clusterDocument = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncontrolPlaneEndpoint: 192.0.2.100:8443\n"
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
		files[i] += rapid.SampledFrom([]string{"", "", kubeletDocument, clusterDocument}).Draw(t, "document")
	}
	files[0] = head + files[0]
	return files
}

// losses lists what was protected, and is no longer.
func losses(was, now Config) (lost []string) {
	changed := func(was, now any) bool { return !reflect.ValueOf(was).IsZero() && !reflect.DeepEqual(was, now) }
	cluster, a, b := was.Shared().With(now, was), was.Backup, now.Backup
	if !was.Secrets.EncryptAtRest {
		delete(cluster, KeyEncryptAtRest)
	}
	permitted := b.S3.AllowUnencrypted && !a.S3.AllowUnencrypted && a.S3.URL != "" || b.AutoRestore && !a.AutoRestore
	b.S3.AllowUnencrypted = a.S3.AllowUnencrypted
	for name, gone := range map[string]bool{
		"the cluster's settings": !cluster.Equal(was.Shared()),
		"encryption":             was.Secrets.EncryptAtRest && !now.Secrets.EncryptAtRest || changed(a.Recipients, b.Recipients),
		"backups":                b.Keep < a.Keep || a.Schedule != ScheduleOff && b.Schedule != a.Schedule || a.Dir != Default().Backup.Dir && b.Dir != a.Dir || changed(a.S3, b.S3),
		"a refusal":              permitted,
		"the host":               changed(was.Host.WaitFor, now.Host.WaitFor) || changed(was.Hooks.Dirs, now.Hooks.Dirs) || changed(was.Runtime, now.Runtime) && was.Runtime.SELinux,
		"the network":            changed(was.Network.Address, now.Network.Address) || changed(was.Registries, now.Registries),
		"the metrics":            now.Monitoring.Listen != was.Monitoring.Listen && (was.Monitoring.Listen == listenOff || strings.HasPrefix(now.Monitoring.Listen, "0.")),
		"the time of changes":    changed(was.Upgrade.Window, now.Upgrade.Window) || was.Upgrade.Runtime != "auto" && now.Upgrade.Runtime == "auto" || was.Reload != ReloadAuto && now.Reload == ReloadAuto,
	} {
		if gone {
			lost = append(lost, name)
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
			if again := file.After(now); again.Digest() != now.Digest() || !again.Equal(now.Origin) || !slices.Equal(again.Kept, now.Kept) {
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
				// An ending need not name every key of its group.
				if now := file.After(before); slices.ContainsFunc(now.Kept, func(name string) bool { return file.Statements[name] != nil }) {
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

func TestANullInADropInDoesNotDecrypt(t *testing.T) {
	const main = head + "secrets: {encryptAtRest: true}"
	for _, dropIn := range []string{"secrets: null", "secrets: {encryptAtRest: null}"} {
		file, err := loadFiles([]string{main, dropIn})
		if err != nil || file.Gives(KeyEncryptAtRest) || !file.After(mustParse(t, main)).Secrets.EncryptAtRest {
			t.Errorf("%s: got %+v, %v", dropIn, file.Origin, err)
		}
	}
}

func TestTheLastRecipientCanBeRevoked(t *testing.T) {
	const one = head + "backup:\n  recipients:\n    - " + recipient + "\n"
	was := mustParse(t, one+"    - age1lggyhqrw2nlhcxprm67z43rta597azn8gknawjehu9d9dl0jq3yqqvfafg\n")
	if got := mustParse(t, one).After(was).Backup.Recipients; len(got) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestOverlapsAreRefused(t *testing.T) {
	const etcd = "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd: {local: {dataDir: "
	for text, want := range map[string]string{
		"backup: {dir: /var/lib/etcd/backups}":                                           "etcd's folder",
		"backup: {dir: /var/lib/kubelet}":                                                "a reset empties",
		"backup: {dir: /var/log/kubetend/b}":                                             "a reset empties",
		"backup: {dir: /srv/../var/lib/kubetend/}":                                       "a reset empties",
		"backup: {dir: /run/backups}":                                                    "does not outlast a boot",
		"backup: {dir: /tmp}":                                                            "cleans by itself",
		"backup: {dir: /data/b}\n" + etcd + "/data}}":                                    "etcd's folder /data",
		etcd + "/run/etcd}}":                                                             "does not outlast a boot",
		"addons: [{name: disks, options: {disk: /var/lib/kubelet/v}}]":                   "a reset empties",
		kubeletDocument + "healthzPort: 2379":                                            "etcd's listen-client-urls and kubelet's healthz-port",
		clusterDocument + "scheduler: {extraArgs: [{name: secure-port, value: '6443'}]}": "scheduler's secure-port and the API server",
		"---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmetricsBindAddress: 0.0.0.0:6443": "kube-proxy's metrics",
		"api: {port: 2379}":                                     "etcd's listen-client-urls and the API server",
		"api: {port: 6444}":                                     "the API proxy",
		"api: {port: 10250}":                                    "kubelet's port",
		"distribution: k3s\napi: {port: 2378}":                  "inner API server",
		"components: {kubelet: {args: {port: 6443}}}":           "components.kubelet.args.port: port 6443",
		"components: {scheduler: {args: {secure-port: 10257}}}": "controllerManager's secure-port",
	} {
		_, err := testLoader().Parse("node.yaml", []byte(head+text), "")
		wantFault(t, err, want)
	}
	mustParse(t, head+"backup: {dir: /var/lib/etcd-backups}\napi: {port: 10250}\ncomponents: {kubelet: {args: {port: 10300}}}")
	mustParse(t, head+"api: {port: 10250}\n"+kubeletDocument+"port: 10300")
}
