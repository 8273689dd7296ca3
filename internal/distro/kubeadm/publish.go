package kubeadm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	datastore "github.com/kubetend/kubetend/internal/cluster/etcd"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// ledgerName is the ConfigMap that has a digest of each publication's input. It
// is in the cluster, so that one control plane does not repeat another's work.
const ledgerName = "kubetend-published"

// publication is a set of objects that kubetend stores in the cluster, and the input that they are
// made from. They are rewritten only when the input changes, so that operators' edits to CoreDNS or
// kube-proxy survive boots and unrelated changes.
type publication struct {
	name  string
	input string
	write func(context.Context) error
}

func (p publication) digest() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(p.input))) }

// notePublished marks every publication as up to date, without writing it.
func notePublished(ctx context.Context, node distro.Node, api *kube.Connection) error {
	docs, err := newDocuments(node)
	if err != nil {
		return err
	}
	p := publisher{node: node, api: api, docs: docs}
	for _, item := range append(p.settings(), p.addons()...) {
		if err := p.note(ctx, item.name, item.digest()); err != nil {
			return fmt.Errorf("note %s as published: %w", item.name, err)
		}
	}
	return nil
}

// Publish implements [distro.Driver].
func (Driver) Publish(ctx context.Context, node distro.Node, api *kube.Connection) error {
	return publishAll(ctx, node, api, publisher.settings)
}

// PublishAddons implements [distro.Driver].
func (Driver) PublishAddons(ctx context.Context, node distro.Node, api *kube.Connection) error {
	node.Facts.NFTables = node.Facts.NFTables && !nftCrashesProxy(ctx, node.Config.Version)
	return publishAll(ctx, node, api, publisher.addons)
}

// nftCrashesProxy reports whether a set made by the host's nft would crash the older nft in
// kube-proxy's image. The tested patch releases of 1.35 and later are known to be fixed.
func nftCrashesProxy(ctx context.Context, version string) bool {
	fixed := !release.Older(version, "v1.35.0") && !release.Older(version, release.Tested(version))
	return !fixed && !release.Older(host.ProgramVersion(ctx, "nft"), "v1.1.3")
}

func publishAll(ctx context.Context, node distro.Node, api *kube.Connection, list func(publisher) []publication) error {
	docs, err := newDocuments(node)
	if err != nil {
		return err
	}
	ledger, err := api.CoreV1().ConfigMaps(systemNamespace).Get(ctx, ledgerName, metav1.GetOptions{})
	// In a new cluster, admin.conf gets its rights from the first publication.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return fmt.Errorf("read what has been published: %w", err)
	}
	p := publisher{node, api, docs, ledger.Data}
	for _, item := range list(p) {
		if err := p.publish(ctx, item); err != nil {
			return fmt.Errorf("publish %s: %w", item.name, err)
		}
	}
	return nil
}

type publisher struct {
	node      distro.Node
	api       *kube.Connection
	docs      documents
	published map[string]string
}

func (p publisher) publish(ctx context.Context, item publication) error {
	digest := item.digest()
	switch p.published[item.name] {
	case digest:
		return nil
	case "":
	default:
		// If the write is interrupted or undone, the cluster matches neither config.
		if err := p.note(ctx, item.name, "unfinished"); err != nil {
			return err
		}
	}
	if err := item.write(ctx); err != nil {
		return err
	}
	return p.note(ctx, item.name, digest)
}

func (p publisher) note(ctx context.Context, name, digest string) error {
	configMaps := p.api.CoreV1().ConfigMaps(systemNamespace)
	_, err := configMaps.Patch(ctx, ledgerName, types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%q}}`, name, digest), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		ledger := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ledgerName}, Data: map[string]string{name: digest}}
		_, err = configMaps.Create(ctx, ledger, metav1.CreateOptions{})
	}
	return err
}

// input takes only cluster-wide settings: with a host's own facts in it, control
// planes would overwrite each other at every start.
func (p publisher) input(parts ...string) string {
	return strings.Join(append(parts, userCluster(p.node.Config).ImageRepository, p.node.Config.Version), " ")
}

func (p publisher) settings() []publication {
	cfg := p.node.Config
	return []publication{
		{"config", p.input(string(p.docs.cluster), string(cfg.Documents.Kubelet)), p.phase("upload-config all")},
		{"cluster-info", p.input(proxy.Endpoint(cfg)), p.phase("bootstrap-token")},
		// Each API server keeps its old encryption setting until it restarts, so each node rewrites the Secrets.
		{secretsPrefix + cfg.Name, fmt.Sprint(cfg.Secrets.EncryptAtRest), p.rewriteSecrets},
	}
}

const secretsPrefix = "secrets."

// rewriteSecrets also purges the clear text from etcd's database, which would otherwise go into each backup.
func (p publisher) rewriteSecrets(ctx context.Context) error {
	cfg := p.node.Config
	if err := kube.RewriteSecrets(ctx, p.api); err != nil || !cfg.Secrets.EncryptAtRest || p.published[secretsPrefix+cfg.Name] == "" {
		return err
	}
	access := Driver{}.Datastore(p.node)
	client := datastore.NewClient(access)
	defer client.Close()
	_, err := client.Reclaim(ctx, client.Survey(ctx, []string{access.Local}))
	return err
}

func (p publisher) addons() []publication {
	cfg, c, apps := p.node.Config, clusterDocument(p.node), p.api.AppsV1()
	return []publication{
		p.unless(c.Proxy.Disabled, apps.DaemonSets(systemNamespace).Delete,
			publication{kube.KubeProxy, p.input(c.ControlPlaneEndpoint, string(cfg.Documents.KubeProxy)), p.kubeProxy}),
		p.unless(c.DNS.Disabled, apps.Deployments(systemNamespace).Delete,
			publication{kube.CoreDNS, p.input(c.DNS.ImageRepository, c.DNS.ImageTag), p.coreDNS}),
	}
}

// unless turns the publication of a disabled workload into its removal. A workload that kubetend did
// not publish belongs to the operator, and stays.
func (p publisher) unless(disabled bool, remove func(context.Context, string, metav1.DeleteOptions) error, item publication) publication {
	if !disabled {
		return item
	}
	return publication{item.name, "disabled", func(ctx context.Context) error {
		if p.published[item.name] == "" {
			return nil
		}
		if err := remove(ctx, item.name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}}
}

func (p publisher) phase(name string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := kubeadm(ctx, p.node, p.docs.all(), strings.Fields("init phase "+name)...)
		return err
	}
}

const patchDir = layout.RunDir + "/patches"

// coreDNSPatch runs the readiness probe every second, with the same total time. The first probe
// comes too early, and DNS would otherwise be out of service for ten seconds until the next.
const coreDNSPatch = `{"spec": {"template": {"spec": {"containers": [
	{"name": "coredns", "readinessProbe": {"periodSeconds": 1, "failureThreshold": 30}}
]}}}}`

// coreDNS publishes CoreDNS, but keeps a version that is newer than this kubeadm knows, as after a
// rollback. kubeadm cannot downgrade a Corefile, and CoreDNS is not tied to a Kubernetes version.
func (p publisher) coreDNS(ctx context.Context) (err error) {
	init := initDocument(p.node)
	init.Patches.Directory = patchDir
	p.docs.init, err = json.Marshal(init)
	if err := errors.Join(err, durable.WriteFile(patchDir+"/corednsdeployment.json", []byte(coreDNSPatch), 0o600)); err != nil {
		return err
	}
	err = p.phase("addon coredns")(ctx)
	if failure, ok := errors.AsType[*problem.Problem](err); ok && strings.Contains(failure.Evidence, "start version") {
		return nil
	}
	return err
}

// kubeProxy publishes kube-proxy and restarts its existing pods, which read their kubeconfig only at start.
func (p publisher) kubeProxy(ctx context.Context) error {
	daemonSets := p.api.AppsV1().DaemonSets(systemNamespace)
	before, err := daemonSets.Get(ctx, kube.KubeProxy, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	existed := err == nil
	if existed {
		p.awaitRules(ctx)
	}
	if err := p.phase("addon kube-proxy")(ctx); err != nil || !existed {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:"%d"}}}}}`, revisionAnnotation, before.Generation)
	_, err = daemonSets.Patch(ctx, kube.KubeProxy, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// awaitRules waits until the old kube-proxy has noticed that a restarted API server is back. In
// nftables mode it has emptied that endpoint's chain, and a new kube-proxy 1.34 assumes that every
// existing chain is filled. Pods would then not reach the API for an hour.
func (p publisher) awaitRules(ctx context.Context) {
	const longestBackOff = time.Minute
	service := netip.AddrPortFrom(p.node.Config.Network.ServiceCIDRs[0].Addr().Next(), 443).String()
	// Go on after a timeout, as the new kube-proxy may be the fix.
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, longestBackOff, true, func(ctx context.Context) (bool, error) {
		return distro.Listening(ctx, []string{service}) != "", nil
	})
}
