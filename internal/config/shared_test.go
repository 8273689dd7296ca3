package config

import (
	"slices"
	"testing"
)

func TestANodeTakesItsClustersSettings(t *testing.T) {
	cluster := mustParse(t, head+"network: {serviceCIDRs: [10.200.0.0/16]}\napi: {extraSANs: [a.example.com]}\nlabels: {site: north}").Shared()
	for own, want := range map[string]string{
		"role: control-plane\nlabels: {rack: a}\nnetwork: {dnsDomain: own.example}": "role: control-plane\nlabels: {rack: a}\nnetwork: {serviceCIDRs: [10.200.0.0/16]}\napi: {extraSANs: [a.example.com]}",
		"role: worker": "role: worker\nnetwork: {serviceCIDRs: [10.200.0.0/16]}",
	} {
		got, err := mustParse(t, head+own).In(cluster)
		must(t, err)
		wantSame(t, got, mustParse(t, head+want))
	}
	own := mustParse(t, head+"network: {dnsDomain: own.example, serviceCIDRs: [10.200.0.0/16]}")
	if got := own.Overruled(cluster); !slices.Equal(got, []string{"network.dnsDomain"}) {
		t.Errorf("overruled: %q", got)
	}
}

func TestAFileSetsOnlyTheKeysThatItHas(t *testing.T) {
	parse := func(text string) Config { return mustParse(t, head+text) }
	const a, b, encrypt = "api: {extraSANs: [a.example.com]}\n", "api: {extraSANs: [b.example.com]}\n", "secrets: {encryptAtRest: true}\n"
	const domain, kubelet = "network: {dnsDomain: own.example}\n", "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	for name, c := range map[string]struct{ cluster, now, want string }{
		"a key is added":           {b, encrypt, b + encrypt},
		"a key is changed":         {a + encrypt, b, b + encrypt},
		"every key is left out":    {a + encrypt + kubelet + "maxPods: 50", "labels: {a: b}", a + encrypt + kubelet + "maxPods: 50"},
		"a key is null":            {a + encrypt, "api: {extraSANs: null}", encrypt},
		"its section is null":      {a + encrypt, "api: null", encrypt},
		"its default is given":     {a + encrypt, "api: {extraSANs: []}", encrypt},
		"null does not decrypt":    {encrypt, "secrets: null", encrypt},
		"a document has no keys":   {kubelet + "maxPods: 50", kubelet, kubelet + "maxPods: 50"},
		"a document's key is null": {kubelet + "maxPods: 50", kubelet + "maxPods: null", ""},
	} {
		// What the node's own file said before makes no difference.
		for _, was := range []string{"", c.cluster, c.now} {
			now := parse(c.now).After(parse(was))
			if got := parse(c.cluster).Shared().With(now, parse(was)).WithAll(now); !got.Equal(parse(c.want).Shared()) {
				t.Errorf("%s, after %q: got %s", name, was, encode(got))
			}
		}
	}
	plain := parse("secrets: {encryptAtRest: false}")
	if edit, stale := parse(encrypt).Shared().With(plain, parse("")), parse(encrypt).Shared().With(plain, plain).WithAll(plain); len(edit) != 0 || len(stale) != 1 {
		t.Errorf("only an edit may decrypt: it gives %s, and the same file again %s", encode(edit), encode(stale))
	}
	if got := parse(b).Shared().With(parse(a+encrypt), parse(a)); !got.Equal(parse(b + encrypt).Shared()) {
		t.Errorf("an edit of one key has undone another node's change of another: %s", encode(got))
	}
	if got := (Shared{}).WithAll(parse(domain + a)); !got.Equal(parse(a).Shared()) {
		t.Errorf("a joiner's own domain has become the cluster's: %s", encode(got))
	}
}
