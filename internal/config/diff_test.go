package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const clusterHead = "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"

// settings lists the keys below t that are not sections.
func settings(p path, t reflect.Type) []path {
	if t.Kind() != reflect.Struct || parsesItself(t) {
		return []path{p}
	}
	var all []path
	for _, f := range fieldsOf(t) {
		if f.key != "apiVersion" && f.key != "kind" {
			all = append(all, settings(p.key(f.key), f.typ)...)
		}
	}
	return all
}

func TestEveryKeyHasAnEffect(t *testing.T) {
	for _, p := range settings(nil, reflect.TypeFor[Node]()) {
		if _, why := effectOf(p); why == unknownEffect {
			t.Errorf("decide what changing %s does, in its tag", p)
		}
	}
	if got, want := reflect.TypeFor[Documents]().NumField(), len(documentTypes())-1; got != want {
		t.Errorf("Documents has %d fields for %d kinds", got, want)
	}
}

func TestDiff(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to string
		want     []string
	}{
		"nothing": {"labels: {a: b}", "labels:\n  a: 'b'\nreload: auto", nil},
		"live": {"labels: {gone: a, same: a}", `labels: {same: a, example.com/new: ""}` + "\ntaints: [{key: k, effect: NoExecute}]", []string{
			`live labels.example.com/new:  -> ""`,
			"live labels.gone: a -> ",
			"live taints[0].effect:  -> NoExecute",
			"live taints[0].key:  -> k",
		}},
		"restart": {"api: {extraSANs: [a]}", "api: {extraSANs: [a, b], port: 443}\nsecrets: {encryptAtRest: true}", []string{
			"restart api.extraSANs: [a] -> [a, b]",
			"restart api.port: 6443 -> 443",
			"restart secrets.encryptAtRest:  -> true",
		}},
		"refused": {"name: a\nversion: 1.33.4\nrole: control-plane", `name: b
version: 1.34.3
role: worker
network: {podCIDRs: [10.1.0.0/16], dnsDomain: b, cni: none}
runtime: {endpoint: /b, start: cri-o}` + clusterHead + `networking: {serviceSubnet: 10.2.0.0/16}
clusterName: b
encryptionAlgorithm: ECDSA-P256
etcd: {local: {dataDir: /b, imageTag: b}}`, []string{
			"refused ClusterConfiguration.clusterName: kubernetes -> b",
			"refused ClusterConfiguration.encryptionAlgorithm: RSA-2048 -> ECDSA-P256",
			"refused ClusterConfiguration.etcd.local.dataDir: /var/lib/etcd -> /b",
			"restart ClusterConfiguration.etcd.local.imageTag:  -> b",
			"refused name: a -> b",
			"refused network.cni: bridge -> none",
			"refused network.dnsDomain: cluster.local -> b",
			"refused network.podCIDRs: [10.244.0.0/16] -> [10.1.0.0/16]",
			"refused network.serviceCIDRs: [10.96.0.0/12] -> [10.2.0.0/16]",
			"refused role: control-plane -> worker",
			"refused runtime.endpoint:  -> unix:///b",
			"refused runtime.start: containerd -> cri-o",
			"upgrade version: v1.33.4 -> v1.34.3",
		}},
		"to tie-breaker": {"role: control-plane", "role: tie-breaker", []string{"live role: control-plane -> tie-breaker"}},
		"document removed": {clusterHead + "etcd: {local: {dataDir: /b}}", "", []string{
			"refused ClusterConfiguration.etcd.local.dataDir: /b -> /var/lib/etcd",
		}},
		"kubeadm's defaults spelled out": {"", clusterHead + "clusterName: ''\nencryptionAlgorithm: RSA-2048\netcd: {local: {dataDir: /var/lib/etcd}}", nil},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, c := range Diff(mustParse(t, head+tc.from), mustParse(t, head+tc.to)) {
				got = append(got, fmt.Sprintf("%s %s: %s -> %s", c.Effect, c.Path, c.From, c.To))
				if (c.Effect == Refused) != (c.Reason != "") {
					t.Errorf("%s is %s with the reason %q", c.Path, c.Effect, c.Reason)
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

func TestDiffHidesSecrets(t *testing.T) {
	const text = head + `proxy: {http: "http://hunter2.example", https: "http://a:hunter2@b"}
registries: {a.example: {username: a, password: hunter2, mirrors: [{url: "http://b", username: b, password: hunter2}]}}
annotations: {example.com/api-key: hunter2}
components: {apiServer: {args: {oidc-client-secret: hunter2, webhook: "https://a:hunter2@b", token-auth-file: /shown}}}` + clusterHead + `apiServer:
  extraArgs: [{name: some-token, value: hunter2}]
  extraEnvs: [{name: AWS_SECRET_ACCESS_KEY, value: hunter2}, {name: HTTPS_PROXY, value: "a:hunter2@b"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodURLHeader: {Authorization: [hunter2]}
`
	c := mustParse(t, text)
	if added := string(encode(Diff(Default(), c))); strings.Contains(added, "hunter2") || !strings.Contains(added, "/shown") {
		t.Errorf("got %s", added)
	}
	rotated := Diff(c, mustParse(t, strings.ReplaceAll(text, "hunter2", "hunter3")))
	shown := func(c Change) bool { return c.From != "(hidden)" || c.To != "(hidden)" }
	if len(rotated) != strings.Count(text, "hunter2") || slices.ContainsFunc(rotated, shown) {
		t.Errorf("got %+v", rotated)
	}
}
