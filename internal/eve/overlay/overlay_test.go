package overlay

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/addon/testdata/upstream"
	"github.com/kubetend/kubetend/internal/config"
)

const header = "apiVersion: kubetend/v1\nkind: NodeConfig\n"

func parse(r Record, arch, text string) (config.Config, error) {
	return config.Loader{
		Catalog: catalog.ForConfig(),
		Overlay: func(files config.Node) (config.Node, error) { return r.Over(files, arch), nil },
	}.Parse("node.yaml", []byte(header+text), "")
}

// load takes the overlay through the ordinary loader.
func load(t *testing.T, r Record, arch, text string) config.Config {
	t.Helper()
	if !strings.Contains(text, "eve:") {
		text += "\neve: {enabled: true}"
	}
	cfg, err := parse(r, arch, "distribution: k3s\n"+text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// names marks an add-on that is absent with -, and with ! one that may take its volumes along.
func names(cfg config.Config) string {
	var list []string
	for _, a := range cfg.Addons {
		if slices.Contains(a.Remove, config.RemoveVolumes) {
			a.Name += "!"
		}
		if a.State == config.Absent {
			a.Name += "-"
		}
		list = append(list, a.Name)
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestAddons(t *testing.T) {
	with := func(change func(*Record)) Record {
		r := inCluster()
		r.Registration = true
		change(&r)
		return r
	}
	const stack = "cdi debug-user descheduler eve-attachment eve-namespace %skubevirt longhorn multus%s"
	const base = "cdi!- debug-user descheduler!- eve-attachment!- eve-namespace kube-vip kubevirt!- longhorn!- multus!-"
	for name, c := range map[string]struct {
		record           Record
		arch, text, want string
	}{
		"alone":      {Record{}, "amd64", "", fmt.Sprintf(stack, "", "")},
		"on ARM":     {Record{}, "arm64", "", "debug-user descheduler eve-attachment eve-namespace longhorn multus"},
		"switched":   {Record{}, "arm64", "eve: {enabled: true, without: [multus, longhorn]}\naddons: [{name: cdi}]", "cdi debug-user descheduler eve-namespace"},
		"a member":   {with(func(*Record) {}), "amd64", "", fmt.Sprintf(stack, "kube-vip ", " registration")},
		"no range":   {with(func(r *Record) { r.Cluster.Balancer.IPPrefix = "" }), "amd64", "", fmt.Sprintf(stack, "kube-vip- ", " registration")},
		"withdrawn":  {with(func(r *Record) { r.Registered = true; *r = r.Withdraw(Departure{}) }), "amd64", "", fmt.Sprintf(stack, "kube-vip- ", " registration-")},
		"converting": {with(func(r *Record) { r.Cluster.Base = true }), "amd64", "", base},
		"converted":  {with(func(r *Record) { r.Cluster.Base, r.Converted = true, true }), "amd64", "", base + " registration"},
		"a marker alone": {
			Record{Files: Files{Converted: true}}, "arm64", "", "debug-user descheduler- eve-attachment- eve-namespace longhorn- multus-",
		},
		"not yet let into a base cluster": {Record{Cluster: Cluster{ID: ours, Base: true}, Files: Files{Registration: true}}, "amd64", "", fmt.Sprintf(stack, "", "")},
	} {
		if got := names(load(t, c.record, c.arch, c.text)); got != c.want {
			t.Errorf("%s:\n got: %s\nwant: %s", name, got, c.want)
		}
	}
}

func TestTheOverlayAndTheFiles(t *testing.T) {
	r := inCluster()
	r.Override, r.Version.Admitted = "disable+: [traefik]\n", newer
	cfg := load(t, r, "amd64", "version: "+running+"\nlabels: {site: north}\nnetwork: {address: eth0}\nhooks: {dirs: [/hooks]}")
	got := fmt.Sprintln(cfg.Name, cfg.Version, cfg.Labels, cfg.Network.Address, string(cfg.K3s.Token), string(cfg.K3s.Override), cfg.Hooks.Dirs, cfg.Host.WaitFor.Mounts)
	if want := "edge-01 " + newer + " map[node-uuid:" + device + " site:north] 10.1.0.2 secret disable+: [traefik] [/hooks " + HooksDir + "] [/var/lib]\n"; got != want {
		t.Errorf("\n got: %swant: %s", got, want)
	}
	if off := load(t, r, "amd64", "eve: {enabled: false}"); off.Digest() != config.K3s.Default().Digest() {
		t.Errorf("switched off, it gives %+v", off)
	}

	r.Override = "token: a"
	for text, want := range map[string]string{
		"eve: {enabled: true}":                                              "only for k3s",
		"distribution: k3s\neve: {enabled: true}":                           "(EVE's topics)",
		"distribution: k3s\neve: {enabled: true, without: [longhron]}":      "longhorn",
		"distribution: k3s\neve: {enabled: true}\njoin: {standalone: true}": "EVE decides this",
		"distribution: k3s\neve: {enabled: true}\nreload: manual":           "follow the topics",
	} {
		if _, err := parse(r, "amd64", text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestTieBreaker(t *testing.T) {
	text, _ := joinToken(t)
	for want, c := range map[string]Cluster{
		"tie-breaker true":    {TieBreaker: device, Token: text},
		"control-plane false": {TieBreaker: theirs, Bootstrap: true, Shared: true},
		" ":                   {TieBreaker: device, Bootstrap: true},
	} {
		c.Address = netip.MustParseAddr("10.1.0.2")
		if cfg := load(t, Record{DeviceID: device, Cluster: c}, "amd64", ""); string(cfg.Role)+" "+cfg.Labels["tie-breaker-node"] != want {
			t.Errorf("%+v gives %q, %v", c, cfg.Role, cfg.Labels)
		}
	}
}

func TestTheCatalogueTakesEVEsSettings(t *testing.T) {
	cfg := load(t, inCluster(), "amd64", "addons: [{name: multus, patches: [{kind: DaemonSet, patch: 'metadata: {labels: {mine: too}}'}]}]")
	for name, texts := range map[string][]string{
		Multus:      {`"mine":"too"`, `net.d/eve.d"`, `{"hostPath":{"path":"/var/lib/rancher/k3s/data/cni"},"name":"cnibin"}`, "/thin_entrypoint"},
		KubeVirt:    {"KV_IO_EXTRA_ENV_VIRT_IN_CONTAINER", "VIRT_OPERATOR_IMAGE", "CPUManager"},
		Longhorn:    {"lh-sc-rep3", "replica-replenishment-wait-interval"},
		Descheduler: {AppNamespace},
		"kube-vip":  {`"cidr-global":"192.0.2.25/29"`},
	} {
		t.Run(name, func(t *testing.T) {
			entry, _ := catalog.Find(name)
			p := catalog.Package{Spec: cfg.Addons[slices.IndexFunc(cfg.Addons, func(a config.Addon) bool { return a.Name == name })], Files: map[string][]byte{}}
			p.Spec.Version = entry.VersionFor(cfg.Distribution.DefaultVersion())
			for file, about := range entry.Files {
				if !about.Teardown {
					data, _ := upstream.File(t, file, p.Spec.Version)
					p.Files[file] = encode(t, data)
				}
			}
			plan, err := p.Plan(catalog.Facts{Hosts: []string{"a"}})
			objects, errJSON := json.Marshal(plan.Stages)
			for _, text := range texts {
				if err != nil || errJSON != nil || !strings.Contains(string(objects), text) {
					t.Errorf("it lacks %s: %v, %v", text, err, errJSON)
				}
			}
		})
	}
}

func encode(t *testing.T, data []byte) (stream []byte) {
	objects, err := manifest.Parse("upstream", data)
	for _, o := range objects {
		if data, err = json.Marshal(o); err != nil {
			break
		}
		stream = append(stream, data...)
	}
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func TestTheRecordIsStored(t *testing.T) {
	file := filepath.Join(t.TempDir(), "eve.json")
	if r, err := Read(file); err != nil || r != (Record{}) {
		t.Errorf("without a file: %+v, %v", r, err)
	}
	if err := inCluster().Write(file); err != nil {
		t.Fatal(err)
	}
	if r, err := Read(file); err != nil || r != inCluster() {
		t.Errorf("read %+v, %v", r, err)
	}
	if err := os.Truncate(file, 100); err != nil {
		t.Fatal(err)
	}
	if _, err := Read(file); err == nil {
		t.Error("a damaged record counts as one")
	}
}
