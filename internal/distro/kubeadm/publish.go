package kubeadm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/kube"
)

// publication is something that the cluster stores, and what it is made from.
// It is written again only when that changes, so that what operators have done
// to CoreDNS or kube-proxy survives boots and unrelated changes.
type publication struct {
	name  string
	input string
	write func(context.Context) error
}

// Publish implements [distro.Driver].
func (Driver) Publish(ctx context.Context, site distro.Site, api *kube.Connection) error {
	docs, err := newDocuments(site)
	if err != nil {
		return err
	}
	p := publisher{site, api, docs}

	published := map[string]string{}
	// Without the file, or with a damaged one, everything is written again.
	_ = json.Unmarshal(readTree(publishedFile)[publishedFile], &published)
	record := func(name, digest string) error {
		published[name] = digest
		data, err := json.Marshal(published)
		if err != nil {
			return err
		}
		return durable.WriteFile(publishedFile, data, 0o600)
	}
	for _, item := range p.publications() {
		digest := fmt.Sprintf("%.8x", sha256.Sum256([]byte(item.input)))
		if published[item.name] == digest {
			continue
		}
		// If this is cut or undone, the cluster matches neither config.
		if err := record(item.name, ""); err != nil {
			return err
		}
		if err := item.write(ctx); err != nil {
			return fmt.Errorf("publish %s: %w", item.name, err)
		}
		if err := record(item.name, digest); err != nil {
			return err
		}
	}
	return nil
}

type publisher struct {
	site distro.Site
	api  *kube.Connection
	docs documents
}

func (p publisher) publications() []publication {
	cfg, c := p.site.Config, clusterDocument(p.site)
	images := c.ImageRepository + " " + cfg.Version
	list := []publication{
		// The first of kubeadm's phases also gives admin.conf its rights.
		{"config", string(p.docs.cluster) + string(p.docs.kubelet), p.phase("upload-config all")},
		{"cluster-info", c.ControlPlaneEndpoint, p.phase("bootstrap-token")},
		{"etcd-peer", p.site.Addresses[0].String() + " " + c.Etcd.Local.ExtraArgs.get("initial-advertise-peer-urls"), updateEtcdPeer},
	}
	if !c.Proxy.Disabled {
		input := strings.Join([]string{images, c.ControlPlaneEndpoint, string(p.docs.kubeProxy)}, " ")
		list = append(list, publication{"kube-proxy", input, p.kubeProxy})
	}
	if !c.DNS.Disabled {
		input := strings.Join([]string{images, c.DNS.ImageRepository, c.DNS.ImageTag}, " ")
		list = append(list, publication{"coredns", input, p.phase("addon coredns")})
	}
	if encrypts(p.site) {
		list = append(list, publication{"secrets", fmt.Sprint(cfg.Secrets.EncryptAtRest), func(ctx context.Context) error {
			return kube.RewriteSecrets(ctx, p.api)
		}})
	}
	return list
}

func (p publisher) phase(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := kubeadm(ctx, p.site, p.docs.all(), strings.Fields("init phase "+name)...)
		return err
	}
}

// kubeProxy also rolls pods that exist already: they read their kubeconfig once.
func (p publisher) kubeProxy(ctx context.Context) error {
	daemonSets := p.api.AppsV1().DaemonSets(systemNamespace)
	before, err := daemonSets.Get(ctx, kube.KubeProxy, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	existed := err == nil
	if err := p.phase("addon kube-proxy")(ctx); err != nil || !existed {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:"%d"}}}}}`, revisionAnnotation, before.Generation)
	_, err = daemonSets.Patch(ctx, kube.KubeProxy, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
