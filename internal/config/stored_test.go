package config

import (
	"encoding/json"
	"reflect"
	"testing"
)

// firstDefaults is how the first release stored a config that sets nothing.
const firstDefaults = `{"apiVersion":"kubetend/v1","kind":"NodeConfig","distribution":"kubeadm","join":{"watchdog":{"stall":"3m0s","attempts":3}},` +
	`"network":{"podCIDRs":["10.244.0.0/16"],"serviceCIDRs":["10.96.0.0/12"],"dnsDomain":"cluster.local","cni":"bridge"},"api":{"port":6443},` +
	`"runtime":{"start":"containerd"},"backup":{"schedule":"0 */6 * * *","keep":8,"dir":"/var/lib/kubetend-backups"},"hooks":{"timeout":"2m0s"},"reload":"auto"}`

func TestANewDefaultIsNoChange(t *testing.T) {
	var stored Config
	if err := json.Unmarshal([]byte(firstDefaults), &stored); err != nil {
		t.Fatal(err)
	}
	if changes := Diff(stored, Default()); changes != nil {
		t.Errorf("a node would take the same file for a change; put a new key's default in addedDefaults: %+v", changes)
	}
	if got := without(encode(Default()), encode(addedDefaults())); string(got) != firstDefaults {
		t.Errorf("digests that a release has stored would no longer match, as they are now made of\n%s", got)
	}
}

func TestAnAddedKeyKeepsItsValue(t *testing.T) {
	cfg := Default()
	cfg.Upgrade.Runtime = RuntimeWithKubernetes
	var stored Config
	if err := json.Unmarshal(encode(cfg), &stored); err != nil || !reflect.DeepEqual(stored, cfg) {
		t.Errorf("it comes back as %+v: %v", stored, err)
	}
	if cfg.Digest() == Default().Digest() {
		t.Error("the digest does not tell it from the default")
	}
}

// The cluster stores only the settings that are not at their defaults, so another default would change every cluster.
func TestClusterWideDefaultsStay(t *testing.T) {
	for distribution, want := range map[Distribution]string{
		Kubeadm: `{"network.cni":"bridge","network.dnsDomain":"cluster.local","network.podCIDRs":["10.244.0.0/16"],"network.serviceCIDRs":["10.96.0.0/12"]}`,
		K3s:     `{"network.cni":"flannel","network.dnsDomain":"cluster.local","network.podCIDRs":["10.42.0.0/16"],"network.serviceCIDRs":["10.43.0.0/16"]}`,
	} {
		set := Shared{}
		for _, k := range clusterKeys() {
			if value := k.get(distribution.Default()); !same(value, k.get(Config{})) {
				set[k.String()] = value
			}
		}
		if got := string(encode(set)); got != want {
			t.Errorf("%s has the defaults %s, want %s", distribution, got, want)
		}
	}
}
