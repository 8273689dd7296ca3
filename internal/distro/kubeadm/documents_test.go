package kubeadm

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

func TestTheOperatorsValuesWin(t *testing.T) {
	cfg, err := config.Loader{}.Parse("node.yaml", []byte(`
apiVersion: kubetend/v1
kind: NodeConfig
version: v1.35.0
api: {extraSANs: [b.test]}
components: {apiServer: {args: {v: 2, shutdown-watch-termination-grace-period: 9s}}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
certificateValidityPeriod: 48h
apiServer: {certSANs: [a.test], extraArgs: [{name: profiling, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failSwapOn: true
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
`), "")
	if err != nil {
		t.Fatal(err)
	}
	docs, err := newDocuments(distro.Node{Config: cfg, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Facts: host.Facts{NFTables: true}})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`"certSANs":["127.0.0.1","a.test","b.test","localhost"]`,
		`"extraArgs":[{"name":"profiling","value":"false"},{"name":"shutdown-watch-termination-grace-period","value":"9s"},{"name":"v","value":"2"},{"name":"encryption-provider-config",`,
		`"certificateValidityPeriod":"48h0m0s"`, `"failSwapOn":true`, `"mode":"ipvs"`,
		`"failCgroupV1":false`, `"oomScoreAdj":0`, `"maxPerCore":0`,
	} {
		if !strings.Contains(string(docs.all()), want) {
			t.Errorf("%s is not in\n%s", want, docs.all())
		}
	}
}

func TestKubeletsProbesFollowTheFlags(t *testing.T) {
	m, err := parseManifest([]byte(`
metadata: {name: kube-apiserver}
spec:
  containers:
  - command: [kube-apiserver, --secure-port=7443, --anonymous-auth=false]
    livenessProbe: {httpGet: {host: 192.0.2.1, port: 6443}}
`))
	if err != nil {
		t.Fatal(err)
	}
	m.fitProbes()
	if p := m.Spec.Containers[0].LivenessProbe; p.HTTPGet != nil || p.TCPSocket.Host != "192.0.2.1" || p.TCPSocket.Port.IntVal != 7443 {
		t.Errorf("probe = %v", p)
	}
}
