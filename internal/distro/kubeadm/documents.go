package kubeadm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubetend/kubetend/internal/base/release"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
)

// kubeadm's Go types cannot be imported. These hold the fields that kubetend
// sets or reads; the operator's other fields pass through as JSON.

const kubeadmAPI = "kubeadm.k8s.io/v1beta4"

type initConfiguration struct {
	metav1.TypeMeta
	BootstrapTokens  []bootstrapToken `json:"bootstrapTokens"`
	LocalAPIEndpoint struct {
		AdvertiseAddress netip.Addr `json:"advertiseAddress"`
		BindPort         int        `json:"bindPort"`
	} `json:"localAPIEndpoint"`
	NodeRegistration struct {
		Name             string `json:"name"`
		CRISocket        string `json:"criSocket"`
		KubeletExtraArgs args   `json:"kubeletExtraArgs"`
	} `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches,omitzero"`
}

type bootstrapToken struct {
	TTL string `json:"ttl"`
}

type clusterConfiguration struct {
	metav1.TypeMeta
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	ImageRepository      string `json:"imageRepository"`
	Networking           struct {
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
		DNSDomain     string `json:"dnsDomain"`
	} `json:"networking"`
	APIServer struct {
		component
		CertSANs []string `json:"certSANs"`
	} `json:"apiServer"`
	ControllerManager component `json:"controllerManager"`
	Scheduler         component `json:"scheduler"`
	Etcd              struct {
		Local struct {
			component
			DataDir      string   `json:"dataDir"`
			ImageTag     string   `json:"imageTag,omitempty"`
			PeerCertSANs []string `json:"peerCertSANs,omitempty"`
		} `json:"local"`
	} `json:"etcd"`
	DNS   addon `json:"dns,omitzero"`
	Proxy addon `json:"proxy,omitzero"`
}

type component struct {
	ExtraArgs args `json:"extraArgs,omitempty"`
}

type addon struct {
	Disabled        bool   `json:"disabled,omitempty"`
	ImageRepository string `json:"imageRepository,omitempty"`
	ImageTag        string `json:"imageTag,omitempty"`
}

type kubeletConfiguration struct {
	metav1.TypeMeta
	CgroupDriver             string `json:"cgroupDriver"`
	ContainerRuntimeEndpoint string `json:"containerRuntimeEndpoint"`
	ResolvConf               string `json:"resolvConf"`
	FailSwapOn               bool   `json:"failSwapOn"`
	FailCgroupV1             *bool  `json:"failCgroupV1,omitempty"`
	OOMScoreAdj              *int   `json:"oomScoreAdj,omitempty"`
	ImageVerification        string `json:"imagePullCredentialsVerificationPolicy,omitempty"`
}

type kubeProxyConfiguration struct {
	metav1.TypeMeta
	Mode        string `json:"mode"`
	OOMScoreAdj *int   `json:"oomScoreAdj,omitempty"`
	Conntrack   struct {
		MaxPerCore *int `json:"maxPerCore,omitempty"`
	} `json:"conntrack"`
}

type arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// args are command-line flags. A name may repeat.
type args []arg

// or returns args plus the flags in the map that args lacks.
func (a args) or(flags map[string]string) args {
	a = slices.Clone(a)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if !slices.ContainsFunc(a, func(have arg) bool { return have.Name == name }) {
			a = append(a, arg{name, flags[name]})
		}
	}
	return a
}

// documents are kubeadm's input for one node, each as JSON.
type documents struct {
	init, cluster, kubelet, kubeProxy []byte
}

func (d documents) all() []byte {
	return bytes.Join([][]byte{d.init, d.cluster, d.kubelet, d.kubeProxy}, []byte("\n---\n"))
}

func newDocuments(node distro.Node) (documents, error) {
	return documentsWith(node, clusterDocument(node))
}

func documentsWith(node distro.Node, c clusterConfiguration) (documents, error) {
	var (
		d    documents
		errs [4]error
		user = node.Config.Documents
	)
	d.init, errs[0] = json.Marshal(initDocument(node))
	// clusterDocument starts from the operator's values, so it may go on top.
	d.cluster, errs[1] = merge(user.Cluster, c)
	d.kubelet, errs[2] = merge(kubeletDocument(node), user.Kubelet)
	d.kubeProxy, errs[3] = merge(kubeProxyDocument(node), user.KubeProxy)
	return d, errors.Join(errs[:]...)
}

// merge lays one document over another. Either may be absent.
func merge[Base, Top any](base Base, top Top) ([]byte, error) {
	below, errBelow := json.Marshal(base)
	above, errAbove := json.Marshal(top)
	switch err := errors.Join(errBelow, errAbove); {
	case err != nil:
		return nil, err
	case string(below) == "null":
		return above, nil
	case string(above) == "null":
		return below, nil
	}
	return jsonpatch.MergePatch(below, above)
}

// userCluster returns the operator's ClusterConfiguration over kubeadm's defaults.
func userCluster(cfg config.Config) clusterConfiguration {
	var c clusterConfiguration
	// The loader has checked the document's types; an absent one leaves c empty.
	_ = json.Unmarshal(cfg.Documents.Cluster, &c)
	c.ImageRepository = cmp.Or(c.ImageRepository, "registry.k8s.io")
	c.Etcd.Local.DataDir = cmp.Or(c.Etcd.Local.DataDir, "/var/lib/etcd")
	return c
}

func initDocument(node distro.Node) initConfiguration {
	c := initConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: kubeadmAPI, Kind: "InitConfiguration"},
		// kubeadm insists on making a token, and nobody has asked for one.
		BootstrapTokens: []bootstrapToken{{TTL: "1s"}},
	}
	c.LocalAPIEndpoint.AdvertiseAddress = node.Addresses[0]
	c.LocalAPIEndpoint.BindPort = node.Config.API.Port
	c.NodeRegistration.Name = node.Config.Name
	c.NodeRegistration.CRISocket = node.RuntimeEndpoint
	c.NodeRegistration.KubeletExtraArgs = kubeletArgs(node)
	return c
}

func kubeletArgs(node distro.Node) args {
	return args{}.or(node.Config.Components.Kubelet.Args).or(map[string]string{
		"hostname-override": node.Config.Name,
		"node-ip":           commaList(node.Addresses),
		"node-labels":       cluster.InstanceLabel + "=" + node.Cluster.Instance,
	})
}

func clusterDocument(node distro.Node) clusterConfiguration {
	cfg := node.Config
	c := userCluster(cfg)
	c.TypeMeta = metav1.TypeMeta{APIVersion: kubeadmAPI, Kind: "ClusterConfiguration"}
	c.KubernetesVersion = cfg.Version
	c.ControlPlaneEndpoint = proxy.Endpoint(cfg)
	c.Networking.PodSubnet = commaList(cfg.Network.PodCIDRs)
	c.Networking.ServiceSubnet = commaList(cfg.Network.ServiceCIDRs)
	c.Networking.DNSDomain = cfg.Network.DNSDomain

	sans := slices.Concat(c.APIServer.CertSANs, cfg.API.ExtraSANs, []string{"127.0.0.1", "localhost"})
	if node.Cluster.ID != "" {
		sans = append(sans, token.ServerName(node.Cluster.ID))
	}
	slices.Sort(sans)
	c.APIServer.CertSANs = slices.Compact(sans)

	ours := map[string]string{
		encryptionFlag: encryptionFile,
		// Open watches would otherwise hold up each restart of the API server until it is killed.
		"shutdown-watch-termination-grace-period": "2s",
	}
	c.APIServer.ExtraArgs = c.APIServer.ExtraArgs.or(cfg.Components.APIServer.Args).or(ours)
	c.ControllerManager.ExtraArgs = c.ControllerManager.ExtraArgs.or(cfg.Components.ControllerManager.Args).
		// The controllers start one by one, with three requests each, and none works until all have started.
		or(map[string]string{"kube-api-burst": "200"})
	c.Scheduler.ExtraArgs = c.Scheduler.ExtraArgs.or(cfg.Components.Scheduler.Args)
	c.Etcd.Local.ImageTag = cmp.Or(node.ComponentVersions.Bridge, c.Etcd.Local.ImageTag)
	c.Etcd.Local.ExtraArgs = c.Etcd.Local.ExtraArgs.or(cfg.Components.Etcd.Args)
	return c
}

// memberDocument adds what is particular to this node's member of etcd, and so is never published.
func memberDocument(node distro.Node) clusterConfiguration {
	c := clusterDocument(node)
	local := &c.Etcd.Local
	// A peer refuses a connection from an address that the certificate lacks.
	if node.Source.IsValid() {
		local.PeerCertSANs = append(local.PeerCertSANs, node.Source.String())
	}
	if raised := node.RaisedQuota(local.ExtraArgs.get(distro.QuotaFlag)); raised != "" {
		local.ExtraArgs = append(slices.DeleteFunc(local.ExtraArgs, func(a arg) bool { return a.Name == distro.QuotaFlag }), arg{distro.QuotaFlag, raised})
	}
	return c
}

func kubeletDocument(node distro.Node) kubeletConfiguration {
	c := kubeletConfiguration{
		TypeMeta:                 metav1.TypeMeta{APIVersion: "kubelet.config.k8s.io/v1beta1", Kind: "KubeletConfiguration"},
		CgroupDriver:             node.Facts.CgroupDriver,
		ContainerRuntimeEndpoint: node.RuntimeEndpoint,
		ResolvConf:               node.Facts.ResolvConf,
		// Pods get no swap either way, and swap that comes back must not stop the node.
		FailSwapOn: false,
	}
	if !node.Facts.CanLowerOOMScore {
		c.OOMScoreAdj = new(0)
	}
	if release.MinorsAhead(node.Config.Version, "v1.35") < 0 {
		return c
	}
	// From 1.35 on, kubelet refuses cgroup v1 unless told otherwise.
	if !node.Facts.CgroupV2 {
		c.FailCgroupV1 = new(false)
	}
	// kubelet also asks the registry about a local image while any pod tries to pull it, and permanently
	// if kubelet restarts meanwhile. Offline, one such pod would keep all others from starting.
	if !verifiesPulls(node.Config) {
		c.ImageVerification = "NeverVerify"
	}
	return c
}

// verifiesPulls reports whether the config sets kubelet's check of a pod's right to use an image.
func verifiesPulls(cfg config.Config) bool {
	own := string(cfg.Documents.Kubelet) + cfg.Components.Kubelet.Args["feature-gates"]
	return strings.Contains(own, "KubeletEnsureSecretPulledImages") || strings.Contains(own, "imagePullCredentialsVerificationPolicy")
}

func kubeProxyDocument(node distro.Node) kubeProxyConfiguration {
	c := kubeProxyConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: "kubeproxy.config.k8s.io/v1alpha1", Kind: "KubeProxyConfiguration"},
		Mode:     "iptables",
	}
	if node.Facts.NFTables {
		c.Mode = "nftables"
	}
	// Such a host is a container, which may not size the kernel's tables either.
	if !node.Facts.CanLowerOOMScore {
		c.OOMScoreAdj, c.Conntrack.MaxPerCore = new(0), new(0)
	}
	return c
}

func commaList[T interface{ String() string }](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}
