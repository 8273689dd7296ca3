package kubeadm

import (
	"bytes"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// Recognize implements [distro.Recognizer]. A release removes the installed copies, and leads the kubeconfigs past the proxy.
func (Driver) Recognize() (id distro.Identity, ours bool) {
	files := readTree(kubeletConf, adminConf, kubeletClientCert, manifestOf(apiServer))
	viaProxy := func(path string) bool {
		return bytes.Contains(files[path], []byte("https://"+proxy.Endpoint(config.Config{})))
	}
	certificates, err := cert.ParseCertsPEM(files[kubeletClientCert])
	if err != nil || !host.Exists(copyDir) && !viaProxy(kubeletConf) && !viaProxy(adminConf) {
		return id, false
	}
	id.Name, id.Servers = strings.TrimPrefix(certificates[0].Subject.CommonName, "system:node:"), proxy.Peers()
	m, err := parseManifest(files[manifestOf(apiServer)])
	if err != nil {
		return id, !host.Exists(manifestOf(etcd))
	}
	image := m.Spec.Containers[0].Image
	id.Votes, id.ControlPlane, id.Port = true, image[strings.LastIndex(image, ":")+1:], portOr(m.flag("secure-port"), 0)
	id.Addresses = distro.Addresses(m.flag("advertise-address"))
	return id, true
}
