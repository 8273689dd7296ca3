package catalog_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/addon/catalog"
	"github.com/kubetend/kubetend/internal/addon/manifest"
	"github.com/kubetend/kubetend/internal/addon/testdata/upstream"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/config"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// example returns the first config in examples/ that lists the entry.
func example(t *testing.T, name string) (config.Config, config.Addon) {
	t.Helper()
	for _, file := range must(filepath.Glob("../../../examples/*.yaml")) {
		c, err := config.Loader{Catalog: catalog.ForConfig()}.Parse(file, must(os.ReadFile(file)), "")
		if i := slices.IndexFunc(c.Addons, func(a config.Addon) bool { return a.Name == name }); err == nil && i >= 0 {
			return c, c.Addons[i]
		}
	}
	t.Fatal("no valid example has it")
	return config.Config{}, config.Addon{}
}

func plan(t *testing.T, e catalog.Entry, a config.Addon, facts catalog.Facts) catalog.Plan {
	t.Helper()
	p := catalog.Package{Spec: a, Files: map[string][]byte{catalog.OwnFile: []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"a"}}`)}}
	for name, file := range e.Files {
		if file.Teardown {
			continue
		}
		data, genuine := upstream.File(t, name, a.Version)
		if _, want, _ := file.At(a.Version); genuine && want != "" && want != fmt.Sprintf("%x", sha256.Sum256(data)) {
			t.Errorf("%s does not have the digest %s", name, want)
		}
		for _, o := range must(manifest.Parse(name, data)) {
			p.Files[name] = append(p.Files[name], must(json.Marshal(o))...)
		}
	}
	made, err := p.Plan(facts)
	if err != nil {
		t.Fatal(err)
	}
	return made
}

func TestManifestImageAndVersionAgree(t *testing.T) {
	main := map[string]string{
		"cdi": "/cdi-operator", "descheduler": "/descheduler", "flannel": "/flannel", "kube-vip": "/kube-vip", "kubevirt": "/virt-operator",
		"longhorn": "/longhorn-manager", "multus": "/multus-cni", "sriov": "/sriov-network-device-plugin",
	}
	var entries []catalog.Entry
	for _, e := range catalog.All() {
		entries = append(entries, e)
		for _, e.Version = range e.Until {
			entries = append(entries, e)
		}
	}
	for _, e := range entries {
		t.Run(e.Name+" "+e.Version, func(t *testing.T) {
			c, a := example(t, e.Name)
			a.Version = cmp.Or(a.Version, e.Version)
			for name, file := range e.Files {
				if _, digest, publishers := file.At(e.Version); digest == "" && publishers == "" {
					t.Errorf("%s cannot be verified", name)
				}
			}
			images := plan(t, e, a, catalog.Facts{PodCIDRs: c.Network.PodCIDRs}).Images
			found := e.Version == ""
			for _, image := range images {
				repository, tag, _ := strings.Cut(image, ":")
				isMain := strings.HasSuffix(repository, main[e.Name])
				if found = found || isMain; !strings.HasPrefix(tag, "v") || isMain && tag != e.Version {
					t.Errorf("%s has the image %s", e.Version, image)
				}
			}
			if !found {
				t.Errorf("%s is not among %q", main[e.Name], images)
			}
		})
	}
}

func TestTheDefaultFollowsKubernetes(t *testing.T) {
	e, _ := catalog.Find("longhorn")
	for kubernetes, want := range map[string]string{"v1.33.4": "v1.10.2", "v1.34.2+k3s1": "v1.10.2", "v1.35.0": e.Version, "": e.Version} {
		if got := e.VersionFor(kubernetes); got != want || e.Version == "v1.10.2" {
			t.Errorf("on %q: got %s, want %s", kubernetes, got, want)
		}
	}
}

func TestFlannelsPortFollowsItsBackend(t *testing.T) {
	none := func(string) bool { return false }
	for backend, want := range map[string]string{"": "[8472/udp]", "vxlan": "[8472/udp]", "host-gw": "[]", "wireguard": "[51820/udp]"} {
		if got := fmt.Sprint(catalog.Ports([]config.Addon{{Name: "flannel", Options: config.AddonOptions{Backend: backend}}}, none)); got != want {
			t.Errorf("%q: got %s, want %s", backend, got, want)
		}
	}
	if got := fmt.Sprint(catalog.Ports(nil, func(link string) bool { return link == "flannel.1" })); got != "[8472/udp]" {
		t.Errorf("on a worker: %s", got)
	}
}

func TestOptionsStayText(t *testing.T) {
	const text = "a\"b'}\n- {x: y} {{.Version}} \\ \u0085\u2028 #"
	for name, options := range map[string]config.AddonOptions{
		"kubevirt":    {FeatureGates: []string{text}},
		"cdi":         {ImportProxy: text},
		"descheduler": {Policy: text},
		"sriov":       {Resources: text},
	} {
		t.Run(name, func(t *testing.T) {
			e, _ := catalog.Find(name)
			stages := plan(t, e, config.Addon{Name: name, Version: e.VersionFor(release.OldestKubernetes), Options: options}, catalog.Facts{}).Stages
			if !strings.Contains(string(must(json.Marshal(stages))), string(must(json.Marshal(text)))) {
				t.Error("no field has the text")
			}
		})
	}
}

func TestSlipsAreRefused(t *testing.T) {
	for want, a := range map[string]config.Addon{
		"patches[0] finds no Secret x": {Patches: []config.Patch{{Target: config.Target{Kind: "Secret", Name: "x"}, Patch: "{}"}}},
		"none of its pods uses":        {Images: map[string]string{"nginx": "other"}},
		"state: absent":                {Patches: []config.Patch{{Target: config.Target{Kind: "*"}, Patch: "$patch: delete"}}},
	} {
		a.Name = "debug-user"
		if _, err := (catalog.Package{Spec: a}).Plan(catalog.Facts{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
