package kubeadm

import (
	"path/filepath"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/config"
)

// The standard places of a kubeadm node.
const (
	kubernetesDir = "/etc/kubernetes"
	pkiDir        = kubernetesDir + "/pki"
	manifestDir   = kubernetesDir + "/manifests"

	adminConf             = kubernetesDir + "/admin.conf"
	superAdminConf        = kubernetesDir + "/super-admin.conf"
	controllerManagerConf = kubernetesDir + "/controller-manager.conf"
	schedulerConf         = kubernetesDir + "/scheduler.conf"
	kubeletConf           = kubernetesDir + "/kubelet.conf"

	kubeletDir        = "/var/lib/kubelet"
	kubeletConfig     = kubeletDir + "/config.yaml"
	kubeletPKI        = kubeletDir + "/pki"
	kubeletClientCert = kubeletPKI + "/kubelet-client-current.pem"

	serviceAccountKey    = pkiDir + "/sa.key"
	serviceAccountPublic = pkiDir + "/sa.pub"
)

// The driver's own files.
const (
	// The API server mounts pkiDir already, and tools that save a cluster save it.
	encryptionFile = pkiDir + "/secrets-encryption.json"
	// copyDir has the settings as they were installed.
	copyDir = layout.StateDir + "/installed"
	// keyCopyDir has the keys that cannot be made anew, each under its path.
	keyCopyDir = layout.StateDir + "/keys"
)

// keyPair is the path of a certificate and its key, without the extension.
type keyPair string

func (k keyPair) cert() string { return string(k) + ".crt" }
func (k keyPair) key() string  { return string(k) + ".key" }

const (
	clusterCA    keyPair = pkiDir + "/ca"
	frontProxyCA keyPair = pkiDir + "/front-proxy-ca"
	etcdCA       keyPair = pkiDir + "/etcd/ca"

	apiServerPair     keyPair = pkiDir + "/apiserver"
	kubeletClientPair keyPair = pkiDir + "/apiserver-kubelet-client"
	kubeletServerPair keyPair = kubeletPKI + "/kubelet"
	etcdPeerPair      keyPair = pkiDir + "/etcd/peer"
	etcdServerPair    keyPair = pkiDir + "/etcd/server"
	etcdClientPair    keyPair = pkiDir + "/etcd/healthcheck-client"
)

func authorities() []keyPair { return []keyPair{clusterCA, frontProxyCA, etcdCA} }

// leaf is a certificate and the CA that signs it.
type leaf struct {
	keyPair
	ca keyPair
}

func leaves() []leaf {
	return []leaf{
		{apiServerPair, clusterCA},
		{kubeletClientPair, clusterCA},
		{pkiDir + "/front-proxy-client", frontProxyCA},
		{pkiDir + "/apiserver-etcd-client", etcdCA},
		{etcdServerPair, etcdCA},
		{etcdPeerPair, etcdCA},
		{etcdClientPair, etcdCA},
	}
}

// kubeconfigs lists the kubeconfigs that embed their certificate, which kubelet's does not.
func kubeconfigs() []string {
	return []string{adminConf, superAdminConf, controllerManagerConf, schedulerConf}
}

// etcdMemberDir holds all of etcd's data. Its parent may be the operator's mount.
func etcdMemberDir(cfg config.Config) string {
	return filepath.Join(userCluster(cfg).Etcd.Local.DataDir, "member")
}
