package config

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// clusterConfiguration has the keys of kubeadm.k8s.io/v1beta4, whose own types
// are in a module that cannot be imported.
type clusterConfiguration struct {
	metav1.TypeMeta
	ClusterName          string          `json:"clusterName" key:"refused" why:"the kubeconfigs that were issued carry the old name"`
	KubernetesVersion    string          `json:"kubernetesVersion"`
	ControlPlaneEndpoint string          `json:"controlPlaneEndpoint"`
	ImageRepository      string          `json:"imageRepository"`
	FeatureGates         map[string]bool `json:"featureGates"`
	Networking           struct {
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
		DNSDomain     string `json:"dnsDomain"`
	} `json:"networking"`

	CertificatesDir             string          `json:"certificatesDir"`
	EncryptionAlgorithm         string          `json:"encryptionAlgorithm" enum:"RSA-2048,RSA-3072,RSA-4096,ECDSA-P256,ECDSA-P384" key:"refused" why:"the cluster's CAs have keys of the old type"`
	CertificateValidityPeriod   metav1.Duration `json:"certificateValidityPeriod"`
	CACertificateValidityPeriod metav1.Duration `json:"caCertificateValidityPeriod"`

	APIServer struct {
		staticPod
		CertSANs []string `json:"certSANs"`
	} `json:"apiServer"`
	ControllerManager staticPod `json:"controllerManager"`
	Scheduler         staticPod `json:"scheduler"`
	Etcd              struct {
		Local    localEtcd `json:"local"`
		External struct {
			Endpoints []string `json:"endpoints"`
			CAFile    string   `json:"caFile"`
			CertFile  string   `json:"certFile"`
			KeyFile   string   `json:"keyFile"`
		} `json:"external"`
	} `json:"etcd"`
	DNS struct {
		image
		Disabled bool `json:"disabled"`
	} `json:"dns"`
	Proxy struct {
		Disabled bool `json:"disabled"`
	} `json:"proxy"`
}

type staticPod struct {
	ExtraArgs    []extraArg      `json:"extraArgs"`
	ExtraEnvs    []corev1.EnvVar `json:"extraEnvs"`
	ExtraVolumes []struct {
		Name      string `json:"name"`
		HostPath  string `json:"hostPath"`
		MountPath string `json:"mountPath"`
		ReadOnly  bool   `json:"readOnly"`
		PathType  string `json:"pathType"`
	} `json:"extraVolumes"`
}

type localEtcd struct {
	image
	DataDir        string          `json:"dataDir" key:"refused" why:"etcd would start empty in the new folder, without the cluster's objects"`
	ExtraArgs      []extraArg      `json:"extraArgs"`
	ExtraEnvs      []corev1.EnvVar `json:"extraEnvs"`
	ServerCertSANs []string        `json:"serverCertSANs"`
	PeerCertSANs   []string        `json:"peerCertSANs"`
}

type extraArg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type image struct {
	ImageRepository string `json:"imageRepository"`
	ImageTag        string `json:"imageTag"`
}
