package kubeadm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	proxyapi "k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
)

// This file reads the settings that kubeadm has stored in the cluster.

// kubeadmsCluster has kubeadm's defaults.
const kubeadmsCluster = `{
	"apiServer": {}, "controllerManager": {}, "scheduler": {}, "dns": {}, "proxy": {}, "etcd": {"local": {"dataDir": "/var/lib/etcd"}},
	"certificatesDir": "/etc/kubernetes/pki", "clusterName": "kubernetes", "imageRepository": "registry.k8s.io",
	"encryptionAlgorithm": "RSA-2048", "certificateValidityPeriod": "8760h0m0s", "caCertificateValidityPeriod": "87600h0m0s"
}`

// stored returns a key of a ConfigMap as JSON, or nil if there is no such ConfigMap.
func (e *examination) stored(ctx context.Context, name, key string) (json.RawMessage, error) {
	configMap, err := e.api.CoreV1().ConfigMaps(systemNamespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the ConfigMap %s: %w", name, err)
	}
	return yaml.YAMLToJSON([]byte(configMap.Data[key]))
}

func (e *examination) readCluster(ctx context.Context) error {
	doc, err := e.stored(ctx, "kubeadm-config", "ClusterConfiguration")
	if err != nil {
		return err
	}
	var c clusterConfiguration
	if err := json.Unmarshal(doc, &c); err != nil || c.APIVersion != kubeadmAPI {
		return distro.Unadoptable("the ConfigMap kubeadm-config has no ClusterConfiguration of "+kubeadmAPI, "store one with 'kubeadm init phase upload-config'")
	}
	cfg := &e.Config
	// Keep the clients' current endpoint, as switching to the proxy would restart each of them.
	cfg.API.Endpoint, cfg.Network.DNSDomain = cmp.Or(c.ControlPlaneEndpoint, e.self().LocalAPI()), c.Networking.DNSDomain
	if _, _, err := net.SplitHostPort(cfg.API.Endpoint); err != nil {
		cfg.API.Endpoint = net.JoinHostPort(strings.Trim(cfg.API.Endpoint, "[]"), strconv.Itoa(cfg.API.Port))
	}
	if doc, err = merge(doc, json.RawMessage(`{"kubernetesVersion": null, "controlPlaneEndpoint": null, "networking": null}`)); err != nil {
		return err
	}
	cfg.Documents.Cluster = config.Beyond(doc, json.RawMessage(kubeadmsCluster))

	// An upgrade must not bring back what has been left out.
	_, errDNS := e.api.AppsV1().Deployments(systemNamespace).Get(ctx, kube.CoreDNS, metav1.GetOptions{})
	_, errProxy := e.api.AppsV1().DaemonSets(systemNamespace).Get(ctx, kube.KubeProxy, metav1.GetOptions{})
	for key, err := range map[string]error{"dns": errDNS, "proxy": errProxy} {
		if apierrors.IsNotFound(err) {
			cfg.Documents.Cluster, err = merge(cfg.Documents.Cluster, map[string]addon{key: {Disabled: true}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// kubeadmsKubeProxy has what kubeadm gives every kube-proxy.
const kubeadmsKubeProxy = `{"bindAddress": "0.0.0.0", "clientConnection": {"kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"}}`

func (e *examination) readKubeProxy(ctx context.Context) error {
	doc, err := e.stored(ctx, kube.KubeProxy, "config.conf")
	if doc == nil || err != nil {
		return err
	}
	var c kubeProxyConfiguration
	errRead := json.Unmarshal(doc, &c)
	doc = config.Beyond(beyond(doc, proxyapi.KubeProxyConfiguration{}), json.RawMessage(kubeadmsKubeProxy))
	// kubetend's default mode differs from kube-proxy's.
	e.Config.Documents.KubeProxy, err = merge(doc, struct {
		Mode        string  `json:"mode"`
		ClusterCIDR *string `json:"clusterCIDR"`
	}{Mode: cmp.Or(c.Mode, "iptables")})
	return errors.Join(errRead, err)
}
