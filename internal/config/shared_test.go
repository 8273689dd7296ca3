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

func TestOnlyAChangeInAFileChangesTheCluster(t *testing.T) {
	shared := func(text string) Shared { return mustParse(t, head+text).Shared() }
	const a, b, encrypt = "api: {extraSANs: [a.example.com]}\n", "api: {extraSANs: [b.example.com]}\n", "secrets: {encryptAtRest: true}\n"
	for name, c := range map[string]struct{ cluster, was, now, want string }{
		"an old file stays as it is": {b, a, a, b},
		"another key is added":       {b, a, a + encrypt, b + encrypt},
		"a key is changed":           {a + encrypt, a, b, b + encrypt},
		"a key is removed":           {a + encrypt, a, "", encrypt},
	} {
		if got := shared(c.cluster).Follow(shared(c.was), shared(c.now)); !got.Equal(shared(c.want)) {
			t.Errorf("%s: got %s", name, encode(got))
		}
	}
}
